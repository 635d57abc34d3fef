//! Q4_0: 32 values in 18 bytes. A value is `d * (code - 8)`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..18 | byte `i` holds code `i` in its low half and code `i + 16` in its high half |

use super::legacy::{LEN, centred_codes, pack_4, unpack_4};
use super::{Format, block_format, read_f16, write_f16};

const BYTES: usize = 18;
pub(crate) const FORMAT: Format = block_format!("q4_0", 2, weighted);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let d = read_f16(block, 0);
    *values = unpack_4(&block[2..]).map(|code| d * (f32::from(code) - 8.0));
}

fn encode(values: &[f32; LEN], importance: Option<&[f32; LEN]>, block: &mut [u8; BYTES]) {
    let (d, codes) = centred_codes(values, importance, 8);
    write_f16(block, 0, d);
    pack_4(&codes, &mut block[2..]);
}
