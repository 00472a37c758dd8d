// The trigonometry of rotated boxes.
#pragma once

namespace yolo_deploy {

constexpr float kPi = 3.14159265358979f;

struct Direction {
    float cos, sin;
};

// sinf and cosf would bring in FP64 arithmetic and local memory, to reduce large angles.
__device__ inline Direction direction_of(float radians) {
    Direction direction;
    sincospif(radians / kPi, &direction.sin, &direction.cos);
    return direction;
}

}  // namespace yolo_deploy
