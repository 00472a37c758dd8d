// The constants and parameter structures of the CUDA kernels. Each kernel takes one structure by
// value. yolo_deploy/backends/cuda/parameters.py declares the same layouts for Python.
#pragma once

namespace yolo_deploy {

constexpr int kMaxHeads = 8;
constexpr int kMaxAnchors = 16;
constexpr int kMaxDetections = 65536;
constexpr int kDefaultCandidates = 4096;  // It is used if YoloDecode has no `candidates` field.
constexpr int kMoreCandidates = -1;  // See MORE_CANDIDATES in yolo_deploy/core/spec.py.
// The workspace holds this many sort keys for each image (see decode.cu). If more scores pass,
// decode reads the heads again. Engines store the workspace's size, so this cannot grow.
constexpr int kKeyCapacity = 65536;
// A tile is the run of predictions, candidates or pixels that one thread block works on.
constexpr int kTileThreads = 256;
constexpr int kThreadsPerPrediction = 8;
constexpr int kTilePredictions = kTileThreads / kThreadsPerPrediction;
constexpr int kImageThreads = 512;  // The block size of kernels that give an image few blocks.

// These numbers are the `kernel_id` of each decoder in yolo_deploy/graph/heads/.
enum HeadKind { kYolo, kNewCoords, kGaussian, kRegion, kDetection, kYolov5, kYolox, kDistances };
constexpr int kLastHeadKind = kDistances;

struct Box {
    float left, top, right, bottom;
};

// One raw output of the network, and the settings that decode it.
struct HeadParameters {
    const void* values;
    int is_half;
    int kind;
    int grid_width, grid_height;
    int anchor_count;
    int bins;  // A kDistances head predicts each side of a box as a softmax over this many bins.
    int first_prediction;  // Predictions are numbered by head, anchor, row and column.
    float scale_xy;
    float anchors[2 * kMaxAnchors];
};

// The outputs of decode. Each image has `candidate_rows` rows, in descending order of score.
struct Candidates {
    int* counts;
    Box* boxes;
    float* scores;
    int* classes;
    int* indices;  // The number of each box's prediction in its image. Null if it is not wanted.
};

struct DecodeParameters {
    HeadParameters heads[kMaxHeads];
    int head_count, prediction_count, class_count;
    int input_width, input_height;
    int best_class;  // If it is 1, a box is reported under its best class alone.
    int batch;
    int candidate_rows;  // This many of each image's best scores reach NMS.
    const float* confidence;  // Each image has its own threshold.
    unsigned long long* keys;  // The workspace holds kKeyCapacity keys for each image.
    int* key_counts;  // The workspace also counts each image's keys, even those that did not fit.
    Candidates out;
};

struct NmsParameters {
    Candidates candidates;
    const float* iou;
    const float* agnostic;
    int input_width, input_height;
    int candidate_rows, max_detections;
    float distance_exponent;  // The exponent of DIoU's distance penalty. Zero means plain IoU.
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
struct ResizeSource {
    const unsigned char* pixels;  // It points to the first pixel's blue, or to its luma in NV12.
    const unsigned char* chroma;  // NV12's plane of U and V has the same row_step. Otherwise null.
    // There is an entry for each resized column, then one for each resized row. The host computes
    // them, because OpenCV's rounding needs FP64, and because it uploads only the rows they name.
    const Taps* taps;
    // These strides are in bytes. RGB is read backwards, with a channel_step of -1, and grey has 0.
    long long row_step, column_step, channel_step;
    int left, top, resized_width, resized_height;
};

struct ResizeParameters {
    const ResizeSource* sources;
    float* images;  // The network's input, in NCHW order.
    int width, height, channels, is_bgr;
    float pixel_scale, pad_value;
};

}  // namespace yolo_deploy
