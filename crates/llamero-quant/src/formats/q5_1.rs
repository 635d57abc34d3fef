//! Q5_1: 32 values in 24 bytes. A value is `d * code + m`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..4 | `m`, an f16 |
//! | 4..8 | a `u32` whose bit `i` is bit 4 of code `i` |
//! | 8..24 | byte `i` holds bits 0 to 3 of code `i` in its low half and of code `i + 16` in its high half |

use super::legacy::{LEN, offset_codes, pack_5, unpack_5};
use super::{Format, block_format, read_f16, write_f16};

const BYTES: usize = 24;
pub(crate) const FORMAT: Format = block_format!("q5_1", 7, weighted);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let (d, m) = (read_f16(block, 0), read_f16(block, 2));
    *values = unpack_5(&block[4..]).map(|code| d * f32::from(code) + m);
}

fn encode(values: &[f32; LEN], importance: Option<&[f32; LEN]>, block: &mut [u8; BYTES]) {
    let (d, m, codes) = offset_codes(values, importance, 31);
    write_f16(block, 0, d);
    write_f16(block, 2, m);
    pack_5(&codes, &mut block[4..]);
}
