//! IQ2_S: 256 values in 82 bytes, as 16 groups of two [octets](super::points).
//! A value is `d * (2 * scale + 1) / 8 * ±level`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..34 | a byte for each octet: bits 0 to 7 of its point |
//! | 34..66 | a byte for each octet: its signs |
//! | 66..74 | two bits for each octet: bits 8 and 9 of its point |
//! | 74..82 | four bits for each group: its scale |

use super::points::{LEN, field, octets, odd, signed};
use super::{Format, block_format, read_f16};
use crate::codebooks::IQ2_S;

const BYTES: usize = 82;
pub(crate) const FORMAT: Format = block_format!("iq2_s", 22, read_only);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let unit = read_f16(block, 0) / 8.0;
    for (octet, values) in octets(values) {
        let point = usize::from(block[2 + octet]) | (field(&block[66..], 2, octet) << 8);
        *values =
            signed(unit * odd(field(&block[74..], 4, octet / 2)), IQ2_S.point(point), block[34 + octet]);
    }
}
