// Rotates heads, stores them at indexed rows in the target's type, or both. Up to three such jobs run side by side:
// the grid is tokens by pieces by jobs.

constexpr u32 SKIP = 0xffffffff;

// Rounds to the nearest bf16, ties to even.
DEVICE u32 to_brain(float value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7fc0 : (bits + 0x7fff + field(bits, 16, 1)) >> 16;
}

// Writes block `number` of a row of Q8_0 or Q4_0. Products are rounded by themselves, which gives the CPU's codes.
template <bool IS_WIDE, class Target, class Values>
DEVICE void quantize(Target target, u32 number, Values value) {
    constexpr u32 SHORTS = IS_WIDE ? 17 : 9;
    float extreme = 0.0f;
    for (u32 at = 0; at < 32; at++) {
        const float next = value(32 * number + at);
        if (fabsf(next) > fabsf(extreme)) extreme = next;
    }
    const float scale = IS_WIDE ? fabsf(extreme) / 127.0f : extreme / -8.0f, inverse = scale == 0.0f ? 0.0f : 1.0f / scale;
    const auto steps = [&](u32 at) { return __fmul_rn(value(32 * number + at), inverse); };
    const auto nibble = [&](u32 at) { return min(__float2int_rn(truncf(steps(at) + 8.5f)), 15); };
    target.store(SHORTS * number, u16(to_half(scale)));
    for (u32 at = 0; at < 2 * (SHORTS - 1); at++) {
        target.store(2 * (SHORTS * number + 1) + at, u8(IS_WIDE ? __float2int_rn(roundf(steps(at))) : nibble(at) | nibble(16 + at) << 4));
    }
}

#include store_job as first
#if JOBS == 3
#include store_job as second
#include store_job as third
#endif

// The row that the block's token goes to. Where an index repeats, only the last token is stored.
DEVICE u32 find_row(const Arguments& a) {
#if INDICES
    const u32 row = a.indices.row().index(blockIdx.x);
    bool is_repeated = false;
    for (u32 later = blockIdx.x + 1 + threadIdx.x; later < a.tokens; later += THREADS) is_repeated |= a.indices.row().index(later) == row;
    if (row >= a.limit) a.fault.report();
    if (!__syncthreads_or(is_repeated) && row < a.limit) return row;
#endif
    return SKIP;
}

KERNEL(a) {
    const u32 row = find_row(a), unit = blockIdx.y * THREADS + threadIdx.x;
    if (blockIdx.z == 0) first_run(a, row, unit);
#if JOBS == 3
    if (blockIdx.z == 1) second_run(a, row, unit);
    if (blockIdx.z == 2) third_run(a, row, unit);
#endif
}
