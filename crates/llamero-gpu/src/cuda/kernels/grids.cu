// The formats that store four or eight values as the number of a point on a grid, which has a byte for each value.

namespace format {
DEVICE Quad two_points(Bytes<16> grid, u32 first, u32 second) {
    const Pair early = grid.pair(8 * first), late = grid.pair(8 * second);
    return {early[0], early[1], late[0], late[1]};
}

// The points whose numbers are the four `bytes`, with the four `ninth_bits` on top.
DEVICE Quad four_points(Bytes<16> grid, u32 bytes, u32 ninth_bits) {
    Quad points;
    UNROLLED for (u32 at = 0; at < 4; at++) points[at] = grid.word(4 * (field(bytes, 8 * at, 8) | field(ninth_bits, at, 1) << 8));
    return points;
}

// Negates the magnitudes that 16 `signs` name. None is zero, so nothing carries into the next.
DEVICE Quad with_signs(Quad magnitudes, u32 signs) {
    const Quad ones = (Quad{signs, signs >> 4, signs >> 8, signs >> 12} & 15) * 0x00204081 & ONES;
    return (magnitudes ^ ones * 0xff) + ones;
}

// Completes two sets of seven signs, each with the one that makes their number even.
DEVICE u32 with_parity(u32 first, u32 second) {
    const auto complete = [](u32 seven) { return seven | (__popc(seven) & 1) << 7; };
    return complete(first & 0x7f) | complete(second & 0x7f) << 8;
}

// The values of IQ1 are -1, 0 or 1, give or take an eighth. Its codes count eighths, from -9.
DEVICE Quad in_eighths(Quad points, bool first_is_lower, bool second_is_lower) {
    const u32 first = first_is_lower ? 0 : 2 * ONES, second = second_is_lower ? 0 : 2 * ONES;
    return points * 8 + Quad{first, first, second, second};
}

DEVICE float odd_multiple(float scale, u32 step, float unit) {
    return scale * float(2 * step + 1) * unit;
}

struct iq1_s : Blocks<50, 8, 32, 9> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const u32 low = block.two_bytes(2 + 4 * group + 2 * half), extra = block.two_bytes(34 + 2 * group);
        const Quad points = two_points(block.grid, (low & 0xff) | field(extra, 6 * half, 3) << 8, low >> 8 | field(extra, 6 * half + 3, 3) << 8);
        return {in_eighths(points, extra >> 15, extra >> 15), odd_multiple(block.half(0), field(extra, 12, 3), 0.125f)};
    }
};

struct iq1_m : Blocks<56, 8, 16, 9> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const u32 low = block.two_bytes(4 * group + 2 * half), extra = block.byte(32 + 2 * group + half);
        const Quad points = two_points(block.grid, (low & 0xff) | field(extra, 0, 3) << 8, low >> 8 | field(extra, 4, 3) << 8);
        // The block's scale is spread over the top four bits of four shorts.
        const Pair shorts = block.pair(48);
        const auto tops = [](u32 two) { return field(two, 12, 4) | two >> 28 << 4; };
        const u32 step = field(group < 4 ? shorts[0] : shorts[1], 8 * (group & 2) + 6 * (group & 1) + 3 * half, 3);
        return {in_eighths(points, extra & 8, extra & 0x80), odd_multiple(from_half(tops(shorts[0]) | tops(shorts[1]) << 8), step, 0.125f)};
    }
};

struct iq2_xxs : Blocks<66, 8, 32, 0> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const Pair entry = block.pair(2 + 8 * group);
        const Quad points = two_points(block.grid, field(entry[0], 16 * half, 8), field(entry[0], 16 * half + 8, 8));
        const u32 signs = entry[1] >> 14 * half;
        return {with_signs(points, with_parity(signs, signs >> 7)), odd_multiple(block.half(0), entry[1] >> 28, 0.125f)};
    }
};

struct iq2_xs : Blocks<74, 8, 16, 0> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const u32 entries = block.word(2 + 8 * group + 4 * half), step = field(block.byte(66 + group), 4 * half, 4);
        const Quad points = two_points(block.grid, field(entries, 0, 9), field(entries, 16, 9));
        return {with_signs(points, with_parity(entries >> 9, entries >> 25)), odd_multiple(block.half(0), step, 0.125f)};
    }
};

struct iq2_s : Blocks<82, 8, 16, 0> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const u32 low = block.two_bytes(2 + 4 * group + 2 * half), high = block.byte(66 + group) >> 4 * half;
        const Quad points = two_points(block.grid, (low & 0xff) | field(high, 0, 2) << 8, low >> 8 | field(high, 2, 2) << 8);
        const u32 step = field(block.byte(74 + group), 4 * half, 4);
        return {with_signs(points, block.two_bytes(34 + 4 * group + 2 * half)), odd_multiple(block.half(0), step, 0.125f)};
    }
};

struct iq3_xxs : Blocks<98, 8, 32, 0> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const u32 extra = block.word(66 + 4 * group), signs = extra >> 14 * half;
        const Quad points = four_points(block.grid, block.word(2 + 8 * group + 4 * half), 0);
        return {with_signs(points, with_parity(signs, signs >> 7)), odd_multiple(block.half(0), extra >> 28, 0.25f)};
    }
};

struct iq3_s : Blocks<110, 8, 32, 0> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const Quad points = four_points(block.grid, block.word(2 + 8 * group + 4 * half), block.byte(66 + group) >> 4 * half);
        const u32 step = field(block.byte(106 + group / 2), 4 * (group & 1), 4);
        return {with_signs(points, block.two_bytes(74 + 4 * group + 2 * half)), odd_multiple(block.half(0), step, 1.0f)};
    }
};
}
