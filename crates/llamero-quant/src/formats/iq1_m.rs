//! IQ1_M: 256 values in 56 bytes, as 16 groups of two [octets](super::points).
//! A value is `d * (2 * scale + 1) * (level ± 1/8)`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..32 | a byte for each octet: bits 0 to 7 of its point |
//! | 32..48 | four bits for each octet: bits 8 to 10 of its point, then a bit for minus |
//! | 48..56 | a `u16` for every four groups: their 3-bit scales, lowest first, then the next four bits of the f16 `d` |

use half::f16;

use super::points::{LEN, field, octets, odd, shifted};
use super::{Format, block_format, read_u16};

const BYTES: usize = 56;
pub(crate) const FORMAT: Format = block_format!("iq1_m", 29, read_only);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let scales = [48, 50, 52, 54].map(|offset| read_u16(block, offset));
    let d = f16::from_bits(scales.iter().rev().fold(0, |d, four| (d << 4) | (four >> 12))).to_f32();
    for (octet, values) in octets(values) {
        let (scale, high) = ((scales[octet / 8] >> (octet / 2 % 4 * 3)) & 7, field(&block[32..], 4, octet));
        *values = shifted(d * odd(scale.into()), usize::from(block[octet]) | ((high & 7) << 8), high >= 8);
    }
}
