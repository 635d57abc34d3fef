// One value for each thread: a copy of `x`, through the epilogue.

#include output_rows
#include operand as x
#include epilogue

KERNEL(a) {
    const u32 number = block_number() * THREADS + threadIdx.x, column = number % a.output_size0;
    const Index index = row_index(a, number / a.output_size0);
    if (is_inside(a, index)) {
        a.output.row(index).store(column * (a.output_stride0 / 4), epilogue(a, x_at(a, index, column), index, column));
    }
}
