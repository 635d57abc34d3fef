// Four values for each thread, however long the rows are. `table` holds rows `first` to `end`; other dispatches copy
// the rest.

#include output_rows

@compute @workgroup_size(64)
fn main(place: Place, @builtin(local_invocation_index) thread: u32) {
    let number = workgroup_number(place) * 64u + thread;
    let runs = (arguments.output_size0 + 3u) / 4u;
    let run = number % runs;
    let index = row_index(number / runs);
    if !is_inside(index) {
        return;
    }
    let wanted = indices_index(indices_row(vec3u(index.yz, 0u)), index.x);
    if wanted >= arguments.limit {
        report_fault();
    }
    if wanted < arguments.first || wanted >= arguments.end {
        return;
    }
    let values = table_load4(table_row(vec3u(wanted - arguments.first, index.yz)), run);
    for (var lane = 0u; lane < 4u && 4u * run + lane < arguments.output_size0; lane++) {
        output_store(output_row(index) + 16u * run + 4u * lane, values[lane]);
    }
}
