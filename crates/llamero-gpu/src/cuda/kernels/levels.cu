// The formats whose four bits choose one of 16 unevenly spaced levels, which are looked up in registers.

namespace format {
// The byte of `table` that each byte of `nibbles` names.
DEVICE Quad look_up(Quad table, Quad nibbles) {
    UNROLLED for (u32 at = 0; at < 4; at++) {
        const u32 packed = __byte_perm(nibbles[at] | nibbles[at] >> 4, 0, 0x20), within = packed & 0x7777;
        const u32 early = __byte_perm(table[0], table[1], within), late = __byte_perm(table[2], table[3], within);
        nibbles[at] = __byte_perm(early, late, 0x3210 | (packed & 0x8888) >> 1);
    }
    return nibbles;
}

// Twice the value of each E2M1 number.
DEVICE Quad doubled_fp4(Quad nibbles) {
    return look_up({0x03020100, 0x0c080604, 0xfdfeff00, 0xf4f8fafc}, nibbles);
}

struct iq4_nl : Blocks<18, 1, 32, 0> {
    template <class Block>
    static DEVICE Run run(Block block, u32, u32 half) {
        return {look_up(IQ4_LEVELS, block.bits(2, 4 * half, 15)), block.half(0)};
    }
};

struct iq4_xs : Blocks<136, 8, 32, 0> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const Pair header = block.pair(0);
        const int step = int(field(header[1], 4 * group, 4) | field(header[0], 16 + 2 * group, 2) << 4) - 32;
        return {look_up(IQ4_LEVELS, block.bits(8 + 16 * group, 4 * half, 15)), from_half(header[0]) * float(step)};
    }
};

struct mxfp4 : Blocks<17, 1, 32, 0> {
    template <class Block>
    static DEVICE Run run(Block block, u32, u32 half) {
        const u32 exponent = block.byte(0);
        return {doubled_fp4(block.bits(1, 4 * half, 15)), __uint_as_float(exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23)};
    }
};

struct nvfp4 : Blocks<36, 2, 16, 0> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const Pair bytes = block.pair(4 + 16 * group + 8 * half);
        const Quad nibbles = Quad{bytes[0], bytes[1], bytes[0] >> 4, bytes[1] >> 4} & 15 * ONES;
        // Half of an E4M3 number, whose NaN counts as zero.
        const u32 bits = field(block.word(0), 16 * group + 8 * half, 8), exponent = field(bits, 3, 4);
        const u32 steps = exponent == 0 ? (bits & 7) << 1 : (8 | (bits & 7)) << exponent;
        return {doubled_fp4(nibbles), bits == 0x7f ? 0.0f : float(steps) * (1.0f / 2048)};
    }
};
}
