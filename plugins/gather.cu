// The kernel that gives each surviving box its extra channels, such as its keypoints or its mask's
// coefficients. An engine does the same in standard operators.
#include "heads.cuh"

namespace yolo_deploy {

// It runs a thread for each channel of each row (x) of each image (y). Unused rows are zero.
extern "C" __global__ void __launch_bounds__(kTileThreads)
    yolo_gather(const __grid_constant__ GatherParameters p) {
    const long long at = 1LL * blockIdx.x * kTileThreads + threadIdx.x;
    if (at >= 1LL * p.rows * p.channels) return;
    const int image = blockIdx.y, row = at / p.channels, channel = at % p.channels;
    float value = 0.0f;
    if (row < p.counts[image]) {
        const int index = p.indices[image * p.rows + row];
        const HeadParameters& head = head_of(p.heads, p.head_count, index);
        const int cell = index - head.first_prediction, columns = head.grid_width;
        value = load_value(
            head, (1LL * image * p.channels + channel) * columns * head.grid_height + cell);
        if (p.point_values) {
            const int axis = channel % p.point_values;
            const float stride =
                axis ? 1.0f * p.input_height / head.grid_height : 1.0f * p.input_width / columns;
            const float origin = (axis ? cell / columns : cell % columns) + p.point_offset;
            value = axis < 2 ? value * (p.point_scale * stride) + origin * stride : sigmoid(value);
        }
    }
    p.out[1LL * image * p.rows * p.channels + at] = value;
}

}  // namespace yolo_deploy
