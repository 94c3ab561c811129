// The single instructions that the kernels are made of. They need compute capability 8.0.
#pragma once
#include <cstdint>
#include <cublas_v2.h>
#include <cuda_runtime.h>

// A BF16 number's bits.
using Half = uint16_t;

struct Stream {
    cudaStream_t queue;
    cublasHandle_t products;
};

__device__ inline uint32_t pack(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Starts to copy 16 bytes to shared memory, or zeros if the source is not `present`.
__device__ inline void start_copy(Half *target, const Half *source, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(uint32_t(__cvta_generic_to_shared(target))), "l"(source), "r"(present ? 16 : 0) : "memory");
}

__device__ inline void finish_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

// Four 8 by 8 blocks of shared memory, spread over the warp. Each lane names one row of one block.
template <bool FLIPPED> __device__ inline void load_blocks(uint32_t (&to)[4], const Half *row) {
    const uint32_t address = __cvta_generic_to_shared(row);
    if constexpr (FLIPPED) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
    }
}

// Adds the product of a 16 by 16 and a 16 by 8 block, on the tensor cores.
__device__ inline void multiply(float (&sums)[4], const uint32_t (&left)[4], uint32_t upper, uint32_t lower) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(upper), "r"(lower));
}
