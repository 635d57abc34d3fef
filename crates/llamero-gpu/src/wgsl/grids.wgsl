// The types that store four or eight values as the number of a point on a grid. `grids` holds a byte for each value of
// each point, and this type's points start at `$_GRID`.

fn $_two_points(numbers: vec2u) -> vec4u {
    return vec4u(grids_pair($_GRID + 8u * numbers.x), grids_pair($_GRID + 8u * numbers.y));
}

fn $_four_points(numbers: vec4u) -> vec4u {
    let at = $_GRID + 4u * numbers;
    return vec4u(grids_word(at.x), grids_word(at.y), grids_word(at.z), grids_word(at.w));
}

fn $_two_bytes(at: u32) -> vec2u {
    return (vec2u($_short(at)) >> vec2u(0u, 8u)) & vec2u(0xffu);
}

// Negates the magnitudes that two bytes of signs name. None is zero, so nothing carries into the next.
fn $_signed(magnitudes: vec4u, signs: vec2u) -> vec4u {
    let ones = (((signs.xxyy >> vec4u(0u, 4u, 0u, 4u)) & vec4u(15u)) * 0x00204081u) & vec4u(0x01010101u);
    return (magnitudes ^ (ones * 0xffu)) + ones;
}

// Completes seven signs with the one that makes their number even.
fn $_with_parity(bits: vec2u) -> vec2u {
    let seven = bits & vec2u(0x7fu);
    return seven | ((countOneBits(seven) & vec2u(1u)) << vec2u(7u));
}

// The values of IQ1 are -1, 0 or 1, give or take an eighth. Its codes count eighths, from -9.
fn $_shifted(numbers: vec2u, is_lower: vec2<bool>) -> vec4u {
    return $_two_points(numbers) * 8u + select(vec4u(0x02020202u), vec4u(), is_lower.xxyy);
}

fn $_codes(row: u32, group: u32, half: u32) -> vec4u {
    let block = $_block(row, group);
    let within = group & 7u;
    let run = 2u * within + half;
#if $_iq1_s
    let extra = vec2u($_short(block + 34u + 2u * within));
    let high = (extra >> (6u * half + vec2u(0u, 3u))) & vec2u(7u);
    return $_shifted($_two_bytes(block + 2u + 2u * run) | (high << vec2u(8u)), extra >= vec2u(0x8000u));
#endif
#if $_iq1_m
    let extra = vec2u($_byte(block + 32u + run)) >> vec2u(0u, 4u);
    return $_shifted($_two_bytes(block + 2u * run) | ((extra & vec2u(7u)) << vec2u(8u)), (extra & vec2u(8u)) != vec2u());
#endif
#if $_iq2_xxs
    let signs = vec2u($_long(block + 6u + 8u * within)) >> (14u * half + vec2u(0u, 7u));
    return $_signed($_two_points($_two_bytes(block + 2u + 8u * within + 2u * half)), $_with_parity(signs));
#endif
#if $_iq2_xs
    let entries = vec2u($_short(block + 2u + 4u * run), $_short(block + 4u + 4u * run));
    return $_signed($_two_points(entries & vec2u(511u)), $_with_parity(entries >> vec2u(9u)));
#endif
#if $_iq2_s
    let high = (vec2u($_byte(block + 66u + within)) >> (4u * half + vec2u(0u, 2u))) & vec2u(3u);
    let numbers = $_two_bytes(block + 2u + 2u * run) | (high << vec2u(8u));
    return $_signed($_two_points(numbers), $_two_bytes(block + 34u + 2u * run));
#endif
#if $_iq3_xxs
    let signs = vec2u($_long(block + 66u + 4u * within)) >> (14u * half + vec2u(0u, 7u));
    return $_signed($_four_points(unpack4xU8($_long(block + 2u + 4u * run))), $_with_parity(signs));
#endif
#if $_iq3_s
    let high = (vec4u($_byte(block + 66u + within)) >> (4u * half + vec4u(0u, 1u, 2u, 3u))) & vec4u(1u);
    let numbers = unpack4xU8($_long(block + 2u + 4u * run)) | (high << vec4u(8u));
    return $_signed($_four_points(numbers), $_two_bytes(block + 74u + 2u * run));
#endif
}

fn $_scale(row: u32, group: u32, half: u32) -> vec2f {
    let block = $_block(row, group);
    let within = group & 7u;
#if $_iq1_m
    // The block's scale is spread over the top four bits of four shorts.
    let shorts = $_pair(block + 48u);
    let nibbles = ((shorts >> vec2u(12u)) & vec2u(0x0fu)) | ((shorts >> vec2u(24u)) & vec2u(0xf0u));
    let scale = unpack2x16float(nibbles.x | (nibbles.y << 8u)).x;
#else
    let scale = $_half(block);
#endif

#if $_iq1_s
    let step = extractBits($_short(block + 34u + 2u * within), 12u, 3u);
#endif
#if $_iq1_m
    let step = extractBits($_short(block + 48u + (within & 6u)), 6u * (within & 1u) + 3u * half, 3u);
#endif
#if $_iq2_xxs
    let step = $_byte(block + 9u + 8u * within) >> 4u;
#endif
#if $_iq2_xs
    let step = extractBits($_byte(block + 66u + within), 4u * half, 4u);
#endif
#if $_iq2_s
    let step = extractBits($_byte(block + 74u + within), 4u * half, 4u);
#endif
#if $_iq3_xxs
    let step = $_byte(block + 69u + 4u * within) >> 4u;
#endif
#if $_iq3_s
    let step = extractBits($_byte(block + 106u + within / 2u), 4u * (within & 1u), 4u);
#endif

#if $_iq1_s || $_iq1_m
    let unit = vec2f(1.0, -9.0) / 8.0;
#endif
#if $_iq2_xxs || $_iq2_xs || $_iq2_s
    let unit = vec2f(0.125, 0.0);
#endif
#if $_iq3_xxs
    let unit = vec2f(0.25, 0.0);
#endif
#if $_iq3_s
    let unit = vec2f(1.0, 0.0);
#endif
    return scale * f32(2u * step + 1u) * unit;
}
