//! Q8_0: 32 values in 34 bytes. A value is `d * code`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..34 | the codes, each an `i8` |

use super::{Format, block_format, extreme, read_f16, reciprocal, write_f16};

const LEN: usize = 32;
const BYTES: usize = 34;
pub(crate) const FORMAT: Format = block_format!("q8_0", 8);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let d = read_f16(block, 0);
    for (value, code) in values.iter_mut().zip(&block[2..]) {
        *value = d * f32::from(code.cast_signed());
    }
}

fn encode(values: &[f32; LEN], block: &mut [u8; BYTES]) {
    let d = extreme(values).abs() / 127.0;
    let inverse = reciprocal(d);
    write_f16(block, 0, d);
    for (code, value) in block[2..].iter_mut().zip(values) {
        // Halves round away from zero. `round` would be a library call on baseline x86-64.
        let scaled = value * inverse;
        *code = ((scaled + 0.5_f32.next_down().copysign(scaled)) as i8).cast_unsigned();
    }
}
