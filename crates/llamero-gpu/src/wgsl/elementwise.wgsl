// One value for each thread. Inputs repeat to the output's shape, and may have any strides.

#include output_rows

@compute @workgroup_size(64)
fn main(place: Place, @builtin(local_invocation_index) thread: u32) {
    let number = workgroup_number(place) * 64u + thread;
    let column = number % arguments.output_size0;
    let index = row_index(number / arguments.output_size0);
    if !is_inside(index) {
        return;
    }
    let left_index = index % vec3u(arguments.left_size1, arguments.left_size2, arguments.left_size3);
    let a = left_value(left_row(left_index) + column % arguments.left_size0 * arguments.left_stride0);
#if COPY
    let result = a;
#else
    let right_index = index % vec3u(arguments.right_size1, arguments.right_size2, arguments.right_size3);
    let b = right_value(right_row(right_index) + column % arguments.right_size0 * arguments.right_stride0);
#endif
#if SUM
    let result = a + b;
#endif
#if DIFFERENCE
    let result = a - b;
#endif
#if PRODUCT
    let result = a * b;
#endif
#if QUOTIENT
    let result = a / b;
#endif
#if SWIGLU
    let result = silu(a) * b;
#endif
    output_store(output_row(index) + column * arguments.output_stride0, result);
}
