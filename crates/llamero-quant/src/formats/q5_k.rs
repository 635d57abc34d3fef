//! Q5_K: 256 values in 176 bytes, as eight groups of 32.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..16 | the scales and mins, as in [`super::group_scales`] |
//! | 16..48 | bit `g` of byte `i` is bit 4 of code `i` in group `g` |
//! | 48..176 | bits 0 to 3 of the codes, laid out as in [`super::q4_k`] |

use super::group_scales::{LEN, expand, pack_4, quantize, unpack_4};
use super::{Format, block_format};

const BYTES: usize = 176;
pub(crate) const FORMAT: Format = block_format!("q5_K", 13, weighted);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let mut codes = unpack_4(&block[48..]);
    for (i, code) in codes.iter_mut().enumerate() {
        *code |= ((block[16 + i % 32] >> (i / 32)) & 1) << 4;
    }
    expand(block, &codes, values);
}

fn encode(values: &[f32; LEN], importance: Option<&[f32; LEN]>, block: &mut [u8; BYTES]) {
    let codes = quantize(values, importance, 31, block);
    block[16..48].fill(0);
    for (i, code) in codes.iter().enumerate() {
        block[16 + i % 32] |= code >> 4 << (i / 32);
    }
    pack_4(&codes, &mut block[48..]);
}
