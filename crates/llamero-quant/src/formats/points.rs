//! What the IQ1, IQ2 and IQ3 types share: 256 values as 32 octets, each looked up in a grid of points.
//!
//! An IQ2 octet is one point and an IQ3 octet is two. Both have a byte of signs, whose bit `i` negates value `i`.

use crate::codebooks::{Grid, IQ1};

pub(super) const LEN: usize = 256;

/// The octets of a block, with their numbers.
pub(super) fn octets(values: &mut [f32; LEN]) -> impl Iterator<Item = (usize, &mut [f32; 8])> {
    values.as_chunks_mut().0.iter_mut().enumerate()
}

/// Two points of four values, end to end.
pub(super) fn pair(grid: &Grid<4>, points: [usize; 2]) -> [i8; 8] {
    bytemuck::cast(points.map(|point| grid.point(point)))
}

pub(super) fn signed(step: f32, magnitudes: [i8; 8], signs: u8) -> [f32; 8] {
    std::array::from_fn(|i| {
        step * f32::from(if (signs >> i) & 1 == 0 { magnitudes[i] } else { -magnitudes[i] })
    })
}

/// Eight signs from the low seven bits. The eighth makes the number of negative values even.
pub(super) fn even_signs(bits: u32) -> u8 {
    let seven = (bits & 0x7f) as u8;
    seven | (u8::from(seven.count_ones() % 2 == 1) << 7)
}

/// An IQ1 point, moved up or down by an eighth.
pub(super) fn shifted(step: f32, point: usize, down: bool) -> [f32; 8] {
    IQ1.point(point).map(|level| step * (f32::from(level) + if down { -0.125 } else { 0.125 }))
}

/// `2 * scale + 1`, which is what a stored scale stands for in all these types.
pub(super) fn odd(scale: usize) -> f32 {
    (2 * scale + 1) as f32
}

/// Field number `index` of little-endian `bytes` that are cut into fields of 1, 2, 4 or 8 bits.
pub(super) fn field(bytes: &[u8], bits: usize, index: usize) -> usize {
    (usize::from(bytes[index * bits / 8]) >> (index * bits % 8)) & ((1 << bits) - 1)
}
