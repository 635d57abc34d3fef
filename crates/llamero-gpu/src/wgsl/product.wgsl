// What the three matmul kernels share. Which rows and tokens a workgroup's numbers stand for is left to an include.

#if ROUTED
#include product_routed
#else
#include product_dense
#endif

fn clip(values: mat4x4f, run: u32) -> mat4x4f {
#if RAGGED
    return clip16(values, 16u * run, arguments.width);
#else
    return values;
#endif
}

fn finish(row: u32, token: u32, batch: u32, product: f32) {
    if has_row(row) && has_token(token) {
        let index = token_index(token, batch);
#if ADD
        output_store(output_row(index) + 4u * row, product + addend_value(addend_row(index) + 4u * row));
#else
        output_store(output_row(index) + 4u * row, product);
#endif
    }
}
