//! Where each quantized type keeps its codes and scales. `llamero-quant` documents the stored blocks.

mod grids;
mod grouped;
mod legacy;
mod nvfp4;
mod tables;
mod ternary;
mod whole;

pub(super) use grids::*;
pub(super) use grouped::*;
pub(super) use legacy::*;
pub(super) use nvfp4::*;
pub(super) use tables::*;
pub(super) use ternary::*;
pub(super) use whole::*;

use super::integer::word;
use crate::simd::Simd;

/// `byte` in all four places of each word.
#[inline(always)]
fn splat_byte<S: Simd>(s: S, byte: u8) -> S::I {
    s.splat_word(i32::from_le_bytes([byte; 4]))
}

/// Takes `count` bits from bit `from` of each word, and puts them at bit `to`.
#[inline(always)]
fn field<S: Simd>(s: S, words: S::I, from: usize, count: usize, to: usize) -> S::I {
    s.and(s.shift(words, to as i32 - from as i32), s.splat_word((((1u32 << count) - 1) << to) as i32))
}

/// Takes `count` bits from bit `from` of each byte of the word at `offset`, and puts them at bit `to`.
#[inline(always)]
fn bits<S: Simd>(s: S, block: &[u8], offset: usize, from: usize, count: usize, to: usize) -> S::I {
    let mask = (((1u32 << count) - 1) << to) as u8;
    s.and(s.shift(word(s, block, offset), to as i32 - from as i32), splat_byte(s, mask))
}

/// Word `index` of 32 codes whose 16 bytes at `offset` hold the first half in their low nibbles.
#[inline(always)]
fn nibbles<S: Simd>(s: S, block: &[u8], offset: usize, index: usize) -> S::I {
    bits(s, block, offset + index % 4 * 4, index / 4 * 4, 4, 0)
}

/// Word `index` of the 256 two-bit codes at `offset`, moved to bit `to`.
#[inline(always)]
fn two_bits<S: Simd>(s: S, block: &[u8], offset: usize, index: usize, to: usize) -> S::I {
    bits(s, block, offset + index / 32 * 32 + index % 8 * 4, index / 8 % 4 * 2, 2, to)
}

/// The f16 at `offset`, times `factor`.
#[inline(always)]
fn scaled_f16<S: Simd>(s: S, block: &[u8], offset: usize, factor: f32) -> S::F {
    s.mul(s.load_f16(&block[offset * S::LANES..]), s.splat(factor))
}

/// Four times `scale - 32` in both halves, from a 6-bit scale at the top of a byte, where its sign can be extended.
#[inline(always)]
fn centred_scale<S: Simd>(s: S, scales: S::I, byte: usize) -> S::I {
    s.spread_bytes(s.xor(scales, splat_byte(s, 0x80)), byte, byte)
}
