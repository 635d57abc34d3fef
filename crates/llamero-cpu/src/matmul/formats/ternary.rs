//! The types whose weights are -1, 0 and 1.

use super::{splat_byte, two_bits};
use crate::matmul::integer::{Format, ONES, word};
use crate::matmul::shape::Long;
use crate::simd::Simd;

/// Moves codes whose centre is 1 to the centre of [`Long`].
#[inline(always)]
fn recentre<S: Simd>(s: S, codes: S::I) -> S::I {
    s.add_words(codes, splat_byte(s, 31))
}

pub struct TQ1_0;

impl Format for TQ1_0 {
    type Shape = Long;
    const BYTES: usize = 54;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        let (offset, digit) = match 8 * run + step {
            ..40 => (4 * step, run),
            index @ 40..60 => (32 + index % 4 * 4, index / 4 - 10),
            index => (48, index - 60),
        };
        // Each byte takes its turn at the bottom of a half. Multiplying pushes the earlier digits out of it, and
        // tripling what is left carries the wanted one into the byte above.
        let (words, power) = (word(s, block, offset), s.splat_word(ONES * [1, 3, 9, 27, 81][digit]));
        let (low, high) = (s.splat_word(0xff * ONES), s.splat_word(0x300 * ONES));
        let mut digits = [words, s.shift(words, -8)];
        for half in &mut digits {
            *half = s.and(s.mul_halves(s.and(s.mul_halves(*half, power), low), s.splat_word(3 * ONES)), high);
        }
        recentre(s, s.or(s.shift(digits[0], -8), digits[1]))
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        s.load_f16(&block[52 * S::LANES..])
    }
}

pub struct TQ2_0;

impl Format for TQ2_0 {
    type Shape = Long;
    const BYTES: usize = 66;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        recentre(s, two_bits(s, block, 0, 8 * run + step, 0))
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        s.load_f16(&block[64 * S::LANES..])
    }
}
