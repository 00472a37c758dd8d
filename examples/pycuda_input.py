"""python pycuda_input.py ENGINE IMAGE: detect in a PyCUDA array. This example has not been run."""

import sys

import cv2
import pycuda.autoprimaryctx  # noqa: F401  # Not autoinit, which makes a context of its own.
from pycuda import gpuarray

import yolo_deploy as yd

image = gpuarray.to_gpu(cv2.imread(sys.argv[2]))
with yd.Detector(sys.argv[1]) as detector:
    found = detector(image)
for box, class_id in zip(found.xyxy, found.class_id, strict=True):
    print(detector.labels[class_id], box)
