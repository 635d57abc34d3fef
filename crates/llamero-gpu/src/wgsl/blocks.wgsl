// The quantized types. For one `half` of one `group` of 32 values of a row, `$_codes` gives 16 signed bytes and `$_scale`
// the two numbers that turn each into its value: `code * scale.x + scale.y`. `llamero-quant` documents the blocks.

#if $_GRIDDED
#include grids
#else
#if $_iq4_nl || $_iq4_xs || $_mxfp4 || $_nvfp4
#include levels
#else
#include fields
#endif
#endif

fn $_block(row: u32, group: u32) -> u32 {
    return row + group / $_BLOCK_GROUPS * $_BLOCK_BYTES;
}

// The bits of each byte at `at`, from bit `shift` up, that `mask` has in every byte.
fn $_bits(at: u32, shift: u32, mask: u32) -> vec4u {
    return ($_quad(at) >> vec4u(shift)) & vec4u(mask * 0x01010101u);
}

fn $_byte(at: u32) -> u32 {
    return extractBits($_word(at), 8u * (at & 3u), 8u);
}

// The four bytes from an even address on.
fn $_long(at: u32) -> u32 {
    return $_short(at) | ($_short(at + 2u) << 16u);
}
