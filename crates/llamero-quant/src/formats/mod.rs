//! One module per storage format. Each documents its layout and converts a single block.

mod fit;
mod group_scales;
mod legacy;
pub(crate) mod plain;
pub(crate) mod q4_0;
pub(crate) mod q4_1;
pub(crate) mod q4_k;
pub(crate) mod q5_0;
pub(crate) mod q5_1;
pub(crate) mod q5_k;
pub(crate) mod q6_k;
pub(crate) mod q8_0;

use half::f16;

/// Everything known about one type. The codecs expect equal numbers of whole blocks on both sides.
pub(crate) struct Format {
    pub name: &'static str,
    pub ggml_id: u32,
    pub block_len: usize,
    pub block_bytes: usize,
    pub decode: fn(&[u8], &mut [f32]),
    pub encode: fn(&[f32], &mut [u8]),
}

/// The [`Format`] of a module that defines `LEN`, `BYTES`, `decode` and `encode` for one block.
macro_rules! block_format {
    ($name:literal, $ggml_id:literal) => {
        $crate::formats::Format {
            name: $name,
            ggml_id: $ggml_id,
            block_len: LEN,
            block_bytes: BYTES,
            decode: |src, dst| $crate::formats::each_block(src, dst, decode),
            encode: |src, dst| $crate::formats::each_block(src, dst, encode),
        }
    };
}
use block_format;

fn each_block<S, D, const N: usize, const M: usize>(
    src: &[S],
    dst: &mut [D],
    convert: impl Fn(&[S; N], &mut [D; M]),
) {
    for (src, dst) in src.as_chunks().0.iter().zip(dst.as_chunks_mut().0) {
        convert(src, dst);
    }
}

fn read_f16(block: &[u8], offset: usize) -> f32 {
    f16::from_le_bytes([block[offset], block[offset + 1]]).to_f32()
}

fn write_f16(block: &mut [u8], offset: usize, value: f32) {
    block[offset..offset + 2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
}

/// What [`read_f16`] gives back after [`write_f16`].
fn round_to_f16(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

/// `1 / scale`, or 0 for the scale of an all-zero block.
fn reciprocal(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

/// The first value of the largest magnitude, with its sign.
fn extreme(values: &[f32]) -> f32 {
    values.iter().copied().reduce(|best, x| if x.abs() > best.abs() { x } else { best }).unwrap_or(0.0)
}

/// The smallest and the largest value.
fn bounds(values: &[f32]) -> (f32, f32) {
    values.iter().fold((f32::INFINITY, f32::NEG_INFINITY), |(low, high), &x| (low.min(x), high.max(x)))
}
