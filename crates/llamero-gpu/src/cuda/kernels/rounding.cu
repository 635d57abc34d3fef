// Rounding activations to bytes, in groups of 32 that share a scale.

struct Rounded {
    // This lane's four.
    u32 codes;
    // Its last two bits are zero, so that three times it is exact.
    float scale;
    // The sum of the codes in this lane's half of the group, and in the other.
    int own_sum, other_sum;
};

// Eight neighbouring lanes hold a group. The whole warp must call this.
DEVICE Rounded round_group(Floats values) {
    u32 bits = 0;
    UNROLLED for (u32 at = 0; at < 4; at++) bits = max(bits, magnitude_bits(values[at]));
    UNROLLED for (u32 step = 1; step < 8; step *= 2) bits = max(bits, __shfl_xor_sync(ALL_LANES, bits, step));
    const float largest = __uint_as_float(bits), inverse = largest > 1e-36f ? 127.0f / largest : 0.0f;

    u32 codes = 0;
    int sum = 0;
    UNROLLED for (u32 at = 0; at < 4; at++) {
        const int code = __float2int_rn(values[at] * inverse);
        codes |= u32(code & 0xff) << 8 * at;
        sum += code;
    }
    UNROLLED for (u32 step = 1; step < 4; step *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
    return {codes, __uint_as_float(__float_as_uint(largest / 127.0f) & ~3u), sum, __shfl_xor_sync(ALL_LANES, sum, 4)};
}
