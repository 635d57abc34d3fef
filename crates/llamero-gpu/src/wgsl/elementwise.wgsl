// One value for each thread: a copy of `x`, through the epilogue.

#include output_rows
#include operand as x
#include epilogue

@compute @workgroup_size(64)
fn main(place: Place, @builtin(local_invocation_index) thread: u32) {
    let number = workgroup_number(place) * 64u + thread;
    let column = number % arguments.output_size0;
    let index = row_index(number / arguments.output_size0);
    if is_inside(index) {
        output_store(output_row(index) + column * arguments.output_stride0, epilogue(x_at(index, column), index, column));
    }
}
