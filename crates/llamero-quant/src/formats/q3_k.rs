//! Q3_K: 256 values in 110 bytes, as 16 groups of 16. A value is `(d * (scale[group] - 32)) * (code - 4)`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..32 | bit 2 of code `i`: bit `i / 32` of byte `i % 32` |
//! | 32..96 | bits 0 and 1 of the codes, as in [`super::q2_k`] |
//! | 96..104 | bits 0 to 3 of scale `g`: in byte `g % 8`, shifted by `4 * (g / 8)` |
//! | 104..108 | bits 4 and 5 of scale `g`: in byte `g % 4`, shifted by `2 * (g / 4)` |
//! | 108..110 | `d`, an f16 |

use super::{Format, block_format, read_f16, two_bit_code};

const LEN: usize = 256;
const BYTES: usize = 110;
pub(crate) const FORMAT: Format = block_format!("q3_K", 11, read_only);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let d = read_f16(block, 108);
    for (group, values) in values.chunks_exact_mut(16).enumerate() {
        let low = (block[96 + group % 8] >> (group / 8 * 4)) & 15;
        let high = (block[104 + group % 4] >> (group / 4 * 2)) & 3;
        let step = d * (f32::from(low | (high << 4)) - 32.0);
        for (i, value) in (16 * group..).zip(values) {
            let code = two_bit_code(&block[32..], i) | (((block[i % 32] >> (i / 32)) & 1) << 2);
            *value = step * (f32::from(code) - 4.0);
        }
    }
}
