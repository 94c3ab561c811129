// Everything in a layer but attention. Matrices are BF16, row after row, with widths that divide by eight.
#include "eight.cuh"

namespace {

constexpr int THREADS = 256;

template <class Work> __global__ void __launch_bounds__(THREADS) spread(size_t threads, Work work) {
    const size_t thread = size_t(blockIdx.x) * THREADS + threadIdx.x;
    if (thread < threads) work(thread);
}

template <class Work> int run(Stream *stream, size_t threads, Work work) {
    spread<<<(threads + THREADS - 1) / THREADS, THREADS, 0, stream->queue>>>(threads, work);
    return cudaGetLastError();
}

// Calls `work` with the offset of each eight values.
template <class Work> int each_eight(Stream *stream, int width, int rows, Work work) {
    return run(stream, size_t(width) * rows / 8, [=] __device__(size_t thread) { work(8 * thread); });
}

// Calls `work` on a whole warp for each row, with the row's offset and the lane's first column.
constexpr int WARP_COLUMNS = 32 * 8;
template <class Work> int each_row(Stream *stream, int width, int rows, Work work) {
    const size_t threads = size_t(rows) * 32;
    return run(stream, threads, [=] __device__(size_t thread) { work(thread / 32 * width, thread % 32 * 8); });
}

// An activation is x · σ(linear · x + cubic · x³).
struct Curve {
    float linear, cubic;

    __device__ float sigmoid(float x) const { return __fdividef(1, 1 + __expf(-x * (linear + cubic * x * x))); }
};

} // namespace

extern "C" {

// The rows through a matrix of `outputs` rows of `inputs`, or `back` through its transpose.
int ltbd_product(Stream *stream, Half *result, const Half *input, const Half *matrix, int inputs, int outputs, int rows,
                 bool back) {
    const float one = 1, zero = 0;
    const int from = back ? outputs : inputs, to = back ? inputs : outputs;
    return cublasGemmEx(stream->products, back ? CUBLAS_OP_N : CUBLAS_OP_T, CUBLAS_OP_N, to, rows, from, &one, matrix,
                        CUDA_R_16BF, inputs, input, CUDA_R_16BF, from, &zero, result, CUDA_R_16BF, to,
                        CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

// scale · input, plus a matrix and a row where they are given.
int ltbd_sum(Stream *stream, Half *result, const Half *input, float scale, const Half *matrix, const float *row,
             int width, int rows) {
    return each_eight(stream, width, rows, [=] __device__(size_t at) {
        Eight sum(input + at);
        EACH(i, 8) sum[i] *= scale;
        if (matrix || row) {
            Eight other = matrix ? Eight(matrix + at) : Eight(row + at % width);
            EACH(i, 8) sum[i] += other[i];
        }
        sum.store(result + at);
    });
}

// The RMS norm times a gain. Given the `gradient` at that, the gradient at the input instead.
int ltbd_norm(Stream *stream, Half *result, const Half *input, const float *gain, const Half *gradient, float epsilon,
              int width, int rows) {
    return each_row(stream, width, rows, [=] __device__(size_t row, int first) {
        const Half *carried = gradient ? gradient : input;
        float squares = 0, along = 0;
#pragma unroll 4
        for (int column = first; column < width; column += WARP_COLUMNS) {
            Eight x(input + row + column), y(carried + row + column), g(gain + column);
            EACH(i, 8) squares += x[i] * x[i], along += x[i] * y[i] * g[i];
        }
        const float variance = sum_across<32>(squares) / width + epsilon, scale = rsqrtf(variance);
        along = gradient ? sum_across<32>(along) / width / variance : 0;
#pragma unroll 4
        for (int column = first; column < width; column += WARP_COLUMNS) {
            Eight x(input + row + column), y(carried + row + column), g(gain + column);
            EACH(i, 8) y[i] = (y[i] * g[i] - along * x[i]) * scale;
            y.store(result + row + column);
        }
    });
}

int ltbd_gate(Stream *stream, Half *result, const Half *gate, const Half *up, float linear, float cubic, int width,
              int rows) {
    return each_eight(stream, width, rows, [=] __device__(size_t at) {
        Eight x(gate + at), y(up + at);
        EACH(i, 8) y[i] *= x[i] * Curve{linear, cubic}.sigmoid(x[i]);
        y.store(result + at);
    });
}

int ltbd_gate_back(Stream *stream, Half *at_gate, Half *at_up, const Half *gradient, const Half *gate, const Half *up,
                   float linear, float cubic, int width, int rows) {
    return each_eight(stream, width, rows, [=] __device__(size_t at) {
        Eight x(gate + at), y(up + at), g(gradient + at);
        EACH(i, 8) {
            const float sigmoid = Curve{linear, cubic}.sigmoid(x[i]);
            y[i] *= g[i] * sigmoid * (1 + (1 - sigmoid) * x[i] * (linear + 3 * cubic * x[i] * x[i]));
            g[i] *= x[i] * sigmoid;
        }
        y.store(at_gate + at), g.store(at_up + at);
    });
}

// Turns the first `turned` values of each head. In its row of `turns`, each pair holds its angle's cosine and sine.
int ltbd_rotate(Stream *stream, Half *result, const Half *input, const float *turns, int turned, bool halves, bool back,
                int head_width, int width, int rows) {
    return each_eight(stream, width, rows, [=] __device__(size_t at) {
        const int column = at % width % head_width, half = turned / 2;
        const float *own = turns + at / width * turned + column, sign = back ? -1 : 1;
        Eight x(input + at), y = x;
        if (column < turned && halves) {
            const int across = column < half ? half : -half;
            Eight partner(input + at + across), here(own), there(own + across);
            EACH(i, 8) {
                y[i] = across > 0 ? x[i] * here[i] - sign * partner[i] * there[i]
                                  : x[i] * there[i] + sign * partner[i] * here[i];
            }
        } else if (column < turned) {
            Eight turn(own);
            EACH(i, 8) y[i] = x[i] * turn[i & ~1] + (i % 2 ? sign : -sign) * x[i ^ 1] * turn[i | 1];
        }
        y.store(result + at);
    });
}
}
