//! Q2_K: 256 values in 84 bytes, as 16 groups of 16. A value is `(d * scale[group]) * code - dmin * min[group]`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..16 | for each group, its scale in the low half and its min in the high half |
//! | 16..80 | 2-bit codes: code `128 * h + i` is in byte `32 * h + i % 32`, shifted by `2 * (i / 32)` |
//! | 80..82 | `d`, an f16 |
//! | 82..84 | `dmin`, an f16 |

use super::{Format, block_format, read_f16, two_bit_code};

const LEN: usize = 256;
const BYTES: usize = 84;
pub(crate) const FORMAT: Format = block_format!("q2_K", 10, read_only);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let (d, dmin) = (read_f16(block, 80), read_f16(block, 82));
    for (group, values) in values.chunks_exact_mut(16).enumerate() {
        let (step, offset) = (d * f32::from(block[group] & 15), dmin * f32::from(block[group] >> 4));
        for (i, value) in (16 * group..).zip(values) {
            *value = step * f32::from(two_bit_code(&block[16..], i)) - offset;
        }
    }
}
