//! The types of 32 evenly spaced codes.

use super::{Signed, bits, nibbles, splat_byte};
use crate::matmul::input::Narrow;
use crate::matmul::integer::{Format, ONES, word};
use crate::matmul::shape::{Nibbles, Single, WithMins};
use crate::simd::Simd;

pub struct Q4_0;

impl Format for Q4_0 {
    type Shape = Single<8>;
    const BYTES: usize = 18;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _: usize, step: usize) -> S::I {
        nibbles(s, block, 2, step)
    }
}

pub struct Q4_1;

impl Format for Q4_1 {
    type Shape = WithMins<Narrow, 8, 1>;
    const BYTES: usize = 20;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _: usize, step: usize) -> S::I {
        nibbles(s, block, 4, step)
    }
}

pub struct Q5_0;

impl Format for Q5_0 {
    type Shape = Single<16>;
    const BYTES: usize = 22;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _: usize, step: usize) -> S::I {
        s.or(nibbles(s, block, 6, step), bits(s, block, 2, step, 1, 4))
    }
}

/// A half holds the sum of four steps, and a word that of all eight.
pub struct Q5_1<const STEPS: usize>;

impl<const STEPS: usize> Format for Q5_1<STEPS> {
    type Shape = WithMins<Narrow, STEPS, 1>;
    const BYTES: usize = 24;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        s.or(nibbles(s, block, 8, STEPS * run + step), bits(s, block, 4, STEPS * run + step, 1, 4))
    }
}

pub struct Q8_0;

impl Format for Q8_0 {
    type Shape = Nibbles<Narrow, 8>;
    const BYTES: usize = 34;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        s.xor(bits(s, block, 2 + 4 * step, 4 * run, 4, 0), splat_byte(s, [0, 8][run]))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, _: &[u8], run: usize) -> S::I {
        s.splat_word(ONES << (4 * run))
    }
}

impl Signed for Q8_0 {
    #[inline(always)]
    fn bytes<S: Simd>(s: S, block: &[u8], _: usize, step: usize, centre: u8) -> S::I {
        s.xor(word(s, block, 2 + 4 * step), splat_byte(s, centre))
    }
}
