//! MXFP4: 32 values in 17 bytes. A value is `2^(e - 128) * FP4[code]`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0 | `e`. As in ggml, 255 is an exponent like any other, and not NaN |
//! | 1..17 | byte `i` holds code `i` in its low half and code `i + 16` in its high half |

use super::legacy::{LEN, unpack_4};
use super::{Format, block_format};
use crate::codebooks::FP4;

const BYTES: usize = 17;
pub(crate) const FORMAT: Format = block_format!("mxfp4", 39, read_only);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    // An `f64` has room for the two exponents that are subnormal in an `f32`.
    let step = f64::from_bits((u64::from(block[0]) + 1023 - 128) << 52) as f32;
    *values = unpack_4(&block[1..]).map(|code| step * f32::from(FP4[usize::from(code)]));
}
