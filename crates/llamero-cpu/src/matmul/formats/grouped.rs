//! The K types: 256 evenly spaced codes in groups that each have a scale.

use super::{bits, centred_scale, scaled_f16, two_bits};
use crate::matmul::input::Wide;
use crate::matmul::integer::{Format, word};
use crate::matmul::shape::{Short, ShortWithMins, WithMins};
use crate::simd::Simd;

pub struct Q2K;

impl Format for Q2K {
    type Shape = ShortWithMins;
    const BYTES: usize = 84;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        two_bits(s, block, 16, 4 * run + step, 0)
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        s.spread_bytes(bits(s, block, run / 4 * 4, 0, 4, 0), run % 4, run % 4)
    }

    #[inline(always)]
    fn mins<S: Simd>(s: S, block: &[u8], pair: usize) -> S::I {
        s.spread_bytes(bits(s, block, pair / 2 * 4, 4, 4, 0), pair % 2 * 2, pair % 2 * 2 + 1)
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        s.load_f16(&block[80 * S::LANES..])
    }

    #[inline(always)]
    fn min_unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        scaled_f16(s, block, 82, -1.0)
    }
}

/// Its codes are taken eight times over, which gives them Q6_K's centre.
pub struct Q3K;

impl Format for Q3K {
    type Shape = Short;
    const BYTES: usize = 110;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        let index = 4 * run + step;
        s.or(two_bits(s, block, 32, index, 3), bits(s, block, index % 8 * 4, index / 8, 1, 5))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        let low = bits(s, block, 96 + run / 4 % 2 * 4, run / 8 * 4, 4, 2);
        centred_scale(s, s.or(low, bits(s, block, 104, run / 4 * 2, 2, 6)), run % 4)
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        scaled_f16(s, block, 108, 1.0 / (8.0 * 4.0))
    }
}

/// Q4_K, and Q5_K, which adds a plane of fifth bits and, where sums are halves, needs runs half as long.
pub struct Grouped<const BITS: usize, const STEPS: usize>;
pub type Q4K = Grouped<4, 8>;
pub type Q5K<const STEPS: usize> = Grouped<5, STEPS>;

/// Four of the eight 6-bit scales (`which` = 0) or mins (1), a byte each.
#[inline(always)]
fn six_bit_fields<S: Simd>(s: S, block: &[u8], which: usize, later_four: bool) -> S::I {
    let offset = 4 + 4 * which;
    if later_four {
        s.or(bits(s, block, 12, 4 * which, 4, 0), bits(s, block, offset, 6, 2, 4))
    } else {
        bits(s, block, offset, 0, 6, 0)
    }
}

impl<const BITS: usize, const STEPS: usize> Format for Grouped<BITS, STEPS> {
    type Shape = WithMins<Wide, STEPS, 4>;
    const BYTES: usize = 16 + 32 * BITS;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        let index = run * STEPS + step;
        let (group, within) = (index / 8, index % 8 * 4);
        let low = bits(s, block, Self::BYTES - 128 + group / 2 * 32 + within, group % 2 * 4, 4, 0);
        if BITS == 4 { low } else { s.or(low, bits(s, block, 16 + within, group, 1, 4)) }
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        let group = run * STEPS / 8;
        s.spread_bytes(six_bit_fields(s, block, 0, group >= 4), group % 4, group % 4)
    }

    #[inline(always)]
    fn mins<S: Simd>(s: S, block: &[u8], pair: usize) -> S::I {
        s.spread_bytes(six_bit_fields(s, block, 1, pair >= 2), pair % 2 * 2, pair % 2 * 2 + 1)
    }

    #[inline(always)]
    fn min_unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        scaled_f16(s, block, 2, -1.0)
    }
}

pub struct Q6K;

impl Format for Q6K {
    type Shape = Short;
    const BYTES: usize = 210;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        let (half, quarter, within) = (run / 8, run / 2 % 4, run % 2 * 16 + 4 * step);
        let low = bits(s, block, 64 * half + quarter % 2 * 32 + within, quarter / 2 * 4, 4, 0);
        s.or(low, two_bits(s, block, 128, 4 * run + step, 4))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        s.spread_bytes(word(s, block, 192 + run / 4 * 4), run % 4, run % 4)
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        s.load_f16(&block[208 * S::LANES..])
    }
}
