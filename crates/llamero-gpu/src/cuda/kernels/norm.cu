// One row for each block, divided by its root mean square, or with `UNIT_LENGTH` by its length. `CENTRED` first
// subtracts its mean.

#include output_rows
#include reduce
#include epilogue

KERNEL(a) {
    const Index index = row_index(a, block_number());
    if (!is_inside(a, index)) return;
    const auto x = a.x.row(index);
    const u32 width = a.output_size0;
    const float epsilon = __uint_as_float(a.epsilon);

    float mean = 0.0f, squares = 0.0f;
    if (CENTRED) {
        for (u32 column = threadIdx.x; column < width; column += THREADS) mean += x.value(column);
        mean = block_sum(mean) / float(width);
    }
    for (u32 column = threadIdx.x; column < width; column += THREADS) {
        const float value = x.value(column) - mean;
        squares = fmaf(value, value, squares);
    }
    squares = block_sum(squares);
    const float scale = !UNIT_LENGTH ? rsqrtf(squares / float(width) + epsilon) : squares != squares ? squares : 1.0f / fmaxf(sqrtf(squares), epsilon);
    for (u32 column = threadIdx.x; column < width; column += THREADS) {
        float value = (x.value(column) - mean) * scale;
#if GAIN
        value *= a.gain.row().value(column);
#endif
        a.output.row(index).store(column, epilogue(a, value, index, column));
    }
}
