//! The shapes that a block's products are summed in. Types of one shape share the kernel for unpacked weights.

use std::marker::PhantomData;

use super::input::{Input, Narrow, Rounded, Wide};
use crate::simd::{Dot, Simd};

/// How a block divides into runs, and what is subtracted from the codes of each.
pub(super) trait Shape {
    type Input: Rounded;
    /// Steps in a run. Where sums are halves, and unless the shape is `EAGER`, `STEPS * 2 * 127 * |code - centre|` must fit in an `i16`.
    const STEPS: usize;
    /// Neighbouring runs that meet the same inputs, each with a part of the weights.
    const PARTS: usize = 1;
    const RUNS: usize = Self::Input::LEN / 4 / Self::STEPS * Self::PARTS;
    /// Pairs of groups that have a `min`.
    const MIN_PAIRS: usize = 0;
    /// Whether a run can have a scale other than one.
    const SCALED: bool = Self::Input::LEN > 32 || Self::PARTS > 1;
    /// Whether every step widens, because two would overflow a half.
    const EAGER: bool = false;
    /// Whether the kernel for unpacked weights loops over its runs, which makes it a fraction of the size.
    const LOOPS: bool = false;

    /// One of the centres that [`Rounded::bias`] knows.
    fn centre(run: usize) -> i16;

    /// The word of the input that a run starts at.
    #[inline(always)]
    fn first_word(run: usize) -> usize {
        run / Self::PARTS * Self::STEPS
    }
}

/// Runs that all have the same centre.
pub(super) struct Runs<I, const STEPS: usize, const CENTRE: i16, const MIN_PAIRS: usize, const LOOPS: bool>(
    PhantomData<I>,
);

impl<I: Rounded, const STEPS: usize, const CENTRE: i16, const MIN_PAIRS: usize, const LOOPS: bool> Shape
    for Runs<I, STEPS, CENTRE, MIN_PAIRS, LOOPS>
{
    type Input = I;
    const STEPS: usize = STEPS;
    const MIN_PAIRS: usize = MIN_PAIRS;
    const LOOPS: bool = LOOPS;

    #[inline(always)]
    fn centre(_: usize) -> i16 {
        CENTRE
    }
}

/// 32 weights within 16 of zero.
pub(super) type Single<const CENTRE: i16> = Runs<Narrow, 8, CENTRE, 0, false>;
/// Codes from zero up, and a min for every 32.
pub(super) type WithMins<I, const STEPS: usize, const PAIRS: usize> = Runs<I, STEPS, 0, PAIRS, true>;
/// 16 groups of 16 codes from zero up, each with a min.
pub(super) type ShortWithMins = Runs<Wide, 4, 0, 8, true>;
/// 16 groups of 16 weights within 32 of zero.
pub(super) type Short = Runs<Wide, 4, 32, 0, true>;
/// Eight groups of 32 weights within 16 of zero. Their centre is 32 too, so that [`Wide`] needs no other biases.
pub(super) type Long = Runs<Wide, 8, 32, 0, true>;

/// 16 groups of 16 weights within 63 of zero.
pub(super) struct Eager;

impl Shape for Eager {
    type Input = Wide;
    const STEPS: usize = 4;
    const EAGER: bool = true;
    const LOOPS: bool = true;

    #[inline(always)]
    fn centre(_: usize) -> i16 {
        64
    }
}

/// Groups of 32 weights of eight bits. Their products would overflow a half, so each is two nibbles:
/// `low + 16 * (high - CENTRE)`.
pub(super) struct Nibbles<I, const CENTRE: i16>(PhantomData<I>);

impl<I: Rounded, const CENTRE: i16> Shape for Nibbles<I, CENTRE> {
    type Input = I;
    const STEPS: usize = 8;
    const PARTS: usize = 2;
    const LOOPS: bool = Self::RUNS > 2;

    #[inline(always)]
    fn centre(run: usize) -> i16 {
        [0, CENTRE][run % 2]
    }
}

/// The same groups where sums are words, so that a weight is one code.
pub(super) struct Bytes<I, S>(PhantomData<(I, S)>);

impl<I: Rounded, S: Simd> Shape for Bytes<I, S> {
    type Input = I;
    const STEPS: usize = 8;
    const LOOPS: bool = Self::RUNS > 1;

    #[inline(always)]
    fn centre(_: usize) -> i16 {
        if S::DOT == Dot::Unsigned { 128 } else { 0 }
    }
}
