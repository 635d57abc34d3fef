// The formats whose codes are plain fields of bits, or digits.

namespace format {
// Sixteen bits, each as bit 4 of a byte.
DEVICE Quad fifth_bits(u32 bits) {
    return (Quad{bits, bits >> 4, bits >> 8, bits >> 12} & 15) * 0x02040810 & 0x10101010;
}

// Where a block of 256 keeps two bits for each value, from `start` on.
template <class Block>
DEVICE Quad two_bits(Block block, u32 start, u32 group, u32 half) {
    return block.bits(start + group / 4 * 32 + 16 * half, 2 * (group & 3), 3);
}

// The scale and min of Q4_K and Q5_K: six bits each, the later four of them split over two bytes.
DEVICE Run with_group_scale(Quad codes, Quad header, u32 group) {
    const u32 shift = 8 * (group & 3);
    const auto six_bits = [&](u32 early, u32 late) {
        return float(group < 4 ? field(early, shift, 6) : field(late, shift, 4) | field(early, shift + 6, 2) << 4);
    };
    return {codes, from_half(header[0]) * six_bits(header[1], header[3]), -from_half(header[0] >> 16) * six_bits(header[2], header[3] >> 4)};
}

struct q4_0 : Blocks<18, 1, 32, 8> {
    template <class Block>
    static DEVICE Run run(Block block, u32, u32 half) {
        return {block.bits(2, 4 * half, 15), block.half(0)};
    }
};

struct q4_1 : Blocks<20, 1, 32, 0, true> {
    template <class Block>
    static DEVICE Run run(Block block, u32, u32 half) {
        return {block.bits(4, 4 * half, 15), from_half(block.word(0)), from_half(block.word(0) >> 16)};
    }
};

struct q5_0 : Blocks<22, 1, 32, 16> {
    template <class Block>
    static DEVICE Run run(Block block, u32, u32 half) {
        return {block.bits(6, 4 * half, 15) | fifth_bits(block.two_bytes(2 + 2 * half)), block.half(0)};
    }
};

struct q5_1 : Blocks<24, 1, 32, 0, true> {
    template <class Block>
    static DEVICE Run run(Block block, u32, u32 half) {
        const Quad codes = block.bits(8, 4 * half, 15) | fifth_bits(block.word(4) >> 16 * half);
        return {codes, from_half(block.word(0)), from_half(block.word(0) >> 16)};
    }
};

struct q8_0 : Blocks<34, 1, 32, 0> {
    template <class Block>
    static DEVICE Run run(Block block, u32, u32 half) {
        return {block.quad(2 + 16 * half), block.half(0)};
    }
};

struct q2_K : Blocks<84, 8, 16, 0, true> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const u32 both = field(block.two_bytes(2 * group), 8 * half, 8), units = block.word(80);
        return {two_bits(block, 16, group, half), from_half(units) * float(both & 15), -from_half(units >> 16) * float(both >> 4)};
    }
};

struct q3_K : Blocks<110, 8, 16, 4> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const u32 low = field(block.two_bytes(96 + 2 * (group & 3)), 8 * half + 4 * (group / 4), 4);
        const u32 high = field(block.two_bytes(104 + 2 * (group & 1)), 8 * half + 2 * (group / 2), 2);
        const Quad codes = two_bits(block, 32, group, half) | block.bits(16 * half, group, 1) << 2;
        return {codes, block.half(108) * float(int(low | high << 4) - 32)};
    }
};

struct q4_K : Blocks<144, 8, 32, 0, true> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        return with_group_scale(block.bits(16 + group / 2 * 32 + 16 * half, 4 * (group & 1), 15), block.quad(0), group);
    }
};

struct q5_K : Blocks<176, 8, 32, 0, true> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const Quad low = block.bits(48 + group / 2 * 32 + 16 * half, 4 * (group & 1), 15);
        return with_group_scale(low | block.bits(16 + 16 * half, group, 1) << 4, block.quad(0), group);
    }
};

struct q6_K : Blocks<210, 8, 16, 32> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const Quad low = block.bits(group / 4 * 64 + (group & 1) * 32 + 16 * half, 2 * (group & 2), 15);
        const signed char step = block.two_bytes(192 + 2 * group) >> 8 * half;
        return {low | two_bits(block, 128, group, half) << 4, block.half(208) * float(step)};
    }
};

struct tq1_0 : Blocks<54, 8, 32, 1> {
    // A byte is a fraction in base 3. Multiplying by a power of 3 brings a digit to the front.
    static DEVICE Quad digits(Quad bytes, Quad powers) {
        constexpr u32 ALTERNATE = 0x00ff00ff;
        const Quad even = ((bytes & ALTERNATE) * powers & ALTERNATE) * 3;
        const Quad odd = ((bytes >> 8 & ALTERNATE) * powers & ALTERNATE) * 3;
        return (even >> 8 & ALTERNATE) | (odd & ~ALTERNATE);
    }

    // Five digits of 32 bytes, then five of 16 bytes, then four of the four bytes that end at 52.
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        const u32 number = 2 * group + half, digit = number < 10 ? group : number - 10;
        const u32 power = __byte_perm(0x1b090301, 81, digit) & 0xff;
        const Quad bytes = block.quad(number < 10 ? 16 * half : number < 15 ? 32 : 36);
        const Quad last = {bytes[3], bytes[3], bytes[3], bytes[3]};
        return {number < 15 ? digits(bytes, {power, power, power, power}) : digits(last, {1, 3, 9, 27}), block.half(52)};
    }
};

struct tq2_0 : Blocks<66, 8, 32, 1> {
    template <class Block>
    static DEVICE Run run(Block block, u32 group, u32 half) {
        return {two_bits(block, 0, group, half), block.half(64)};
    }
};
}
