//! One module per storage format. Each documents its layout and converts a single block.

mod fit;
mod group_scales;
pub(crate) mod iq1_m;
pub(crate) mod iq1_s;
pub(crate) mod iq2_s;
pub(crate) mod iq2_xs;
pub(crate) mod iq2_xxs;
pub(crate) mod iq3_s;
pub(crate) mod iq3_xxs;
pub(crate) mod iq4_nl;
pub(crate) mod iq4_xs;
mod legacy;
pub(crate) mod mxfp4;
mod nonlinear;
pub(crate) mod nvfp4;
pub(crate) mod plain;
mod points;
pub(crate) mod q2_k;
pub(crate) mod q3_k;
pub(crate) mod q4_0;
pub(crate) mod q4_1;
pub(crate) mod q4_k;
pub(crate) mod q5_0;
pub(crate) mod q5_1;
pub(crate) mod q5_k;
pub(crate) mod q6_k;
pub(crate) mod q8_0;
pub(crate) mod tq1_0;
pub(crate) mod tq2_0;

use half::f16;

/// Everything known about one type. The codecs expect equal numbers of whole blocks on both sides.
pub(crate) struct Format {
    pub name: &'static str,
    pub ggml_id: u32,
    pub block_len: usize,
    pub block_bytes: usize,
    pub decode: fn(&[u8], &mut [f32]),
    pub encode: Option<Encode>,
}

/// It takes values, and perhaps the importance of each.
type Encode = fn(&[f32], Option<&[f32]>, &mut [u8]);

/// The [`Format`] of a module that defines `LEN`, `BYTES`, `decode` and, unless it is `read_only`, `encode` for one
/// block. If it is `weighted`, `encode` takes the importance of the values too.
macro_rules! block_format {
    ($name:literal, $ggml_id:literal) => {
        $crate::formats::Format {
            encode: Some(|src, _, dst| $crate::formats::each_block(src, dst, encode)),
            ..block_format!($name, $ggml_id, read_only)
        }
    };
    ($name:literal, $ggml_id:literal, weighted) => {
        $crate::formats::Format {
            encode: Some(|src, importance, dst| {
                let mut importance = importance.unwrap_or_default().as_chunks().0.iter();
                $crate::formats::each_block(src, dst, |values, block| {
                    encode(values, importance.next(), block)
                });
            }),
            ..block_format!($name, $ggml_id, read_only)
        }
    };
    ($name:literal, $ggml_id:literal, read_only) => {
        $crate::formats::Format {
            name: $name,
            ggml_id: $ggml_id,
            block_len: LEN,
            block_bytes: BYTES,
            decode: |src, dst| $crate::formats::each_block(src, dst, decode),
            encode: None,
        }
    };
}
use block_format;

fn each_block<S, D, const N: usize, const M: usize>(
    src: &[S],
    dst: &mut [D],
    mut convert: impl FnMut(&[S; N], &mut [D; M]),
) {
    for (src, dst) in src.as_chunks().0.iter().zip(dst.as_chunks_mut().0) {
        convert(src, dst);
    }
}

fn read_u16(block: &[u8], offset: usize) -> u16 {
    u16::from_le_bytes([block[offset], block[offset + 1]])
}

fn read_u32(block: &[u8], offset: usize) -> u32 {
    u32::from(read_u16(block, offset)) | (u32::from(read_u16(block, offset + 2)) << 16)
}

fn read_f16(block: &[u8], offset: usize) -> f32 {
    f16::from_bits(read_u16(block, offset)).to_f32()
}

/// Code `i` of the 256 that Q2_K, Q3_K and TQ2_0 pack into 64 bytes.
fn two_bit_code(packed: &[u8], i: usize) -> u8 {
    (packed[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2)) & 3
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
