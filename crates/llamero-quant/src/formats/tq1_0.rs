//! TQ1_0: 256 ternary values in 54 bytes. A value is `d * (code - 1)`.
//!
//! A byte is a fraction of 256, and its digits in base 3 are codes. Each stretch of bytes gives the first digit of all
//! its bytes, then the second, and so on.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..32 | codes 0..160, five to a byte |
//! | 32..48 | codes 160..240, five to a byte |
//! | 48..52 | codes 240..256, four to a byte |
//! | 52..54 | `d`, an f16 |

use super::{Format, block_format, read_f16};

const LEN: usize = 256;
const BYTES: usize = 54;
pub(crate) const FORMAT: Format = block_format!("tq1_0", 34, read_only);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let d = read_f16(block, 52);
    for (bytes, codes) in [(0..32, 0..160), (32..48, 160..240), (48..52, 240..256)] {
        for (values, power) in values[codes].chunks_exact_mut(bytes.len()).zip([1, 3, 9, 27, 81]) {
            for (value, byte) in values.iter_mut().zip(&block[bytes.clone()]) {
                let code = (u16::from(byte.wrapping_mul(power)) * 3) >> 8;
                *value = d * (f32::from(code) - 1.0);
            }
        }
    }
}
