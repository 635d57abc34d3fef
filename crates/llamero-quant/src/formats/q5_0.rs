//! Q5_0: 32 values in 22 bytes. A value is `d * (code - 16)`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..6 | a `u32` whose bit `i` is bit 4 of code `i` |
//! | 6..22 | byte `i` holds bits 0 to 3 of code `i` in its low half and of code `i + 16` in its high half |

use super::legacy::{LEN, centred_codes, pack_5, unpack_5};
use super::{Format, block_format, read_f16, write_f16};

const BYTES: usize = 22;
pub(crate) const FORMAT: Format = block_format!("q5_0", 6, weighted);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let d = read_f16(block, 0);
    *values = unpack_5(&block[2..]).map(|code| d * (f32::from(code) - 16.0));
}

fn encode(values: &[f32; LEN], importance: Option<&[f32; LEN]>, block: &mut [u8; BYTES]) {
    let (d, codes) = centred_codes(values, importance, 16);
    write_f16(block, 0, d);
    pack_5(&codes, &mut block[2..]);
}
