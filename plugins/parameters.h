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
constexpr int kMaskBlocks = 128;  // This many blocks share the mask logits of one image.
constexpr int kWholePrototypes = -1;  // See WHOLE_PROTOTYPES in yolo_deploy/tasks/base.py.

// These numbers are the `kernel_id` of each decoder in yolo_deploy/graph/heads/.
enum HeadKind {
    kYolo, kNewCoords, kGaussian, kRegion, kDetection, kYolov5, kYolox,
    kDistances, kRotated, kRotatedRadians, kQueries
};
constexpr int kLastHeadKind = kQueries;

struct Box {
    float left, top, right, bottom;
};

// With rotated heads, decode's and NMS's `boxes` hold these instead. The angle is in radians.
struct RotatedBox {
    float x, y, width, height, angle;
};

// One raw output of the network, and the settings that decode it.
struct HeadParameters {
    const void* values;
    int is_half;
    int kind;
    int grid_width, grid_height;
    int anchor_count;
    int bins;  // An anchor-free head predicts each side of a box as a softmax over this many bins.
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
    int box_values;  // It is 5 if the heads are rotated, and otherwise 4.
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
    int box_values;  // It is 5 for rotated boxes, which alone use the fields below, or else 4.
    unsigned char* survives;  // The workspace holds a flag for each candidate.
    Box* upright_boxes;  // The upright box around each survivor. Null if it is not wanted.
};

struct GatherParameters {
    HeadParameters heads[kMaxHeads];  // Their values are the extra channels, as [channel, cell].
    int head_count, input_width, input_height;
    int rows, channels;
    // If point_values is not 0, each run of that many channels is a point at (point_scale * raw +
    // cell + point_offset) * stride, and perhaps the logit of its score.
    int point_values;
    float point_scale, point_offset;
    const int* counts;
    const int* indices;
    float* out;
};

// A rectangle of the prototypes, without its right column and its bottom row.
struct Window {
    int left, top, right, bottom;
};

// What the mask kernels need to know about one image that changes from batch to batch.
struct MaskTarget {
    float* logits;  // This is pinned host memory, with room for one image's prototypes.
    int margin;  // See window_margin in yolo_deploy/tasks/segment.py.
    int max_boxes;  // Any further boxes get empty windows.
};

struct MaskParameters {
    const int* counts;
    const Box* boxes;
    const float* coefficients;
    const float* prototypes;
    const MaskTarget* targets;  // There is one for each image, in device memory.
    int rows;
    int channels, height, width;  // The shape of one image's prototypes.
    int stride;  // The number of input pixels in a pixel of the prototypes.
    int* starts;  // The workspace holds the position of each row's first logit.
    // Each row's window. Their logits follow one another, row by row. If those would outnumber the
    // prototypes' values, the prototypes are sent, and the first window's left is kWholePrototypes.
    Window* windows;
    int* sizes;  // The number of values that were written for each image.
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
