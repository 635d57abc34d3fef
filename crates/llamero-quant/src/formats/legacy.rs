//! What Q4_0, Q4_1, Q5_0 and Q5_1 share: how 32 codes are chosen, and how they are packed.
//!
//! Without importance, the rounding is fixed by the ecosystem: the same weights give the same bytes in every tool.

use std::array;

use super::fit::{Grid, Group, centred_step, offset_grid, weights};
use super::{bounds, extreme, reciprocal, round_to_f16};

pub(super) const LEN: usize = 32;

/// A scale and codes below `2 * zero` such that a value is about `scale * (code - zero)`.
pub(super) fn centred_codes(
    values: &[f32; LEN],
    importance: Option<&[f32; LEN]>,
    zero: u8,
) -> (f32, [u8; LEN]) {
    if importance.is_some() {
        let step = round_to_f16(centred_step(Group { values, weights: &weights(values, importance) }, zero));
        return (step, codes(Grid::centred(step, zero), values));
    }
    // The value of the largest magnitude takes code 0, the end of the range that reaches furthest.
    let scale = extreme(values) / -f32::from(zero);
    let (inverse, shift) = (reciprocal(scale), f32::from(zero) + 0.5);
    (scale, values.map(|x| ((x * inverse + shift) as u8).min(2 * zero - 1)))
}

/// A scale, an offset and codes up to `top` such that a value is about `scale * code + offset`.
pub(super) fn offset_codes(
    values: &[f32; LEN],
    importance: Option<&[f32; LEN]>,
    top: u8,
) -> (f32, f32, [u8; LEN]) {
    if importance.is_some() {
        let ideal = offset_grid(Group { values, weights: &weights(values, importance) }, top);
        let grid = Grid { step: round_to_f16(ideal.step), base: round_to_f16(ideal.base), top };
        return (grid.step, grid.base, codes(grid, values));
    }
    let (low, high) = bounds(values);
    let scale = (high - low) / f32::from(top);
    let inverse = reciprocal(scale);
    (scale, low, values.map(|x| (((x - low) * inverse + 0.5) as u8).min(top)))
}

fn codes(grid: Grid, values: &[f32; LEN]) -> [u8; LEN] {
    let mut codes = [0; LEN];
    grid.write_codes(values, &mut codes);
    codes
}

/// Reads 16 bytes. Byte `i` holds code `i` in its low half and code `i + 16` in its high half.
pub(super) fn unpack_4(packed: &[u8]) -> [u8; LEN] {
    array::from_fn(|i| (packed[i % 16] >> (i / 16 * 4)) & 15)
}

pub(super) fn pack_4(codes: &[u8; LEN], packed: &mut [u8]) {
    for (i, byte) in packed[..16].iter_mut().enumerate() {
        *byte = (codes[i] & 15) | ((codes[i + 16] & 15) << 4);
    }
}

/// Reads 20 bytes: a `u32` whose bit `i` is the top bit of code `i`, then the rest as in [`unpack_4`].
pub(super) fn unpack_5(packed: &[u8]) -> [u8; LEN] {
    let low = unpack_4(&packed[4..]);
    array::from_fn(|i| low[i] | (((packed[i / 8] >> (i % 8)) & 1) << 4))
}

pub(super) fn pack_5(codes: &[u8; LEN], packed: &mut [u8]) {
    let top_bits = codes.iter().rev().fold(0, |bits, code| (bits << 1) | u32::from(code >> 4));
    packed[..4].copy_from_slice(&top_bits.to_le_bytes());
    pack_4(codes, &mut packed[4..]);
}
