// Each kernel takes one of these by value. yolo_deploy/backends/cuda/parameters.py mirrors them.
#pragma once

namespace yolo_deploy {

constexpr int kMaxHeads = 8;
constexpr int kMaxAnchors = 16;
constexpr int kMaxDetections = 65536;
constexpr int kDefaultCandidates = 4096;  // For a YoloDecode that does not state their number.
constexpr int kMoreCandidates = -1;  // See MORE_CANDIDATES in yolo_deploy/core/spec.py.
// Past this many scores, selection reads the heads again. Engines store the workspace's size, so
// this cannot grow.
constexpr int kKeyCapacity = 65536;
constexpr int kTileThreads = 256;
constexpr int kSlotThreads = 8;  // They share the work on one predicted box.
constexpr int kTileSlots = kTileThreads / kSlotThreads;
constexpr int kImageThreads = 512;  // For the kernels that give few blocks to each image.

enum HeadKind { kYolo, kNewCoords, kGaussian, kRegion, kDetection, kYolov5, kYolox, kDistances };

struct Box {
    float left, top, right, bottom;
};

struct Head {
    const void* values;
    int is_half;
    int kind;
    int grid_width, grid_height;
    int anchor_count;
    int bins;  // Of each side of a kDistances head.
    int first_slot;  // Boxes are numbered by head, anchor, row and column.
    float scale_xy;
    float anchors[2 * kMaxAnchors];
};

// Best first, with `candidate_rows` rows an image.
struct Candidates {
    int* counts;
    Box* boxes;
    float* scores;
    int* classes;
    int* indices;  // The number of each box's prediction in its image. Null if it is not wanted.
};

struct DecodeParameters {
    Head heads[kMaxHeads];
    int head_count, slot_count, class_count;
    int input_width, input_height;
    int best_class;  // A box takes its best class alone.
    int batch;
    int candidate_rows;  // This many of each image's best scores reach NMS.
    const float* confidence;  // One for each image.
    unsigned long long* keys;  // Workspace: kKeyCapacity an image.
    int* key_counts;  // Workspace: one for each image.
    Candidates out;
};

struct NmsParameters {
    Candidates candidates;
    const float* iou;
    const float* agnostic;
    int input_width, input_height;
    int candidate_rows, max_detections;
    float distance_exponent;  // Zero for plain IoU.
    int* counts;
    Box* boxes;
    float* scores;
    int* classes;
    int* indices;  // The number of each box's prediction in its image. Null if it is not wanted.
};

// The two neighbours along one axis that a bilinear resize blends, with weights that sum to 2048.
struct Taps {
    int first, second, first_weight, second_weight;
};

// An 8-bit image in device memory, and the rectangle of the network's input that it fills.
struct Frame {
    const unsigned char* pixels;  // The first pixel's blue, or its luma in NV12.
    const unsigned char* chroma;  // NV12's plane of U and V, with the same row_step; else null.
    // One for each fitted column, then one for each fitted row. The host computes them, because
    // OpenCV's rounding needs FP64, and because it may have uploaded only the rows that they name.
    const Taps* taps;
    // In bytes, and signed: RGB starts at its third byte with a channel_step of -1, and grey has 0.
    long long row_step, column_step, channel_step;
    int left, top, fitted_width, fitted_height;
};

struct ResizeParameters {
    const Frame* frames;
    float* images;
    int width, height, channels, is_bgr;
    float pixel_scale, pad_value;
};

}  // namespace yolo_deploy
