// Writes a mask in COCO's compressed run-length encoding, as Masks.rle() does in Python.
#pragma once

#include <string>
#include <yolo_deploy.hpp>

// Returns the `counts` of a mask in an image of this size.
std::string coco_rle(const yolo_deploy::Mask& mask, int width, int height);
