//! IQ3_XXS: 256 values in 98 bytes, as eight groups of four [octets](super::points).
//! A value is `d * (2 * scale + 1) / 4 * ±level`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..66 | a byte for every four values: their point |
//! | 66..98 | a `u32` for each group: seven signs for each octet, lowest first, then the 4-bit scale |

use super::points::{LEN, even_signs, octets, odd, pair, signed};
use super::{Format, block_format, read_f16, read_u32};
use crate::codebooks::IQ3_XXS;

const BYTES: usize = 98;
pub(crate) const FORMAT: Format = block_format!("iq3_xxs", 18, read_only);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let unit = read_f16(block, 0) / 4.0;
    for (octet, values) in octets(values) {
        let points = pair(&IQ3_XXS, [2 * octet, 2 * octet + 1].map(|i| block[2 + i].into()));
        let word = read_u32(block, 66 + octet / 4 * 4);
        *values = signed(unit * odd(word as usize >> 28), points, even_signs(word >> (octet % 4 * 7)));
    }
}
