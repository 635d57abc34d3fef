//! Q4_1: 32 values in 20 bytes. A value is `d * code + m`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..4 | `m`, an f16 |
//! | 4..20 | byte `i` holds code `i` in its low half and code `i + 16` in its high half |

use super::legacy::{LEN, offset_codes, pack_4, unpack_4};
use super::{Format, block_format, read_f16, write_f16};

const BYTES: usize = 20;
pub(crate) const FORMAT: Format = block_format!("q4_1", 3, weighted);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let (d, m) = (read_f16(block, 0), read_f16(block, 2));
    *values = unpack_4(&block[4..]).map(|code| d * f32::from(code) + m);
}

fn encode(values: &[f32; LEN], importance: Option<&[f32; LEN]>, block: &mut [u8; BYTES]) {
    let (d, m, codes) = offset_codes(values, importance, 15);
    write_f16(block, 0, d);
    write_f16(block, 2, m);
    pack_4(&codes, &mut block[4..]);
}
