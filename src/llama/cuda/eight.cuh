// Eight neighbouring values, which is what one thread can move in one access.
#pragma once
#include "instructions.cuh"

#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

struct Eight {
    float at[8];

    __device__ explicit Eight(const Half *source) {
        const uint4 bits = *reinterpret_cast<const uint4 *>(source);
        const uint32_t pairs[4] = {bits.x, bits.y, bits.z, bits.w};
        EACH(i, 8) at[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000 : pairs[i / 2] << 16);
    }

    __device__ explicit Eight(const float *source) {
        EACH(i, 2) {
            const float4 four = reinterpret_cast<const float4 *>(source)[i];
            at[4 * i] = four.x, at[4 * i + 1] = four.y, at[4 * i + 2] = four.z, at[4 * i + 3] = four.w;
        }
    }

    __device__ float &operator[](int index) { return at[index]; }

    __device__ void store(Half *target) const {
        *reinterpret_cast<uint4 *>(target) =
            uint4{pack(at[0], at[1]), pack(at[2], at[3]), pack(at[4], at[5]), pack(at[6], at[7])};
    }
};

// The sum over each run of `LANES` lanes.
template <int LANES> __device__ inline float sum_across(float value) {
    for (int distance = LANES / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}
