//! What Q4_K and Q5_K share: a 16-byte header for eight groups of 32 codes, and the codes' low 4 bits.
//!
//! A value in group `g` is `(d * scale[g]) * code - dmin * min[g]`, with 6-bit scales and mins.
//!
//! | Header byte | Content, for `j` in `0..4` |
//! |---|---|
//! | 0..2 | `d`, an f16 |
//! | 2..4 | `dmin`, an f16 |
//! | `4 + j` | `scale[j]` in bits 0 to 5, and the top two bits of `scale[j + 4]` |
//! | `8 + j` | `min[j]` in bits 0 to 5, and the top two bits of `min[j + 4]` |
//! | `12 + j` | the low four bits of `scale[j + 4]`, then those of `min[j + 4]` |

use std::array;

use half::f16;

use super::fit::{Grid, Group, least, offset_grid, weights};
use super::{read_f16, reciprocal, round_to_f16, write_f16};

pub(super) const LEN: usize = 256;
const GROUP_LEN: usize = 32;
const GROUPS: usize = LEN / GROUP_LEN;
const MAX_SCALE: u8 = 63;

/// Applies the header at the start of `block` to `codes`.
pub(super) fn expand(block: &[u8], codes: &[u8; LEN], values: &mut [f32; LEN]) {
    let (d, dmin) = (read_f16(block, 0), read_f16(block, 2));
    let groups = values.chunks_exact_mut(GROUP_LEN).zip(codes.chunks_exact(GROUP_LEN));
    for (group, (values, codes)) in groups.enumerate() {
        let (scale, min) = read_group(block, group);
        let (step, offset) = (d * f32::from(scale), dmin * f32::from(min));
        for (value, &code) in values.iter_mut().zip(codes) {
            *value = step * f32::from(code) - offset;
        }
    }
}

/// Writes a header at the start of `block`, and returns the codes, up to `top`, that go with it.
pub(super) fn quantize(
    values: &[f32; LEN],
    importance: Option<&[f32; LEN]>,
    top: u8,
    block: &mut [u8],
) -> [u8; LEN] {
    let weights = weights(values, importance);
    let groups = Group::split::<GROUPS>(values, &weights);
    let ideal = groups.map(|group| offset_grid(group, top));
    let unit = |all: [f32; GROUPS]| round_to_f16(all.into_iter().fold(0.0, f32::max) / f32::from(MAX_SCALE));
    let (d, dmin) = (unit(ideal.map(|grid| grid.step)), unit(ideal.map(|grid| -grid.base)));
    write_f16(block, 0, d);
    write_f16(block, 2, dmin);
    block[4..16].fill(0);

    let stored =
        |(scale, min): (u8, u8)| Grid { step: d * f32::from(scale), base: -dmin * f32::from(min), top };
    let mut codes = [0; LEN];
    for (index, (group, codes)) in groups.into_iter().zip(codes.chunks_exact_mut(GROUP_LEN)).enumerate() {
        let (scales, mins) = (neighbours(ideal[index].step, d), neighbours(-ideal[index].base, dmin));
        let pairs = scales.into_iter().flat_map(|scale| mins.map(|min| (scale, min)));
        let pair = least(pairs, |&pair| stored(pair).error(group)).unwrap_or_default();
        write_group(block, index, pair);
        stored(pair).write_codes(group.values, codes);
    }
    // Least squares shrinks the values a little. Unlike noise, that adds up from layer to layer, so it is undone.
    let mut rounded = [0.0; LEN];
    expand(block, &codes, &mut rounded);
    let dot = |other: &[f32; LEN]| values.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
    let gain = dot(values) * reciprocal(dot(&rounded));
    if (0.98..1.02).contains(&gain) && d.max(dmin) * gain < f16::MAX.to_f32() {
        write_f16(block, 0, d * gain);
        write_f16(block, 2, dmin * gain);
    }
    codes
}

/// The three multiples of `unit` nearest to `value` that fit in 6 bits.
fn neighbours(value: f32, unit: f32) -> [u8; 3] {
    let nearest = (value * reciprocal(unit) + 0.5) as u8;
    [nearest, nearest.saturating_sub(1), nearest.saturating_add(1)].map(|n| n.min(MAX_SCALE))
}

fn read_group(header: &[u8], group: usize) -> (u8, u8) {
    let [scale, min, low] = [4, 8, 12].map(|start| header[start + group % 4]);
    if group < 4 {
        (scale & 63, min & 63)
    } else {
        ((scale >> 6 << 4) | (low & 15), (min >> 6 << 4) | (low >> 4))
    }
}

/// The group's bits must be zero beforehand.
fn write_group(header: &mut [u8], group: usize, (scale, min): (u8, u8)) {
    let j = group % 4;
    if group < 4 {
        header[4 + j] |= scale;
        header[8 + j] |= min;
    } else {
        header[4 + j] |= scale >> 4 << 6;
        header[8 + j] |= min >> 4 << 6;
        header[12 + j] |= (scale & 15) | (min << 4);
    }
}

/// Reads 128 bytes. Each run of 32 holds an even group in its low halves and the next in its high halves.
pub(super) fn unpack_4(packed: &[u8]) -> [u8; LEN] {
    array::from_fn(|i| (packed[i / 64 * 32 + i % 32] >> (i / 32 % 2 * 4)) & 15)
}

pub(super) fn pack_4(codes: &[u8; LEN], packed: &mut [u8]) {
    for (i, byte) in packed[..LEN / 2].iter_mut().enumerate() {
        let first = i / 32 * 64 + i % 32;
        *byte = (codes[first] & 15) | (codes[first + 32] << 4);
    }
}
