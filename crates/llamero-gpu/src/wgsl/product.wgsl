// What the three matmul kernels share. `batch` numbers the planes along dimensions 2 and 3 of `x` and the output.

fn token_index(token: u32, batch: u32) -> vec3u {
    return vec3u(min(token, arguments.tokens - 1u), batch % arguments.planes, batch / arguments.planes);
}

// Rows beyond the last repeat it, so that loads need no branch.
fn weight_index(row: u32, batch: u32) -> vec3u {
    let plane = token_index(0u, batch).yz / vec2u(arguments.served2, arguments.served3);
    return vec3u(min(row, arguments.rows - 1u), plane);
}

fn clip(values: mat4x4f, run: u32) -> mat4x4f {
#if RAGGED
    return clip16(values, 16u * run, arguments.width);
#else
    return values;
#endif
}

fn finish(row: u32, token: u32, batch: u32, product: f32) {
    if row < arguments.rows && token < arguments.tokens {
        let index = token_index(token, batch);
#if ADD
        output_store(output_row(index) + 4u * row, product + addend_value(addend_row(index) + 4u * row));
#else
        output_store(output_row(index) + 4u * row, product);
#endif
    }
}
