//! IQ3_S: 256 values in 110 bytes, as eight groups of four [octets](super::points).
//! A value is `d * (2 * scale + 1) * ±level`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..66 | a byte for every four values: bits 0 to 7 of their point |
//! | 66..74 | a bit for every four values: bit 8 of their point |
//! | 74..106 | a byte for each octet: its signs |
//! | 106..110 | four bits for each group: its scale |

use super::points::{LEN, field, octets, odd, pair, signed};
use super::{Format, block_format, read_f16};
use crate::codebooks::IQ3_S;

const BYTES: usize = 110;
pub(crate) const FORMAT: Format = block_format!("iq3_s", 21, read_only);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let d = read_f16(block, 0);
    let point = |i: usize| usize::from(block[2 + i]) | (field(&block[66..], 1, i) << 8);
    for (octet, values) in octets(values) {
        let points = pair(&IQ3_S, [2 * octet, 2 * octet + 1].map(point));
        *values = signed(d * odd(field(&block[106..], 4, octet / 4)), points, block[74 + octet]);
    }
}
