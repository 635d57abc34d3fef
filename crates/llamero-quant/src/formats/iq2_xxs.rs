//! IQ2_XXS: 256 values in 66 bytes, as eight groups of four [octets](super::points).
//! A value is `d * (2 * scale + 1) / 8 * ±level`.
//!
//! | Bytes | Content, for group `g` |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | `2 + 8 * g` | four bytes: the point of each octet |
//! | `6 + 8 * g` | a `u32`: seven signs for each octet, lowest first, then the 4-bit scale |

use super::points::{LEN, even_signs, octets, odd, signed};
use super::{Format, block_format, read_f16, read_u32};
use crate::codebooks::IQ2_XXS;

const BYTES: usize = 66;
pub(crate) const FORMAT: Format = block_format!("iq2_xxs", 16, read_only);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let unit = read_f16(block, 0) / 8.0;
    for (octet, values) in octets(values) {
        let (group, within) = (&block[2 + octet / 4 * 8..], octet % 4);
        let (point, word) = (IQ2_XXS.point(group[within].into()), read_u32(group, 4));
        *values = signed(unit * odd(word as usize >> 28), point, even_signs(word >> (7 * within)));
    }
}
