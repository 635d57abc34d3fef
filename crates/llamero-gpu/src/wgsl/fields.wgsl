// The types whose codes are plain fields of bits, or digits.

#if $_q5_0 || $_q5_1
// The 16 bits at `at`, each as bit 4 of a byte.
fn $_fifth_bits(at: u32) -> vec4u {
    let fours = (vec4u($_short(at)) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u);
    return (fours * 0x02040810u) & vec4u(0x10101010u);
}
#endif

#if $_q4_K || $_q5_K
// The scale and min of Q4_K and Q5_K: six bits each, the later four of them split over two bytes.
fn $_grouped_scale(block: u32, group: u32) -> vec2f {
    let header = $_quad(block);
    let shift = 8u * (group & 3u);
    let early = (header.yz >> vec2u(shift)) & vec2u(0xffu);
    let late = ((header.ww >> vec2u(shift, shift + 4u)) & vec2u(15u)) | ((early >> vec2u(6u)) << vec2u(4u));
    return unpack2x16float(header.x) * vec2f(1.0, -1.0) * vec2f(select(early & vec2u(63u), late, (group & 4u) != 0u));
}
#endif

#if $_tq1_0
// A byte is a fraction in base 3. Multiplying by a power of 3 brings a digit to the front.
fn $_digits(bytes: vec4u, powers: vec4u) -> vec4u {
    let alternate = vec4u(0x00ff00ffu);
    let even = (((bytes & alternate) * powers) & alternate) * 3u;
    let odd = ((((bytes >> vec4u(8u)) & alternate) * powers) & alternate) * 3u;
    return ((even >> vec4u(8u)) & alternate) | (odd & ~alternate);
}
#endif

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
#if $_q2_K
    return $_bits(block + 16u + within / 4u * 32u + 16u * half, 2u * (within & 3u), 3u);
#endif
#if $_q3_K
    let low = $_bits(block + 32u + within / 4u * 32u + 16u * half, 2u * (within & 3u), 3u);
    return low | ($_bits(block + 16u * half, within, 1u) << vec4u(2u));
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
#if $_tq1_0
    // Five digits of 32 bytes, then five of 16 bytes, then four of the four bytes that end at 52.
    let run = 2u * within + half;
    let bytes = $_quad(block + select(16u * half, select(32u, 36u, run == 15u), run >= 10u));
    let digit = select(within, run - 10u, run >= 10u);
    let power = select(extractBits(0x1b090301u, 8u * (digit & 3u), 8u), 81u, digit == 4u);
    return $_digits(select(bytes, bytes.wwww, run == 15u), select(vec4u(power), vec4u(1u, 3u, 9u, 27u), run == 15u));
#endif
#if $_tq2_0
    return $_bits(block + within / 4u * 32u + 16u * half, 2u * (within & 3u), 3u);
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
#if $_q2_K
    let both = $_byte(block + 2u * (group & 7u) + half);
    return unpack2x16float($_word(block + 80u)) * vec2f(f32(both & 15u), -f32(both >> 4u));
#endif
#if $_q3_K
    let run = 2u * (group & 7u) + half;
    let low = extractBits($_byte(block + 96u + (run & 7u)), 4u * (run / 8u), 4u);
    let high = extractBits($_byte(block + 104u + (run & 3u)), 2u * (run / 4u), 2u);
    return $_half(block + 108u) * (f32(low | (high << 4u)) - 32.0) * vec2f(1.0, -4.0);
#endif
#if $_q4_K || $_q5_K
    return $_grouped_scale(block, group);
#endif
#if $_q6_K
    let scale = extractBits(i32($_short(block + 192u + 2u * (group & 7u))), 8u * half, 8u);
    return $_half(block + 208u) * f32(scale) * vec2f(1.0, -32.0);
#endif
#if $_tq1_0 || $_tq2_0
    return $_half(block + $_BLOCK_BYTES - 2u) * vec2f(1.0, -1.0);
#endif
}
