// Stands in for plugins/half.cuh, which is one PTX instruction.
#pragma once

inline float half_to_float(unsigned short bits) {
    const int exponent = bits >> 10 & 31, mantissa = bits & 1023;
    const float size = exponent == 0    ? std::ldexp(1.0f * mantissa, -24)
                       : exponent < 31 ? std::ldexp(1024.0f + mantissa, exponent - 25)
                       : mantissa      ? NAN
                                       : INFINITY;
    return bits >> 15 ? -size : size;
}
