// Attention and its gradient, tile by tile, so that the weights never reach memory (Dao et al., 2022).
//
// A block owns one tile of rows of one head, and visits the tiles that it meets. Each warp has 16 of the rows.
#include "eight.cuh"

// `Sight` in `ops.rs` says what `sight` holds. Gradients have no rows for the first `frozen`.
struct Attention {
    const Half *queries, *keys, *values;
    Half *mixed;
    // By head and row: the weights' base-two log sum, and after all of those, the result dotted with its gradient.
    float *sums;
    const int *sight;
    int rows, frozen, heads, kv_heads, head_width;
    float scale;
};

namespace {

constexpr int TILE = 64, THREADS = 128, RANGES = 3;
constexpr float LOG2_E = 1.44269504f;

// Heads narrower than `WIDTH` are filled with zeros. The padding keeps rows in different banks.
template <int WIDTH> using Tile = Half[TILE][WIDTH + 8];

// Sixteen rows spread over a warp: a lane's `[block][i]` is at `row_of(i)` and `column_of(block, i)`.
template <int WIDTH> using Strip = float[WIDTH / 8][4];
__device__ int lane() { return threadIdx.x % 32; }
__device__ int first_row() { return threadIdx.x / 32 * 16; }
__device__ int row_of(int i) { return first_row() + lane() / 4 + i / 2 * 8; }
__device__ int column_of(int block, int i) { return block * 8 + lane() % 4 * 2 + i % 2; }

template <int WIDTH, int TILES> struct Shared {
    Tile<WIDTH> tiles[TILES];
    // For each query: the keys of a tile that it sees, and its two sums.
    uint64_t seen[TILE];
    float log_sum[TILE], along[TILE];
};
extern __shared__ uint4 shared_memory[];

// One head's columns of a matrix whose first row is row `start` of the batch.
struct Head {
    Half *data;
    int stride, start, end, width;

    __device__ Head(const Attention &a, const Half *matrix, int heads, int head, int start = 0)
        : data(const_cast<Half *>(matrix) + head * a.head_width), stride(heads * a.head_width), start(start),
          end(a.rows), width(a.head_width) {}
    __device__ bool has(int row, int column) const { return start <= row && row < end && column < width; }
    __device__ Half *at(int row, int column) const { return data + size_t(row - start) * stride + column; }

    template <int WIDTH> __device__ void load(Tile<WIDTH> &target, int tile) const {
        EACH(part, TILE * WIDTH / 8 / THREADS) {
            const int cell = (part * THREADS + threadIdx.x) * 8, row = cell / WIDTH, column = cell % WIDTH;
            const bool present = has(tile * TILE + row, column);
            start_copy(&target[row][column], present ? at(tile * TILE + row, column) : data, present);
        }
    }

    template <int WIDTH> __device__ void store(const Strip<WIDTH> &strip, int tile) const {
        EACH(block, WIDTH / 8) EACH(half, 2) {
            const int row = tile * TILE + row_of(2 * half), column = column_of(block, 0);
            if (has(row, column)) {
                const float *pair = &strip[block][2 * half];
                *reinterpret_cast<uint32_t *>(at(row, column)) = pack(pair[0], pair[1]);
            }
        }
    }
};

__device__ bool meet(const Attention &a, int own, int other) {
    return a.sight[2 * RANGES * a.rows + own * ((a.rows + TILE - 1) / TILE) + other];
}

__device__ uint64_t keys_seen(const Attention &a, int query, int key_tile) {
    const auto before = [=](int row) {
        const int count = max(row - key_tile * TILE, 0);
        return count >= TILE ? ~0ull : (1ull << count) - 1;
    };
    uint64_t seen = 0;
    for (int range = 0; range < RANGES && query < a.rows; range++) {
        const int *bounds = a.sight + 2 * (RANGES * query + range);
        seen |= before(bounds[1]) & ~before(bounds[0]);
    }
    return seen;
}

// Adds the warp's rows of `own` dotted with every row of `other`.
template <int WIDTH> __device__ void dot(Strip<TILE> &sums, const Tile<WIDTH> &own, const Tile<WIDTH> &other) {
    EACH(step, WIDTH / 16) {
        uint32_t left[4], right[4];
        load_blocks<false>(left, &own[first_row() + lane() % 16][16 * step + lane() / 16 * 8]);
        EACH(pair, TILE / 16) {
            load_blocks<false>(right, &other[16 * pair + lane() / 16 * 8 + lane() % 8][16 * step + lane() / 8 % 2 * 8]);
            EACH(i, 2) multiply(sums[2 * pair + i], left, right[2 * i], right[2 * i + 1]);
        }
    }
}

// Adds the rows of `other`, weighted.
template <int WIDTH> __device__ void mix(Strip<WIDTH> &sums, const Strip<TILE> &weights, const Tile<WIDTH> &other) {
    EACH(step, TILE / 16) {
        uint32_t left[4], right[4];
        EACH(i, 4) left[i] = pack(weights[2 * step + i / 2][i % 2 * 2], weights[2 * step + i / 2][i % 2 * 2 + 1]);
        EACH(pair, WIDTH / 16) {
            load_blocks<true>(right, &other[16 * step + lane() % 16][16 * pair + lane() / 16 * 8]);
            EACH(i, 2) multiply(sums[2 * pair + i], left, right[2 * i], right[2 * i + 1]);
        }
    }
}

template <int WIDTH> __global__ void __launch_bounds__(THREADS) attend(const Attention a) {
    auto &shared = *reinterpret_cast<Shared<WIDTH, 3> *>(shared_memory);
    auto &[queries, keys, values] = shared.tiles;
    const int own = blockIdx.x, head = blockIdx.y, kv_head = head / (a.heads / a.kv_heads);
    Head(a, a.queries, a.heads, head).load<WIDTH>(queries, own);

    Strip<WIDTH> mixed = {};
    // Finite, since a row may see nothing in its first tiles.
    float highest[2] = {-1e30f, -1e30f}, total[2] = {};
    for (int other = 0; other <= own; other++) {
        if (!meet(a, own, other)) continue;
        Head(a, a.keys, a.kv_heads, kv_head).load<WIDTH>(keys, other);
        Head(a, a.values, a.kv_heads, kv_head).load<WIDTH>(values, other);
        if (threadIdx.x < TILE) shared.seen[threadIdx.x] = keys_seen(a, own * TILE + threadIdx.x, other);
        finish_copies();

        Strip<TILE> weights = {};
        dot<WIDTH>(weights, queries, keys);
        EACH(half, 2) {
            const uint64_t seen = shared.seen[row_of(2 * half)] >> column_of(0, 0);
            float top = highest[half];
            EACH(block, TILE / 8) EACH(i, 2) {
                float &score = weights[block][2 * half + i];
                score = seen >> (8 * block + i) & 1 ? score * (a.scale * LOG2_E) : -INFINITY;
                top = fmaxf(top, score);
            }
            EACH(i, 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, 1 << i));
            const float fading = exp2f(highest[half] - top);
            highest[half] = top, total[half] *= fading;
            EACH(block, WIDTH / 8) EACH(i, 2) mixed[block][2 * half + i] *= fading;
            EACH(block, TILE / 8) EACH(i, 2) {
                total[half] += weights[block][2 * half + i] = exp2f(weights[block][2 * half + i] - top);
            }
        }
        mix<WIDTH>(mixed, weights, values);
        __syncthreads();
    }
    EACH(half, 2) {
        const float sum = sum_across<4>(total[half]);
        EACH(block, WIDTH / 8) EACH(i, 2) mixed[block][2 * half + i] /= sum;
        const int row = own * TILE + row_of(2 * half);
        if (row < a.rows && lane() % 4 == 0) a.sums[head * a.rows + row] = highest[half] + log2f(sum);
    }
    Head(a, a.mixed, a.heads, head).store<WIDTH>(mixed, own);
}

// Each query's result dotted with its gradient, by two threads a row.
__device__ void sum_along(const Attention &a, const Half *gradient, int head, int tile) {
    const Head results(a, a.mixed, a.heads, head), gradients(a, gradient, a.heads, head, a.frozen);
    const int row = tile * TILE + threadIdx.x / 2;
    float sum = 0;
    for (int column = threadIdx.x % 2 * 8; gradients.has(row, column); column += 16) {
        Eight result(results.at(row, column)), slope(gradients.at(row, column));
        EACH(i, 8) sum += result[i] * slope[i];
    }
    sum = sum_across<2>(sum);
    if (row < a.rows) a.sums[(a.heads + head) * a.rows + row] = sum;
    __syncthreads();
}

// The gradient at a tile of queries or, after all of those, at a tile of keys and of values. Two passes need no
// atomic sums, so a run repeats exactly.
template <int WIDTH, bool KEYS>
__global__ void __launch_bounds__(THREADS)
attend_back(const Attention a, const Half *gradient, Half *at_own, Half *at_values) {
    auto &shared = *reinterpret_cast<Shared<WIDTH, 4> *>(shared_memory);
    auto &[queries, slopes, keys, values] = shared.tiles;
    const int own = a.frozen / TILE + blockIdx.x, group = a.heads / a.kv_heads;
    const int kv_head = KEYS ? blockIdx.y : blockIdx.y / group, first_head = KEYS ? kv_head * group : blockIdx.y;
    if (!KEYS) sum_along(a, gradient, first_head, own);

    Strip<WIDTH> own_sums = {}, value_sums = {};
    bool first_visit = true;
    for (int head = first_head; head < first_head + (KEYS ? group : 1); head++) {
        for (int other = KEYS ? own : 0; KEYS ? other * TILE < a.rows : other <= own; other++) {
            if (!meet(a, own, other)) continue;
            const int query_tile = KEYS ? other : own, key_tile = KEYS ? own : other;
            const int query = query_tile * TILE + threadIdx.x;
            if (KEYS || first_visit) {
                Head(a, a.queries, a.heads, head).load<WIDTH>(queries, query_tile);
                Head(a, gradient, a.heads, head, a.frozen).load<WIDTH>(slopes, query_tile);
                if (threadIdx.x < TILE) {
                    shared.log_sum[threadIdx.x] = query < a.rows ? a.sums[head * a.rows + query] : 0;
                    shared.along[threadIdx.x] = query < a.rows ? a.sums[(a.heads + head) * a.rows + query] : 0;
                }
            }
            if (!KEYS || first_visit) {
                Head(a, a.keys, a.kv_heads, kv_head).load<WIDTH>(keys, key_tile);
                Head(a, a.values, a.kv_heads, kv_head).load<WIDTH>(values, key_tile);
            }
            if (threadIdx.x < TILE) shared.seen[threadIdx.x] = keys_seen(a, query, key_tile);
            first_visit = false;
            finish_copies();

            Strip<TILE> weights = {}, at_scores = {};
            dot<WIDTH>(weights, KEYS ? keys : queries, KEYS ? queries : keys);
            dot<WIDTH>(at_scores, KEYS ? values : slopes, KEYS ? slopes : values);
            EACH(block, TILE / 8) EACH(i, 4) {
                const int from = KEYS ? column_of(block, i) : row_of(i), to = KEYS ? row_of(i) : column_of(block, i);
                const float weight = exp2f(weights[block][i] * (a.scale * LOG2_E) - shared.log_sum[from]);
                weights[block][i] = shared.seen[from] >> to & 1 ? weight : 0;
                at_scores[block][i] = (at_scores[block][i] - shared.along[from]) * weights[block][i] * a.scale;
            }
            mix<WIDTH>(own_sums, at_scores, KEYS ? queries : keys);
            if (KEYS) mix<WIDTH>(value_sums, weights, slopes);
            __syncthreads();
        }
    }
    Head(a, at_own, KEYS ? a.kv_heads : a.heads, blockIdx.y, a.frozen).store<WIDTH>(own_sums, own);
    if (KEYS) Head(a, at_values, a.kv_heads, kv_head, a.frozen).store<WIDTH>(value_sums, own);
}

template <class Kernel, class... More>
int run(Stream *stream, Kernel kernel, int bytes, int start, int heads, const Attention &a, More... more) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    const dim3 blocks((a.rows + TILE - 1) / TILE - start / TILE, heads);
    kernel<<<blocks, THREADS, bytes, stream->queue>>>(a, more...);
    return cudaGetLastError();
}

template <int WIDTH> struct Width { static constexpr int value = WIDTH; };
template <class Work> int by_width(int width, Work work) {
    return width <= 64 ? work(Width<64>{}) : width <= 128 ? work(Width<128>{}) : work(Width<256>{});
}

} // namespace

extern "C" {

int ltbd_attention_bytes(int head_width) {
    return by_width(head_width, [](auto width) { return int(sizeof(Shared<decltype(width)::value, 4>)); });
}

int ltbd_attend(Stream *stream, const Attention *a) {
    return by_width(a->head_width, [=](auto width) {
        constexpr int WIDTH = decltype(width)::value;
        return run(stream, attend<WIDTH>, sizeof(Shared<WIDTH, 3>), 0, a->heads, *a);
    });
}

int ltbd_attend_back(Stream *stream, const Attention *a, const Half *gradient, Half *at_queries, Half *at_keys,
                     Half *at_values) {
    return by_width(a->head_width, [=](auto width) {
        constexpr int WIDTH = decltype(width)::value, BYTES = sizeof(Shared<WIDTH, 4>);
        const auto pass = [=](auto kernel, int heads, Half *at_own) {
            return run(stream, kernel, BYTES, a->frozen, heads, *a, gradient, at_own, at_values);
        };
        const int error = pass(attend_back<WIDTH, false>, a->heads, at_queries);
        return error ? error : pass(attend_back<WIDTH, true>, a->kv_heads, at_keys);
    });
}
}
