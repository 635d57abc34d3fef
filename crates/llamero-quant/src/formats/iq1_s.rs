//! IQ1_S: 256 values in 50 bytes, as eight groups of four [octets](super::points).
//! A value is `d * (2 * scale + 1) * (level ± 1/8)`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..34 | a byte for each octet: bits 0 to 7 of its point |
//! | 34..50 | a `u16` for each group: bits 8 to 10 of each point, lowest first; the 3-bit scale; a bit for minus |

use super::points::{LEN, octets, odd, shifted};
use super::{Format, block_format, read_f16, read_u16};

const BYTES: usize = 50;
pub(crate) const FORMAT: Format = block_format!("iq1_s", 19, read_only);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let d = read_f16(block, 0);
    for (octet, values) in octets(values) {
        let group = usize::from(read_u16(block, 34 + octet / 4 * 2));
        let point = usize::from(block[2 + octet]) | (((group >> (octet % 4 * 3)) & 7) << 8);
        *values = shifted(d * odd((group >> 12) & 7), point, group >> 15 == 1);
    }
}
