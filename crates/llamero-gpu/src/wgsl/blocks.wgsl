// The quantized types. For one `half` of one `group` of 32 values of a row, `$_codes` gives 16 signed bytes and `$_scale`
// the two numbers that turn each into its value: `code * scale.x + scale.y`. `llamero-quant` documents the blocks.

fn $_block(row: u32, group: u32) -> u32 {
    return row + group / $_BLOCK_GROUPS * $_BLOCK_BYTES;
}

// The bits of each byte at `at`, from bit `shift` up, that `mask` has in every byte.
fn $_bits(at: u32, shift: u32, mask: u32) -> vec4u {
    return ($_quad(at) >> vec4u(shift)) & vec4u(mask * 0x01010101u);
}

// The 16 bits at `at`, each as bit 4 of a byte.
fn $_fifth_bits(at: u32) -> vec4u {
    let fours = (vec4u($_short(at)) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u);
    return (fours * 0x02040810u) & vec4u(0x10101010u);
}

// The scale and min of Q4_K and Q5_K: six bits each, the later four of them split over two bytes.
fn $_grouped_scale(block: u32, group: u32) -> vec2f {
    let header = $_quad(block);
    let shift = 8u * (group & 3u);
    let early = (header.yz >> vec2u(shift)) & vec2u(0xffu);
    let late = ((header.ww >> vec2u(shift, shift + 4u)) & vec2u(15u)) | ((early >> vec2u(6u)) << vec2u(4u));
    return unpack2x16float(header.x) * vec2f(1.0, -1.0) * vec2f(select(early & vec2u(63u), late, (group & 4u) != 0u));
}

fn $_codes(row: u32, group: u32, half: u32) -> vec4u {
    let block = $_block(row, group);
    let within = group & 7u;
#if $_q4_0
    return $_bits(block + 2u, 4u * half, 15u);
#endif
#if $_q4_1
    return $_bits(block + 4u, 4u * half, 15u);
#endif
#if $_q5_0
    return $_bits(block + 6u, 4u * half, 15u) | $_fifth_bits(block + 2u + 2u * half);
#endif
#if $_q5_1
    return $_bits(block + 8u, 4u * half, 15u) | $_fifth_bits(block + 4u + 2u * half);
#endif
#if $_q8_0
    return $_quad(block + 2u + 16u * half);
#endif
#if $_q4_K
    return $_bits(block + 16u + within / 2u * 32u + 16u * half, 4u * (within & 1u), 15u);
#endif
#if $_q5_K
    let low = $_bits(block + 48u + within / 2u * 32u + 16u * half, 4u * (within & 1u), 15u);
    return low | ($_bits(block + 16u + 16u * half, within, 1u) << vec4u(4u));
#endif
#if $_q6_K
    let low = $_bits(block + within / 4u * 64u + (within & 1u) * 32u + 16u * half, 2u * (within & 2u), 15u);
    return low | ($_bits(block + 128u + within / 4u * 32u + 16u * half, 2u * (within & 3u), 3u) << vec4u(4u));
#endif
}

fn $_scale(row: u32, group: u32, half: u32) -> vec2f {
    let block = $_block(row, group);
#if $_q4_0
    return $_half(block) * vec2f(1.0, -8.0);
#endif
#if $_q4_1
    return unpack2x16float($_word(block));
#endif
#if $_q5_0
    return $_half(block) * vec2f(1.0, -16.0);
#endif
#if $_q5_1
    return unpack2x16float($_word(block));
#endif
#if $_q8_0
    return vec2f($_half(block), 0.0);
#endif
#if $_q4_K
    return $_grouped_scale(block, group);
#endif
#if $_q5_K
    return $_grouped_scale(block, group);
#endif
#if $_q6_K
    let scale = extractBits(i32($_short(block + 192u + 2u * (group & 7u))), 8u * half, 8u);
    return $_half(block + 208u) * f32(scale) * vec2f(1.0, -32.0);
#endif
}
