// `GROUP_ROWS` rows times `TOKENS` tokens, with the norm before and the gate or residual after.
//
// The block first brings the tokens into shared memory, summing their squares and rounding them to bytes on the way, so
// neither costs a dispatch. Each warp then streams its own rows, and unpacks a weight once for all the tokens.

#include product
#include rounding
#if GATED
#include activation as gate
using Up = decltype(Arguments::up);
#else
using Up = decltype(Arguments::matrix);
#endif

template <class Matrix>
constexpr bool TAKES_BYTES = INTEGER_DOT && Matrix::Format::QUANTIZED;
constexpr bool HAS_BYTES = TAKES_BYTES<decltype(Arguments::matrix)> || TAKES_BYTES<Up>;
constexpr bool HAS_FLOATS = !TAKES_BYTES<decltype(Arguments::matrix)> || !TAKES_BYTES<Up>;

constexpr u32 WARPS = THREADS / WARP;
constexpr u32 OWN_ROWS = GROUP_ROWS / WARPS;
// The groups of 32 values that shared memory holds of each token.
constexpr u32 CHUNK = (HAS_FLOATS ? 256 : 512) / TOKENS;
// How much of each row is asked for while the tokens are still on their way.
constexpr u32 AHEAD_BYTES = 4096;

// The halves of a group lie apart, so that neighbouring lanes read neighbouring addresses.
__shared__ Quad codes[TOKENS][2][HAS_BYTES ? CHUNK : 1];
// A group's scale, and the sums of its halves.
__shared__ Floats scales[TOKENS][HAS_BYTES ? CHUNK : 1];
__shared__ Floats floats[TOKENS][HAS_FLOATS ? 8 * CHUNK : 1];
__shared__ float squares[TOKENS][WARPS];

using Sums = float[OWN_ROWS][TOKENS];

DEVICE Floats clip(const Arguments& a, Floats values, u32 number) {
    return RAGGED ? clipped(values, 4 * number, a.width) : values;
}

// Brings in `count` groups of one token, from `first` on, and returns this thread's part of their squares.
DEVICE float stage(const Arguments& a, Index index, u32 token, u32 first, u32 count) {
    const u32 lane = threadIdx.x % WARP;
    float sum = 0.0f;
    #pragma unroll 2
    for (u32 at = threadIdx.x; at - lane < 8 * count; at += THREADS) {
        const bool is_inside = at < 8 * count;
        const u32 number = 8 * first + (is_inside ? at : 0);
        Floats values = clip(a, a.x.row(index).four(number), number);
        if (NORM && is_inside) sum = add_dot(sum, values, values);
#if GAIN
        values = values * clip(a, a.gain.row().four(number), number);
#endif
        if (HAS_FLOATS && is_inside) floats[token][at] = values;
        if (HAS_BYTES) {
            const Rounded rounded = round_group(values);
            if (is_inside) codes[token][at / 4 % 2][at / 8][at % 4] = rounded.codes;
            if (is_inside && at % 8 == 0) scales[token][at / 8] = {rounded.scale, float(rounded.own_sum), float(rounded.other_sum)};
        }
    }
    return sum;
}

template <class Format, u32 ALIGNMENT>
DEVICE void add_group(float (&sums)[TOKENS], Row<Format, ALIGNMENT> row, u32 group, u32 staged) {
    const Run low = row.run(group, 0), high = row.run(group, 1);
    UNROLLED for (u32 token = 0; token < TOKENS; token++) {
        const Quad low_input = codes[token][0][staged], high_input = codes[token][1][staged];
        const Floats input = scales[token][staged];
        int low_dot = 0, high_dot = 0;
        UNROLLED for (u32 at = 0; at < 4; at++) {
            low_dot = dot_bytes(low.codes[at], low_input[at], low_dot);
            high_dot = dot_bytes(high.codes[at], high_input[at], high_dot);
        }
        constexpr bool IS_WHOLE = Format::SCALED_TOGETHER == 32;
        float sum = IS_WHOLE ? low.scale * float(low_dot + high_dot) : low.scale * float(low_dot) + high.scale * float(high_dot);
        if (Format::HAS_MIN || Format::ZERO != 0) {
            sum += IS_WHOLE ? row.offset(low) * (input[1] + input[2]) : row.offset(low) * input[1] + row.offset(high) * input[2];
        }
        sums[token] = fmaf(sum, input[0], sums[token]);
    }
}

// Adds the products of this warp's rows with the groups that are staged.
template <class Matrix>
DEVICE void add_chunk(Sums& sums, const Share& share, const Matrix& matrix, u32 first_row, u32 first, u32 count) {
    decltype(matrix.row()) rows[OWN_ROWS];
    UNROLLED for (u32 own = 0; own < OWN_ROWS; own++) rows[own] = matrix.row(share.weights(first_row + own));
    if constexpr (TAKES_BYTES<Matrix>) {
        #pragma unroll 2
        for (u32 at = threadIdx.x % WARP; at < count; at += WARP) {
            UNROLLED for (u32 own = 0; own < OWN_ROWS; own++) add_group(sums[own], rows[own], first + at, at);
        }
    } else {
        #pragma unroll(Matrix::Format::QUANTIZED ? 1 : 4)
        for (u32 at = threadIdx.x % WARP; at < 8 * count; at += WARP) {
            UNROLLED for (u32 own = 0; own < OWN_ROWS; own++) {
                const Floats weights = clip(share.a, rows[own].four(8 * first + at), 8 * first + at);
                UNROLLED for (u32 token = 0; token < TOKENS; token++) sums[own][token] = add_dot(sums[own][token], weights, floats[token][at]);
            }
        }
    }
}

template <class Matrix>
DEVICE void ask_ahead(const Share& share, const Matrix& matrix, u32 first_row, u32 groups) {
    UNROLLED for (u32 own = 0; own < OWN_ROWS; own++) {
        const auto row = matrix.row(share.weights(first_row + own));
        UNROLLED for (u32 start = 0; start < AHEAD_BYTES; start += 64 * WARP) {
            const u32 at = start + 64 * (threadIdx.x % WARP);
            if (at < row.group_bytes(groups)) prefetch(row.address + at);
        }
    }
}

KERNEL(a) {
    Share share = {a};
    if (!share.enter(GROUP_ROWS * blockIdx.y, GROUP_ROWS)) return;
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const u32 first_row = GROUP_ROWS * blockIdx.y + OWN_ROWS * warp, groups = ceil_div(a.width, 32);
    ask_ahead(share, a.matrix, first_row, groups);

    Sums sums = {}, up_sums = {};
    for (u32 first = 0; first < groups; first += CHUNK) {
        const u32 count = min(CHUNK, groups - first);
        if (first > 0) __syncthreads();
        #pragma unroll 1
        for (u32 token = 0; token < TOKENS; token++) {
            const float own_squares = stage(a, share.token(token), token, first, count);
            const float warp_squares = NORM ? warp_sum(own_squares) : 0.0f;
            if (NORM && lane == 0) squares[token][warp] = warp_squares + (first > 0 ? squares[token][warp] : 0.0f);
        }
        __syncthreads();
        add_chunk(sums, share, a.matrix, first_row, first, count);
#if GATED
        add_chunk(up_sums, share, a.up, first_row, first, count);
#endif
    }

    // Each result goes to a lane of its own, so that they are all finished at once.
    float product = 0.0f, up_product = 0.0f;
    UNROLLED for (u32 result = 0; result < OWN_ROWS * TOKENS; result++) {
        const float sum = warp_sum(sums[result % OWN_ROWS][result / OWN_ROWS]);
        const float up_sum = GATED ? warp_sum(up_sums[result % OWN_ROWS][result / OWN_ROWS]) : 0.0f;
        if (lane == result) product = sum, up_product = up_sum;
    }
    const u32 row = first_row + lane % OWN_ROWS, token = lane / OWN_ROWS;
    if (token >= TOKENS || !share.has_row(row) || !share.has_token(token)) return;
    if (NORM) {
        float total = 0.0f;
        UNROLLED for (u32 other = 0; other < WARPS; other++) total += squares[token][other];
        const float scale = rsqrtf(total / float(a.width) + __uint_as_float(a.epsilon));
        product *= scale, up_product *= scale;
    }
#if GATED
    product = gate_activate(a, product) * up_product;
#endif
    finish(a, row, share.token(token), product);
}
