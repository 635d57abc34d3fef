//! Where each quantized type keeps its codes and scales. `llamero-quant` documents the stored blocks.

use super::input::{Narrow, Wide};
use super::integer::{Format, word};
use crate::simd::Simd;

/// Takes `count` bits from bit `from` of each byte of the word at `offset`, and puts them at bit `to`.
#[inline(always)]
fn bits<S: Simd>(s: S, block: &[u8], offset: usize, from: usize, count: usize, to: usize) -> S::I {
    let mask = (((1u32 << count) - 1) << to) * 0x0101_0101;
    s.and(s.shift(word(s, block, offset), to as i32 - from as i32), s.splat_word(mask as i32))
}

/// Word `index` of 32 codes whose 16 bytes at `offset` hold the first half in their low nibbles.
#[inline(always)]
fn nibbles<S: Simd>(s: S, block: &[u8], offset: usize, index: usize) -> S::I {
    bits(s, block, offset + index % 4 * 4, index / 4 * 4, 4, 0)
}

pub(super) struct Q4_0;

impl Format for Q4_0 {
    type Input = Narrow;
    const BYTES: usize = 18;
    const RUNS: usize = 1;
    const STEPS: usize = 8;

    #[inline(always)]
    fn centre(_: usize) -> i16 {
        8
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _: usize, step: usize) -> S::I {
        nibbles(s, block, 2, step)
    }
}

pub(super) struct Q4_1;

impl Format for Q4_1 {
    type Input = Narrow;
    const BYTES: usize = 20;
    const RUNS: usize = 1;
    const STEPS: usize = 8;
    const MIN_PAIRS: usize = 1;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _: usize, step: usize) -> S::I {
        nibbles(s, block, 4, step)
    }
}

pub(super) struct Q5_0;

impl Format for Q5_0 {
    type Input = Narrow;
    const BYTES: usize = 22;
    const RUNS: usize = 1;
    const STEPS: usize = 8;

    #[inline(always)]
    fn centre(_: usize) -> i16 {
        16
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _: usize, step: usize) -> S::I {
        s.or(nibbles(s, block, 6, step), bits(s, block, 2, step, 1, 4))
    }
}

pub(super) struct Q5_1;

impl Format for Q5_1 {
    type Input = Narrow;
    const BYTES: usize = 24;
    const RUNS: usize = 2;
    const STEPS: usize = 4;
    const MIN_PAIRS: usize = 1;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        s.or(nibbles(s, block, 8, 4 * run + step), bits(s, block, 4, 4 * run + step, 1, 4))
    }
}

/// Eight-bit products would overflow a half, so each code is two nibbles: `low + 16 * high`, with `high` signed.
pub(super) struct Q8_0;

impl Format for Q8_0 {
    type Input = Narrow;
    const BYTES: usize = 34;
    const RUNS: usize = 2;
    const STEPS: usize = 8;

    #[inline(always)]
    fn first_word(_: usize) -> usize {
        0
    }

    #[inline(always)]
    fn centre(run: usize) -> i16 {
        [0, 8][run]
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        s.xor(bits(s, block, 2 + 4 * step, 4 * run, 4, 0), s.splat_word([0, 0x0808_0808][run]))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, _: &[u8], run: usize) -> S::I {
        s.splat_word([0x0001_0001, 0x0010_0010][run])
    }
}

/// Q4_K, and Q5_K, which adds a plane of fifth bits and needs runs half as long.
pub(super) struct Grouped<const BITS: usize>;
pub(super) type Q4K = Grouped<4>;
pub(super) type Q5K = Grouped<5>;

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

impl<const BITS: usize> Format for Grouped<BITS> {
    type Input = Wide;
    const BYTES: usize = 16 + 32 * BITS;
    const RUNS: usize = 64 / Self::STEPS;
    const STEPS: usize = if BITS == 4 { 8 } else { 4 };
    const MIN_PAIRS: usize = 4;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        let index = Self::first_word(run) + step;
        let (group, within) = (index / 8, index % 8 * 4);
        let low = bits(s, block, Self::BYTES - 128 + group / 2 * 32 + within, group % 2 * 4, 4, 0);
        if BITS == 4 { low } else { s.or(low, bits(s, block, 16 + within, group, 1, 4)) }
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        let group = Self::first_word(run) / 8;
        s.spread_bytes(six_bit_fields(s, block, 0, group >= 4), group % 4, group % 4)
    }

    #[inline(always)]
    fn mins<S: Simd>(s: S, block: &[u8], pair: usize) -> S::I {
        s.spread_bytes(six_bit_fields(s, block, 1, pair >= 2), pair % 2 * 2, pair % 2 * 2 + 1)
    }

    #[inline(always)]
    fn min_unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        s.mul(s.load_f16(&block[2 * S::LANES..]), s.splat(-1.0))
    }
}

pub(super) struct Q6K;

impl Format for Q6K {
    type Input = Wide;
    const BYTES: usize = 210;
    const RUNS: usize = 16;
    const STEPS: usize = 4;

    #[inline(always)]
    fn centre(_: usize) -> i16 {
        32
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        let (half, quarter, within) = (run / 8, run / 2 % 4, run % 2 * 16 + 4 * step);
        let low = bits(s, block, 64 * half + quarter % 2 * 32 + within, quarter / 2 * 4, 4, 0);
        s.or(low, bits(s, block, 128 + 32 * half + within, 2 * quarter, 2, 4))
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
