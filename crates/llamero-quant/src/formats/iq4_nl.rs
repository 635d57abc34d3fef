//! IQ4_NL: 32 values in 18 bytes. A value is `d * IQ4[code]`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..18 | byte `i` holds code `i` in its low half and code `i + 16` in its high half |

use super::fit::{Group, weights};
use super::legacy::LEN;
use super::nonlinear::{best_step, expand, write_codes};
use super::{Format, block_format, read_f16, round_to_f16, write_f16};

const BYTES: usize = 18;
pub(crate) const FORMAT: Format = block_format!("iq4_nl", 20, weighted);

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    *values = expand(read_f16(block, 0), &block[2..]);
}

fn encode(values: &[f32; LEN], importance: Option<&[f32; LEN]>, block: &mut [u8; BYTES]) {
    let d = round_to_f16(best_step(Group { values, weights: &weights(values, importance) }));
    write_f16(block, 0, d);
    write_codes(values, d, &mut block[2..]);
}
