//! IQ4_XS: 256 values in 136 bytes, as eight groups of 32. A value is `(d * (scale[group] - 32)) * IQ4[code]`.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..4 | two bits for each group, lowest first: bits 4 and 5 of its scale |
//! | 4..8 | four bits for each group, lowest first: bits 0 to 3 of its scale |
//! | 8..136 | 16 bytes for each group: its codes, as in [`super::iq4_nl`] |

use super::fit::{Group, least, weights};
use super::nonlinear::{best_step, error, expand, write_codes};
use super::{Format, block_format, extreme, read_f16, reciprocal, round_to_f16, write_f16};

const LEN: usize = 256;
const BYTES: usize = 136;
pub(crate) const FORMAT: Format = block_format!("iq4_xs", 23, weighted);

const GROUP_LEN: usize = 32;
const ZERO: f32 = 32.0;

/// The byte and the shift of the low four bits of a group's scale, then of its high two.
fn locate(group: usize) -> [(usize, usize); 2] {
    [(4 + group / 2, group % 2 * 4), (2 + group / 4, group % 4 * 2)]
}

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let d = read_f16(block, 0);
    for (group, values) in values.as_chunks_mut().0.iter_mut().enumerate() {
        let [low, high] = locate(group).map(|(byte, shift)| block[byte] >> shift);
        *values = expand(d * (f32::from((low & 15) | ((high & 3) << 4)) - ZERO), &block[8 + 16 * group..]);
    }
}

fn encode(values: &[f32; LEN], importance: Option<&[f32; LEN]>, block: &mut [u8; BYTES]) {
    let weights = weights(values, importance);
    let groups = Group::split::<{ LEN / GROUP_LEN }>(values, &weights);
    let ideal = groups.map(best_step);
    let d = round_to_f16(extreme(&ideal) / -ZERO);
    block.fill(0);
    write_f16(block, 0, d);

    let step = |scale: u8| d * (f32::from(scale) - ZERO);
    for (index, group) in groups.into_iter().enumerate() {
        let below = (ideal[index] * reciprocal(d) + ZERO).clamp(0.0, 62.0) as u8;
        let scale = least([below, below + 1], |&scale| error(group, step(scale))).unwrap_or(below);
        for ((byte, shift), bits) in locate(index).into_iter().zip([scale & 15, scale >> 4]) {
            block[byte] |= bits << shift;
        }
        write_codes(group.values, step(scale), &mut block[8 + 16 * index..]);
    }
}
