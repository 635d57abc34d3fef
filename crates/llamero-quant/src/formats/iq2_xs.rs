//! IQ2_XS: 256 values in 74 bytes, as 16 groups of two [octets](super::points).
//! A value is `d * (2 * scale + 1) / 8 * ±level`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..66 | a `u16` for each octet: its point in the low nine bits, then seven signs |
//! | 66..74 | four bits for each group: its scale |

use super::points::{LEN, even_signs, field, octets, odd, signed};
use super::{Format, block_format, read_f16, read_u16};
use crate::codebooks::IQ2_XS;

const BYTES: usize = 74;
pub(crate) const FORMAT: Format = block_format!("iq2_xs", 17, read_only);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let unit = read_f16(block, 0) / 8.0;
    for (octet, values) in octets(values) {
        let (step, code) = (unit * odd(field(&block[66..], 4, octet / 2)), read_u16(block, 2 + 2 * octet));
        *values = signed(step, IQ2_XS.point((code & 511).into()), even_signs((code >> 9).into()));
    }
}
