// What any kernel may use.

#define UNROLLED _Pragma("unroll")

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xffffffff;
// A one in each byte.
constexpr u32 ONES = 0x01010101;

// As wide as one load.
template <class T, u32 N>
struct alignas(N * sizeof(T)) Vector {
    T parts[N];

    DEVICE T& operator[](u32 index) { return parts[index]; }
    DEVICE T operator[](u32 index) const { return parts[index]; }
};

using Pair = Vector<u32, 2>;
using Quad = Vector<u32, 4>;
using Floats = Vector<float, 4>;

#define QUAD_OPERATOR(op) \
    DEVICE Quad operator op(Quad a, Quad b) { return {a[0] op b[0], a[1] op b[1], a[2] op b[2], a[3] op b[3]}; } \
    DEVICE Quad operator op(Quad a, u32 b) { return a op Quad{b, b, b, b}; }
QUAD_OPERATOR(&)
QUAD_OPERATOR(|)
QUAD_OPERATOR(^)
QUAD_OPERATOR(+)
QUAD_OPERATOR(-)
QUAD_OPERATOR(*)
QUAD_OPERATOR(<<)
QUAD_OPERATOR(>>)

DEVICE Floats operator*(Floats a, Floats b) {
    return {a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]};
}

DEVICE Floats operator*(Floats a, float b) {
    return a * Floats{b, b, b, b};
}

// `sums + values * weight`
DEVICE Floats add_scaled(Floats sums, Floats values, float weight) {
    UNROLLED for (u32 at = 0; at < 4; at++) sums[at] = fmaf(values[at], weight, sums[at]);
    return sums;
}

// `sum + a · b`
DEVICE float add_dot(float sum, Floats a, Floats b) {
    UNROLLED for (u32 at = 0; at < 4; at++) sum = fmaf(a[at], b[at], sum);
    return sum;
}

// Zeroes those of the values from column `first` on that lie beyond `width`. They could be NaN.
DEVICE Floats clipped(Floats values, u32 first, u32 width) {
    // Written as `first + at < 1`, this would become a computed index, and move the values to local memory.
    const u32 count = width - min(first, width);
    UNROLLED for (u32 at = 0; at < 4; at++) values[at] = at < count ? values[at] : 0.0f;
    return values;
}

// The `count` bits from bit `first` up.
DEVICE u32 field(u32 bits, u32 first, u32 count) {
    return bits >> first & ((1u << count) - 1);
}

DEVICE constexpr u32 ceil_div(u32 a, u32 b) {
    return (a + b - 1) / b;
}

// Magnitudes compare as these integers, among which a NaN is the largest.
DEVICE u32 magnitude_bits(float value) {
    return __float_as_uint(value) & 0x7fffffff;
}

DEVICE float warp_sum(float own) {
    UNROLLED for (u32 step = WARP / 2; step > 0; step /= 2) own += __shfl_xor_sync(ALL_LANES, own, step);
    return own;
}

DEVICE float warp_max(float own) {
    UNROLLED for (u32 step = WARP / 2; step > 0; step /= 2) own = fmaxf(own, __shfl_xor_sync(ALL_LANES, own, step));
    return own;
}

// Tells the host that an index was out of range. The kernel then skips that access.
struct Fault {
    u64 address;

    DEVICE void report() const { global<u32>(address) = 1; }
};
