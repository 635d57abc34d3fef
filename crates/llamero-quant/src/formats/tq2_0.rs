//! TQ2_0: 256 ternary values in 66 bytes. A value is `d * (code - 1)`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..64 | 2-bit codes, as in [`super::q2_k`] |
//! | 64..66 | `d`, an f16 |

use super::{Format, block_format, read_f16, two_bit_code};

const LEN: usize = 256;
const BYTES: usize = 66;
pub(crate) const FORMAT: Format = block_format!("tq2_0", 35, read_only);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let d = read_f16(block, 64);
    for (i, value) in values.iter_mut().enumerate() {
        *value = d * (f32::from(two_bit_code(block, i)) - 1.0);
    }
}
