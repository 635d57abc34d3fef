// Reading and writing tensors, which keep the layout of the file.

// Memory whose start is a multiple of `ALIGNMENT`. A card refuses a load that is not aligned to its own size, so with
// blocks of 17, 18 or 210 bytes, wide values are put together from whole words.
template <u32 ALIGNMENT>
struct Bytes {
    u64 address;

    DEVICE u32 byte(u32 at) const { return global<u8>(address + at); }
    DEVICE u32 two_bytes(u32 at) const { return global<u16>(address + at); }
    DEVICE float half(u32 at) const { return from_half(two_bytes(at)); }
    DEVICE u32 word(u32 at) const { return words<1>(at)[0]; }
    DEVICE Pair pair(u32 at) const { return words<2>(at); }
    DEVICE Quad quad(u32 at) const { return words<4>(at); }

    // Of each of 16 bytes, the bits from `shift` up that `mask` has.
    DEVICE Quad bits(u32 at, u32 shift, u32 mask) const { return quad(at) >> shift & mask * ONES; }

    template <u32 N>
    DEVICE Vector<u32, N> words(u32 at) const {
        if constexpr (ALIGNMENT >= 4 * N) return global<Vector<u32, N>>(address + at);
        const u64 start = address + at, first = ALIGNMENT >= 4 ? start : start & ~3ull;
        u32 whole[N + 1] = {};
        UNROLLED for (u32 index = 0; index < N + (ALIGNMENT < 4); index++) whole[index] = global<u32>(first + 4 * index);
        Vector<u32, N> shifted;
        UNROLLED for (u32 index = 0; index < N; index++) {
            shifted[index] = ALIGNMENT >= 4 ? whole[index] : __funnelshift_r(whole[index], whole[index + 1], 8 * u32(start));
        }
        return shifted;
    }
};

// Sixteen quantized values. Each is `(code - ZERO) * scale + min`, where the codes are signed bytes.
struct Run {
    Quad codes;
    float scale;
    float min;
};

// A quantized format derives from this and adds `run(block, group, half)`, which decodes one half of one of a block's
// groups of 32 values. `llamero-quant` documents the blocks.
template <u32 BYTES, u32 GROUPS, u32 SCALED, u32 BIAS, bool WITH_MIN = false>
struct Blocks {
    static constexpr bool QUANTIZED = true, HAS_MIN = WITH_MIN;
    static constexpr u32 BLOCK_BYTES = BYTES, BLOCK_GROUPS = GROUPS, ZERO = BIAS;
    // The values that share a scale: 16, or a whole group.
    static constexpr u32 SCALED_TOGETHER = SCALED;
};

template <u32 BYTES>
struct Plain {
    static constexpr bool QUANTIZED = false, HAS_MIN = false;
    static constexpr u32 VALUE_BYTES = BYTES, BLOCK_BYTES = 32 * BYTES, BLOCK_GROUPS = 1;
};

namespace format {
struct i32 : Plain<4> {};

struct f32 : Plain<4> {
    static DEVICE float widen(u32 bits) { return __uint_as_float(bits); }
};

struct f16 : Plain<2> {
    static DEVICE float widen(u32 bits) { return from_half(bits); }
};

struct bf16 : Plain<2> {
    static DEVICE float widen(u32 bits) { return __uint_as_float(bits << 16); }
};
}

template <u32 ALIGNMENT>
struct Block : Bytes<ALIGNMENT> {
    // The format's codebook, if it has one.
    Bytes<16> grid;
};

struct Sixteen {
    Floats quarters[4];
};

template <class Format, u32 ALIGNMENT>
struct Row : Bytes<ALIGNMENT> {
    u64 grid;

    // The bytes that this many groups of 32 values take.
    static DEVICE u32 group_bytes(u32 groups) { return groups / Format::BLOCK_GROUPS * Format::BLOCK_BYTES; }

    DEVICE Run run(u32 group, u32 half) const {
        const Block<ALIGNMENT> block = {{this->address + group_bytes(group)}, {grid}};
        return Format::run(block, group % Format::BLOCK_GROUPS, half);
    }

    // What a code of zero stands for.
    static DEVICE float offset(const Run& run) { return Format::HAS_MIN ? run.min : run.scale * -float(Format::ZERO); }

    // Negative values become too large for any index.
    DEVICE u32 index(u32 column) const { return global<u32>(this->address + 4 * column); }

    DEVICE float value(u32 column) const { return value_at(Format::VALUE_BYTES * column); }

    DEVICE float value_at(u32 at) const {
        return Format::widen(Format::VALUE_BYTES == 4 ? global<u32>(this->address + at) : this->two_bytes(at));
    }

    // The values from column `4 * number` on.
    DEVICE Floats four(u32 number) const {
        if constexpr (Format::QUANTIZED) {
            const Run whole = run(number / 8, number / 4 % 2);
            const Quad codes = whole.codes;
            return decode(number & 2 ? (number & 1 ? codes[3] : codes[2]) : (number & 1 ? codes[1] : codes[0]), whole);
        } else if constexpr (Format::VALUE_BYTES == 4) {
            const Quad words = this->quad(16 * number);
            return {Format::widen(words[0]), Format::widen(words[1]), Format::widen(words[2]), Format::widen(words[3])};
        } else {
            const Pair words = this->pair(8 * number);
            return widen(words[0], words[1]);
        }
    }

    // The values from column `16 * number` on.
    DEVICE Sixteen sixteen(u32 number) const {
        if constexpr (Format::QUANTIZED) {
            const Run whole = run(number / 2, number % 2);
            const Quad codes = whole.codes;
            return {{decode(codes[0], whole), decode(codes[1], whole), decode(codes[2], whole), decode(codes[3], whole)}};
        } else if constexpr (Format::VALUE_BYTES == 4) {
            return {{four(4 * number), four(4 * number + 1), four(4 * number + 2), four(4 * number + 3)}};
        } else {
            const Quad low = this->quad(32 * number), high = this->quad(32 * number + 16);
            return {{widen(low[0], low[1]), widen(low[2], low[3]), widen(high[0], high[1]), widen(high[2], high[3])}};
        }
    }

    // The same, with zeros from column `width` on if the row `IS_RAGGED`.
    template <bool IS_RAGGED>
    DEVICE Sixteen sixteen(u32 number, u32 width) const {
        Sixteen values = sixteen(number);
        UNROLLED for (u32 at = 0; at < 4; at++) {
            if (IS_RAGGED) values.quarters[at] = clipped(values.quarters[at], 16 * number + 4 * at, width);
        }
        return values;
    }

    // Writes element `column` of a row of `T`s.
    template <class T>
    DEVICE void store(u32 column, T element) const {
        global<T>(this->address + u32(sizeof(T)) * column) = element;
    }

    // Floats are read as words, and the compiler may reorder accesses of different types.
    DEVICE void store(u32 column, float value) const { store(column, __float_as_uint(value)); }

    static DEVICE Floats decode(u32 codes, const Run& run) {
        Floats values;
        UNROLLED for (u32 at = 0; at < 4; at++) values[at] = fmaf(float((signed char)(codes >> 8 * at)), run.scale, offset(run));
        return values;
    }

    static DEVICE Floats widen(u32 low, u32 high) {
        return {Format::widen(low), Format::widen(low >> 16), Format::widen(high), Format::widen(high >> 16)};
    }
};

// Which row: a position along dimensions 1, 2 and 3.
struct Index {
    u32 x, y, z;
};

// An argument of a kernel.
template <class Type, u32 ALIGNMENT>
struct Tensor {
    using Format = Type;

    u64 address;
    u64 grid;
    u32 strides[3];

    DEVICE Row<Format, ALIGNMENT> row(u32 x = 0, u32 y = 0, u32 z = 0) const {
        return {{address + (x * strides[0] + y * strides[1] + z * strides[2])}, grid};
    }

    DEVICE Row<Format, ALIGNMENT> row(Index index) const { return row(index.x, index.y, index.z); }
};
