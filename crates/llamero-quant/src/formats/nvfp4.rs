//! NVFP4: 64 values in 36 bytes, as four groups of 16. A value is `(scale[group] / 2) * FP4[code]`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..4 | the scales: floats with 3 bits of fraction, 4 of exponent biased by 7, and a top bit that is ignored |
//! | 4..36 | byte `8 * g + i` holds code `i` of group `g` in its low half and code `i + 8` in its high half |

use half::f16;

use super::{Format, block_format};
use crate::codebooks::FP4;

const LEN: usize = 64;
const BYTES: usize = 36;
pub(crate) const FORMAT: Format = block_format!("nvfp4", 40, read_only);

/// The scale that stands for NaN, which ggml reads as zero.
const NAN: u8 = 0x7f;

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    for ((values, codes), &scale) in values.chunks_exact_mut(16).zip(block[4..].chunks_exact(8)).zip(block) {
        // In the places of an f16's fields, the scale reads 256 times too small, subnormal or not.
        let step =
            if scale == NAN { 0.0 } else { f16::from_bits(u16::from(scale & 0x7f) << 7).to_f32() * 128.0 };
        for (i, value) in values.iter_mut().enumerate() {
            *value = step * f32::from(FP4[usize::from((codes[i % 8] >> (i / 8 * 4)) & 15)]);
        }
    }
}
