// What any kernel may use.

// Tells the host that an index was out of range. The kernel then skips that access.
fn report_fault() {
    fault[0] = 1u;
}

// By its bits, since a compiler may assume that `x == x`.
fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

// The exponent is never positive, so nothing overflows.
fn sigmoid(x: f32) -> f32 {
    let small = exp(-abs(x));
    return select(1.0, small, x < 0.0) / (1.0 + small);
}

// Zeroes the values of a run of 16, starting at `first`, that lie beyond `width`. They could be NaN.
fn clip16(run: mat4x4f, first: u32, width: u32) -> mat4x4f {
    let at = first + vec4u(0u, 1u, 2u, 3u);
    let end = vec4u(width);
    return mat4x4f(
        select(vec4f(), run[0], at < end),
        select(vec4f(), run[1], at + 4u < end),
        select(vec4f(), run[2], at + 8u < end),
        select(vec4f(), run[3], at + 12u < end),
    );
}

fn dot16(a: mat4x4f, b: mat4x4f) -> f32 {
    return dot(fma(a[0], b[0], fma(a[1], b[1], fma(a[2], b[2], a[3] * b[3]))), vec4f(1.0));
}

// Rounds to the nearest f16, ties to even. `pack2x16float` may round toward zero.
fn half_bits(x: f32) -> u32 {
    let bits = bitcast<u32>(x) & 0x7fffffffu;
    var half = (bits - 0x38000000u + 0xfffu + ((bits >> 13u) & 1u)) >> 13u;
    if bits < 0x38800000u {
        half = u32(round(abs(x) * 16777216.0));
    }
    if bits >= 0x47800000u {
        half = select(0x7c00u, 0x7e00u, bits > 0x7f800000u);
    }
    return half | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}
