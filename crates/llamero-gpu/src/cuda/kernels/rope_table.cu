// The cosines and sines of one token for each block.

#include output_rows

KERNEL(a) {
    const Index index = row_index(a, block_number());
    const u32 pairs = is_inside(a, index) ? a.output_size0 / 2 : 0;
    for (u32 pair = threadIdx.x; pair < pairs; pair += THREADS) {
        const float angle = float(int(a.positions.row().index(index.x))) * a.frequencies.row().value(pair);
        const float magnitude = __uint_as_float(a.magnitude);
        a.output.row(index).store(pair, cosf(angle) * magnitude);
        a.output.row(index).store(pairs + pair, sinf(angle) * magnitude);
    }
}
