// A tile of `TOKENS` rows by as many tokens, on the tensor cores: in bytes for quantized weights, and else in f16.
//
// `x` holds the records that `round` made. Weights are unpacked into records of the same size, whose 80 bytes put the
// rows of a matrix in different banks. Each step takes one record of every row and token, while the next is on its way.

#include product

using Format = decltype(Arguments::matrix)::Format;

struct Record {
    // Two parts of 32 bytes.
    Quad values[4];
    // For quantized weights, the scale of each quad.
    Pair tails[2];
};

struct Tile {
    Record weights[TOKENS];
    Record inputs[TOKENS];
    Pair mins[Format::HAS_MIN ? TOKENS : 1][2];
};

__shared__ Tile tiles[2];

// A warp has half of the rows, and 32 tokens. The cores take 16 by 8.
constexpr u32 DOWN = TOKENS / 2 / 16, ACROSS = 4;
using Sums = float[DOWN][ACROSS][4];

// One part of a record of each side, on its way through a thread.
struct Part {
    Quad weights[2], inputs[2];
    Pair scales, mins, tail;
};

template <class Type, u32 ALIGNMENT>
DEVICE void fetch_weights(Part& part, Row<Type, ALIGNMENT> row, u32 number, u32 width) {
    UNROLLED for (u32 half = 0; half < 2; half++) {
        if constexpr (Type::QUANTIZED) {
            // A last group that is repeated meets zeros.
            const Run run = row.run(min(number, width / 32 - 1), half);
            part.weights[half] = Type::ZERO ? ((run.codes | 0x80 * ONES) - Type::ZERO * ONES) ^ 0x80 * ONES : run.codes;
            part.scales[half] = __float_as_uint(run.scale);
            part.mins[half] = __float_as_uint(run.min);
        } else {
            part.weights[half] = row.quad(32 * number + 16 * half);
            UNROLLED for (u32 at = 0; RAGGED && at < 4; at++) {
                const u32 column = 16 * number + 8 * half + 2 * at;
                part.weights[half][at] &= column + 1 < width ? 0xffffffff : column < width ? 0xffff : 0;
            }
        }
    }
}

DEVICE void multiply_16_bytes(int (&sums)[4], u32 upper, u32 lower, u32 inputs) {
    if constexpr (ARCH >= 80) {
        multiply_bytes_16x8x16(sums, upper, lower, inputs);
    } else {
        multiply_bytes_8x8x16(sums[0], sums[1], upper, inputs);
        multiply_bytes_8x8x16(sums[2], sums[3], lower, inputs);
    }
}

// Adds one part of 16 rows and 8 tokens. `row` and `token` are the first that this lane has results of.
template <class Type>
DEVICE void add_square(float (&sums)[4], const u32 (&weights)[4], const u32* inputs, const Tile& tile, u32 part, u32 row, u32 token) {
    if constexpr (Type::QUANTIZED) {
        // Sums that start from these bits are floats, 1.5 * 2^23 too large. That saves the slow conversion.
        constexpr int BIASED_ZERO = 0x4b400000;
        constexpr u32 RUNS = 32 / Type::SCALED_TOGETHER;
        UNROLLED for (u32 run = 0; run < RUNS; run++) {
            int dots[4] = {BIASED_ZERO, BIASED_ZERO, BIASED_ZERO, BIASED_ZERO};
            if constexpr (RUNS == 1 && ARCH >= 80) {
                multiply_bytes_16x8x32(dots, weights, inputs[0], inputs[1]);
            } else {
                UNROLLED for (u32 half = run; half <= run + 2 - RUNS; half++) multiply_16_bytes(dots, weights[2 * half], weights[2 * half + 1], inputs[half]);
            }
            UNROLLED for (u32 at = 0; at < 4; at++) {
                const u32 own_row = row + 8 * (at / 2);
                const Pair tail = tile.inputs[token + at % 2].tails[part];
                const float scale = __uint_as_float(tail[0]), dot = fmaf(__uint_as_float(dots[at]), scale, scale * -12582912.0f);
                sums[at] = fmaf(dot, __uint_as_float(tile.weights[own_row].tails[part][run]), sums[at]);
                if constexpr (Type::HAS_MIN) {
                    const int total = RUNS == 1 ? short(tail[1]) + short(tail[1] >> 16) : short(tail[1] >> 16 * run);
                    sums[at] = fmaf(scale * float(total), __uint_as_float(tile.mins[own_row][part][run]), sums[at]);
                }
            }
        }
    } else if constexpr (ARCH >= 80) {
        multiply_halves_16x8x16(sums, weights, inputs[0], inputs[1]);
    } else {
        multiply_halves_16x8x8(sums, weights[0], weights[1], inputs[0]);
        multiply_halves_16x8x8(sums, weights[2], weights[3], inputs[1]);
    }
}

DEVICE void add_tile(Sums& sums, const Tile& tile, u32 first_row, u32 first_token) {
    const u32 lane = threadIdx.x % WARP;
    // With both parts at once, types that have a scale for every 16 values run out of registers.
    #pragma unroll 1
    for (u32 part = 0; part < 2; part++) {
        u32 weights[DOWN][4], inputs[ACROSS / 2][4];
        UNROLLED for (u32 m = 0; m < DOWN; m++) {
            load_matrices(weights[m], &tile.weights[first_row + 16 * m + lane % 16].values[2 * part + lane / 16]);
        }
        UNROLLED for (u32 n = 0; n < ACROSS / 2; n++) {
            load_matrices(inputs[n], &tile.inputs[first_token + 16 * n + lane / 16 * 8 + lane % 8].values[2 * part + lane / 8 % 2]);
        }
        UNROLLED for (u32 n = 0; n < ACROSS; n++) {
            UNROLLED for (u32 m = 0; m < DOWN; m++) {
                const u32 row = first_row + 16 * m + lane / 4, token = first_token + 8 * n + 2 * (lane % 4);
                add_square<Format>(sums[m][n], weights[m], &inputs[n / 2][2 * (n % 2)], tile, part, row, token);
            }
        }
    }
}

KERNEL(a) {
    Share share = {a};
    if (!share.enter(TOKENS * blockIdx.y, TOKENS)) return;
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, carried = threadIdx.x / 2, part = threadIdx.x % 2;
    const u32 first_row = warp % 2 * (TOKENS / 2), first_token = warp / 2 * 32;
    const u32 steps = ceil_div(a.width, Format::QUANTIZED ? 64 : 32);
    const auto weight_row = a.matrix.row(share.weights(TOKENS * blockIdx.y + carried));
    const auto input_row = a.x.row(share.token(carried));
    const auto fetch = [&](u32 step) {
        const u32 record = sizeof(Record) * step;
        Part next = {{}, {input_row.quad(record + 32 * part), input_row.quad(record + 32 * part + 16)}};
        if (Format::QUANTIZED) next.tail = input_row.pair(record + 64 + 8 * part);
        fetch_weights(next, weight_row, 2 * step + part, a.width);
        return next;
    };
    // An expert often has too few tokens to reach every warp.
    const bool has_work = share.has_token(first_token);

    Sums sums = {};
    Part next = fetch(0);
    #pragma unroll 1
    for (u32 step = 0; step < steps; step++) {
        // The tiles take turns, which saves a second barrier.
        Tile& tile = tiles[step % 2];
        UNROLLED for (u32 half = 0; half < 2; half++) {
            tile.weights[carried].values[2 * part + half] = next.weights[half];
            tile.inputs[carried].values[2 * part + half] = next.inputs[half];
        }
        if (Format::QUANTIZED) tile.weights[carried].tails[part] = next.scales, tile.inputs[carried].tails[part] = next.tail;
        if (Format::HAS_MIN) tile.mins[carried][part] = next.mins;
        __syncthreads();
        // In one branch with the products, so that unpacking can wait until after them.
        if (has_work) {
            next = fetch(min(step + 1, steps - 1));
            add_tile(sums, tile, first_row, first_token);
        } else {
            next = fetch(min(step + 1, steps - 1));
        }
    }

    UNROLLED for (u32 column = 0; column < 2 * ACROSS; column++) {
        const u32 token = first_token + 8 * (column / 2) + 2 * (lane % 4) + column % 2;
        if (!share.has_token(token)) continue;
        const Index index = share.token(token);
        const float growth = Format::QUANTIZED ? 1.0f : __uint_as_float(a.x.row(index).word(64));
        UNROLLED for (u32 line = 0; line < 2 * DOWN; line++) {
            const u32 row = TOKENS * blockIdx.y + first_row + 8 * line + lane / 4;
            if (share.has_row(row)) finish(a, row, index, growth * sums[line / 2][column / 2][2 * (line % 2) + column % 2]);
        }
    }
}
