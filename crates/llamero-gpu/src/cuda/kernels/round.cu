// Rounds one row of `x` for the tensor cores, into the records that `matmul_tensor` reads: 64 bytes of values and a
// tail of 16.
//
// As bytes, a record is two groups. The tail has the scale of each, and after it the sums of its halves as shorts.
// With `HALVES` it is 32 f16s, and the tail starts with the power of two that the row was divided by to fit them.

#include output_rows
#include reduce
#include rounding

constexpr u32 RECORD_WORDS = 20, TAIL = 16;

KERNEL(a) {
    const Index index = row_index(a, block_number());
    if (!is_inside(a, index)) return;
    const auto x = a.x.row(index);
    const auto output = a.output.row(index);
    const u32 records = a.output_size0 / RECORD_WORDS;
    const auto four = [&](u32 number) { return 4 * number < a.width ? clipped(x.four(number), 4 * number, a.width) : Floats{}; };
#if HALVES
    float largest = 0.0f;
    for (u32 column = threadIdx.x; column < a.width; column += THREADS) largest = fmaxf(largest, fabsf(x.value(column)));
    // Below 2^15 afterwards.
    const u32 excess = max(__float_as_uint(block_max(largest)) >> 23, 141u) - 141;
    for (u32 number = threadIdx.x; number < 8 * records; number += THREADS) {
        const Floats values = four(number) * __uint_as_float((127 - excess) << 23);
        const u32 record = number / 8 * RECORD_WORDS;
        output.store(record / 2 + number % 8, Pair{to_half(values[0]) | to_half(values[1]) << 16, to_half(values[2]) | to_half(values[3]) << 16});
        if (number % 8 == 0) output.store(record + TAIL, (127 + excess) << 23);
    }
#else
    for (u32 number = threadIdx.x; number - threadIdx.x % WARP < 16 * records; number += THREADS) {
        const Rounded rounded = round_group(four(number));
        if (number >= 16 * records) continue;
        const u32 record = number / 16 * RECORD_WORDS, sums = (u32(rounded.own_sum) & 0xffff) | u32(rounded.other_sum) << 16;
        output.store(record + number % 16, rounded.codes);
        if (number % 8 == 0) output.store((record + TAIL) / 2 + number / 8 % 2, Pair{__float_as_uint(rounded.scale), sums});
    }
#endif
}
