// Four values for each thread, however long the rows are. `table` holds rows `first` to `end`; other dispatches copy
// the rest.

#include output_rows

KERNEL(a) {
    const u32 number = block_number() * THREADS + threadIdx.x, fours = ceil_div(a.output_size0, 4), own = number % fours;
    const Index index = row_index(a, number / fours);
    if (!is_inside(a, index)) return;
    const u32 wanted = a.indices.row(index.y, index.z).index(index.x);
    if (wanted >= a.limit) a.fault.report();
    if (wanted < a.first || wanted >= a.end) return;
    const Floats values = a.table.row(wanted - a.first, index.y, index.z).four(own);
    UNROLLED for (u32 at = 0; at < 4; at++) {
        if (4 * own + at < a.output_size0) a.output.row(index).store(4 * own + at, values[at]);
    }
}
