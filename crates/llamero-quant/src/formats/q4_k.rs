//! Q4_K: 256 values in 144 bytes, as eight groups of 32.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..16 | the scales and mins, as in [`super::group_scales`] |
//! | 16..144 | byte `32 * p + i` holds code `i` of group `2 * p` (low half) and of group `2 * p + 1` |

use super::group_scales::{LEN, expand, pack_4, quantize, unpack_4};
use super::{Format, block_format};

const BYTES: usize = 144;
pub(crate) const FORMAT: Format = block_format!("q4_K", 12, weighted);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    expand(block, &unpack_4(&block[16..]), values);
}

fn encode(values: &[f32; LEN], importance: Option<&[f32; LEN]>, block: &mut [u8; BYTES]) {
    let codes = quantize(values, importance, 15, block);
    pack_4(&codes, &mut block[16..]);
}
