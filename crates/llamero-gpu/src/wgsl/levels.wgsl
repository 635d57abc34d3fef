// The types whose four bits choose one of 16 unevenly spaced levels. They are looked up in registers, 16 at a time.

// A whole byte of ones wherever a byte of `nibbles` has `bit` set.
fn $_where_set(nibbles: vec4u, bit: u32) -> vec4u {
    return ((nibbles >> vec4u(bit)) & vec4u(0x01010101u)) * 0xffu;
}

fn $_pick(unset: vec4u, chosen: vec4u, mask: vec4u) -> vec4u {
    return unset ^ ((unset ^ chosen) & mask);
}

#if $_mxfp4 || $_nvfp4
// Twice the value of each E2M1 number. Its magnitudes are 0 to 4, 6, 8 and 12.
fn $_levels(nibbles: vec4u) -> vec4u {
    let extra = nibbles & vec4u(0x03030303u) & $_where_set(nibbles, 2u);
    let magnitudes = (nibbles & vec4u(0x07070707u)) + extra + (extra & (extra << vec4u(1u)) & vec4u(0x02020202u));
    return $_pick(magnitudes, (0x80808080u - magnitudes) ^ vec4u(0x80808080u), $_where_set(nibbles, 3u));
}
#else
// One of the four bytes of `levels`, by the two low bits.
fn $_among_four(levels: u32, nibbles: vec4u) -> vec4u {
    let spread = unpack4xU8(levels) * 0x01010101u;
    let odd = $_where_set(nibbles, 0u);
    return $_pick($_pick(spread.xxxx, spread.yyyy, odd), $_pick(spread.zzzz, spread.wwww, odd), $_where_set(nibbles, 1u));
}

fn $_levels(nibbles: vec4u) -> vec4u {
    let later = $_where_set(nibbles, 2u);
    let low = $_pick($_among_four($_LEVELS.x, nibbles), $_among_four($_LEVELS.y, nibbles), later);
    let high = $_pick($_among_four($_LEVELS.z, nibbles), $_among_four($_LEVELS.w, nibbles), later);
    return $_pick(low, high, $_where_set(nibbles, 3u));
}
#endif

fn $_codes(row: u32, group: u32, half: u32) -> vec4u {
    let block = $_block(row, group);
#if $_iq4_nl
    return $_levels($_bits(block + 2u, 4u * half, 15u));
#endif
#if $_iq4_xs
    return $_levels($_bits(block + 8u + 16u * (group & 7u), 4u * half, 15u));
#endif
#if $_mxfp4
    return $_levels($_bits(block + 1u, 4u * half, 15u));
#endif
#if $_nvfp4
    let bytes = $_pair(block + 4u + 16u * (group & 1u) + 8u * half);
    return $_levels((bytes.xyxy >> vec4u(0u, 0u, 4u, 4u)) & vec4u(0x0f0f0f0fu));
#endif
}

fn $_scale(row: u32, group: u32, half: u32) -> vec2f {
    let block = $_block(row, group);
#if $_iq4_nl
    let scale = $_half(block);
#endif
#if $_iq4_xs
    let low = extractBits($_word(block + 4u), 4u * (group & 7u), 4u);
    let high = extractBits($_short(block + 2u), 2u * (group & 7u), 2u);
    let scale = $_half(block) * (f32(low | (high << 4u)) - 32.0);
#endif
#if $_mxfp4
    let exponent = $_byte(block);
    let scale = bitcast<f32>(select((exponent - 1u) << 23u, 0x200000u << (exponent & 1u), exponent < 2u));
#endif
#if $_nvfp4
    // Half of an E4M3 number, whose NaN counts as zero.
    let bits = $_byte(block + 2u * (group & 1u) + half);
    let exponent = extractBits(bits, 3u, 4u);
    let mantissa = (bits & 7u) | select(8u, 0u, exponent == 0u);
    let scale = select(f32(mantissa << max(exponent, 1u)) * (1.0 / 2048.0), 0.0, bits == 0x7fu);
#endif
    return vec2f(scale, 0.0);
}
