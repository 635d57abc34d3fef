// Four rows of the matrix `$` times one group of activations.

fn $_dot(row: u32, group: u32, input: Group) -> f32 {
#if $_QUANTIZED
#if INTEGER_DOT
    let low = vec2f(f32(dot_codes($_codes(row, group, 0u), input.low_codes)), input.code_sums.x);
    let high = vec2f(f32(dot_codes($_codes(row, group, 1u), input.high_codes)), input.code_sums.y);
    return input.scale * (dot($_scale(row, group, 0u), low) + dot($_scale(row, group, 1u), high));
#else
    return dot16($_load16(row, 2u * group), input.low) + dot16($_load16(row, 2u * group + 1u), input.high);
#endif
#else
    let low = clip($_load16(row, 2u * group), 2u * group);
    return dot16(low, input.low) + dot16(clip($_load16(row, 2u * group + 1u), 2u * group + 1u), input.high);
#endif
}

fn $_rows(first: u32, batch: u32) -> vec4u {
    return vec4u(
        $_row(weight_index(first, batch)),
        $_row(weight_index(first + 1u, batch)),
        $_row(weight_index(first + 2u, batch)),
        $_row(weight_index(first + 3u, batch)),
    );
}

fn $_dot4(rows: vec4u, group: u32, input: Group) -> vec4f {
    return vec4f($_dot(rows.x, group, input), $_dot(rows.y, group, input), $_dot(rows.z, group, input), $_dot(rows.w, group, input));
}
