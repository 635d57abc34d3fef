//! The form that quantized weights are unpacked to: every vector that the integer kernel asks for, written out.

use std::marker::PhantomData;

use super::Unpack;
use super::integer::{Format, Integer, word};
use super::shape::Shape;
use crate::simd::{Simd, unroll};

/// A block is the unit, the min unit, the mins, then each run's scale and codes.
pub(super) struct Unpacked<H>(PhantomData<H>);

impl<H: Shape> Unpacked<H> {
    #[inline(always)]
    const fn run_offset(run: usize) -> usize {
        4 * (2 + H::MIN_PAIRS + run * (1 + H::STEPS))
    }

    #[inline(always)]
    pub fn set_codes<S: Simd>(s: S, block: &mut [u8], run: usize, step: usize, codes: S::I) {
        s.store_words(codes, &mut block[(Self::run_offset(run) + 4 * (1 + step)) * S::LANES..]);
    }

    #[inline(always)]
    pub fn set_scale<S: Simd>(s: S, block: &mut [u8], run: usize, scale: S::I) {
        s.store_words(scale, &mut block[Self::run_offset(run) * S::LANES..]);
    }

    #[inline(always)]
    pub fn set_unit<S: Simd>(s: S, block: &mut [u8], unit: S::F) {
        s.store_words(s.bits(unit), block);
    }
}

impl<H: Shape> Format for Unpacked<H> {
    type Shape = H;
    const BYTES: usize = Self::run_offset(H::RUNS);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        word(s, block, Self::run_offset(run) + 4 * (1 + step))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        word(s, block, Self::run_offset(run))
    }

    #[inline(always)]
    fn mins<S: Simd>(s: S, block: &[u8], pair: usize) -> S::I {
        word(s, block, 4 * (2 + pair))
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        s.float_of_bits(word(s, block, 0))
    }

    #[inline(always)]
    fn min_unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        s.float_of_bits(word(s, block, 4))
    }
}

impl<F: Format> Unpack for Integer<F> {
    type Unpacked = Integer<Unpacked<F::Shape>>;
    const STORED_BYTES: usize = F::BYTES;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, block: &[u8], unpacked: &mut [u8]) {
        Unpacked::<F::Shape>::set_unit(s, unpacked, F::unit(s, block));
        if F::Shape::MIN_PAIRS > 0 {
            s.store_words(s.bits(F::min_unit(s, block)), &mut unpacked[4 * S::LANES..]);
        }
        unroll!(S, pair < F::Shape::MIN_PAIRS, {
            s.store_words(F::mins(s, block, pair), &mut unpacked[4 * (2 + pair) * S::LANES..]);
        });
        unroll!(S, run < F::Shape::RUNS, { unpack_run::<S, F>(s, block, run, unpacked) });
    }
}

#[inline(always)]
fn unpack_run<S: Simd, F: Format>(s: S, block: &[u8], run: usize, unpacked: &mut [u8]) {
    Unpacked::<F::Shape>::set_scale(s, unpacked, run, F::scale(s, block, run));
    unroll!(S, step < F::Shape::STEPS, {
        Unpacked::<F::Shape>::set_codes(s, unpacked, run, step, F::codes(s, block, run, step));
    });
}
