//! Q6_K: 256 values in 210 bytes, as 16 groups of 16. A value is `(d * scale[group]) * (code - 32)`.
//!
//! | Bytes | Content, for code `128 * h + i` with `i` in `0..128` |
//! |---|---|
//! | 0..128 | bits 0 to 3: in byte `64 * h + i % 64`, shifted by `4 * (i / 64)` |
//! | 128..192 | bits 4 and 5: in byte `32 * h + i % 32`, shifted by `2 * (i / 32)` |
//! | 192..208 | the scales, each an `i8` |
//! | 208..210 | `d`, an f16 |

use super::fit::{Grid, Group, centred_step, least, weights};
use super::{Format, block_format, extreme, read_f16, reciprocal, round_to_f16, write_f16};

const LEN: usize = 256;
const BYTES: usize = 210;
pub(crate) const FORMAT: Format = block_format!("q6_K", 14, weighted);

const GROUP_LEN: usize = 16;
const ZERO: u8 = 32;
const HIGH_BITS: usize = 128;
const SCALES: usize = 192;
const D: usize = 208;

/// The byte and the shift of the low four bits of code `i`, then of its high two.
fn locate(i: usize) -> [(usize, usize); 2] {
    let (half, i) = (i / 128, i % 128);
    [(64 * half + i % 64, 4 * (i / 64)), (HIGH_BITS + 32 * half + i % 32, 2 * (i / 32))]
}

fn decode(block: &[u8; BYTES], values: &mut [f32; LEN]) {
    let d = read_f16(block, D);
    for (i, value) in values.iter_mut().enumerate() {
        let [low, high] = locate(i).map(|(byte, shift)| block[byte] >> shift);
        let code = (low & 15) | ((high & 3) << 4);
        let step = d * f32::from(block[SCALES + i / GROUP_LEN].cast_signed());
        *value = step * (f32::from(code) - f32::from(ZERO));
    }
}

fn encode(values: &[f32; LEN], importance: Option<&[f32; LEN]>, block: &mut [u8; BYTES]) {
    let weights = weights(values, importance);
    let groups = Group::split::<{ LEN / GROUP_LEN }>(values, &weights);
    let ideal = groups.map(|group| centred_step(group, ZERO));
    let d = round_to_f16(extreme(&ideal) / f32::from(i8::MIN));
    block.fill(0);
    write_f16(block, D, d);

    let stored = |scale: i8| Grid::centred(d * f32::from(scale), ZERO);
    let mut codes = [0; LEN];
    for (index, (group, codes)) in groups.into_iter().zip(codes.chunks_exact_mut(GROUP_LEN)).enumerate() {
        let nearest = (ideal[index] * reciprocal(d)).round() as i8;
        let scales = [nearest, nearest.saturating_sub(1), nearest.saturating_add(1)];
        let scale = least(scales, |&scale| stored(scale).error(group)).unwrap_or(0);
        block[SCALES + index] = scale.cast_unsigned();
        stored(scale).write_codes(group.values, codes);
    }
    for (i, code) in codes.into_iter().enumerate() {
        for ((byte, shift), bits) in locate(i).into_iter().zip([code & 15, code >> 4]) {
            block[byte] |= bits << shift;
        }
    }
}
