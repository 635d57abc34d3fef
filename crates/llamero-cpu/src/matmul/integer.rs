//! The one kernel behind every quantized type.
//!
//! A block is a few runs. A run's products add up in 16-bit halves, four values of each row to a step, and only then
//! widen, by one multiply with the run's scale. Without VNNI that is the cheapest exact dot product there is: two
//! instructions for 32 products at 256 bits.

use std::marker::PhantomData;

use super::Kernel;
use super::input::Rounded;
use super::tile::{Blocks, Tile};
use crate::simd::{Simd, unroll};

/// How a quantized type's packed blocks yield vectors. A weight is `unit * scale * (code - centre) + min_unit * min`.
pub(super) trait Format {
    type Input: Rounded;
    /// Bytes in a block of one row.
    const BYTES: usize;
    const RUNS: usize;
    /// Steps in a run. `STEPS * 2 * 127 * |code - centre|` must fit in an `i16`.
    const STEPS: usize;
    /// Pairs of groups of 32 that have a `min`.
    const MIN_PAIRS: usize = 0;

    /// The word of the input that a run starts at.
    #[inline(always)]
    fn first_word(run: usize) -> usize {
        run * Self::STEPS
    }

    #[inline(always)]
    fn centre(_run: usize) -> i16 {
        0
    }

    /// Four codes of each row.
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I;

    /// The run's scale, in both halves.
    #[inline(always)]
    fn scale<S: Simd>(s: S, _block: &[u8], _run: usize) -> S::I {
        s.splat_word(0x0001_0001)
    }

    /// The mins of two groups, one in each half.
    #[inline(always)]
    fn mins<S: Simd>(s: S, _block: &[u8], _pair: usize) -> S::I {
        s.splat_word(1)
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        s.load_f16(block)
    }

    #[inline(always)]
    fn min_unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        s.load_f16(&block[2 * S::LANES..])
    }
}

/// The word at byte `offset` of each row's block.
#[inline(always)]
pub(super) fn word<S: Simd>(s: S, block: &[u8], offset: usize) -> S::I {
    s.load_words(&block[offset * S::LANES..])
}

/// A format with every vector written out: the unit, the min unit, the mins, then each run's scale and codes.
struct Unpacked<F>(PhantomData<F>);

impl<F: Format> Unpacked<F> {
    #[inline(always)]
    const fn run_offset(run: usize) -> usize {
        4 * (2 + F::MIN_PAIRS + run * (1 + F::STEPS))
    }
}

impl<F: Format> Format for Unpacked<F> {
    type Input = F::Input;
    const BYTES: usize = Self::run_offset(F::RUNS);
    const RUNS: usize = F::RUNS;
    const STEPS: usize = F::STEPS;
    const MIN_PAIRS: usize = F::MIN_PAIRS;

    #[inline(always)]
    fn first_word(run: usize) -> usize {
        F::first_word(run)
    }

    #[inline(always)]
    fn centre(run: usize) -> i16 {
        F::centre(run)
    }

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

pub(super) struct Integer<F>(PhantomData<F>);

impl<F: Format> Kernel for Integer<F> {
    type Input = F::Input;
    const BYTES: usize = F::BYTES;
    const UNPACKED_BYTES: usize = Unpacked::<F>::BYTES;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, block: &[u8], unpacked: &mut [u8]) {
        s.store_words(s.bits(F::unit(s, block)), unpacked);
        if F::MIN_PAIRS > 0 {
            s.store_words(s.bits(F::min_unit(s, block)), &mut unpacked[4 * S::LANES..]);
        }
        unroll!(S, pair < F::MIN_PAIRS, {
            s.store_words(F::mins(s, block, pair), &mut unpacked[4 * (2 + pair) * S::LANES..]);
        });
        unroll!(S, run < F::RUNS, {
            unpack_run::<S, F>(s, block, run, &mut unpacked[Unpacked::<F>::run_offset(run) * S::LANES..]);
        });
    }

    #[inline(always)]
    fn accumulate<S: Simd, const UNPACKED: bool, const V: usize, const T: usize>(
        s: S,
        tile: Tile<'_, F::Input>,
        sums: &mut [[S::F; V]; T],
    ) {
        tile.for_each_block::<S, UNPACKED, V, T>(
            if UNPACKED { Self::UNPACKED_BYTES } else { F::BYTES },
            #[inline(always)]
            |blocks| {
                if const { UNPACKED } {
                    add_block::<S, Unpacked<F>, true, V, T>(s, &blocks, sums);
                } else {
                    add_block::<S, F, false, V, T>(s, &blocks, sums);
                }
            },
        );
    }
}

#[inline(always)]
fn unpack_run<S: Simd, F: Format>(s: S, block: &[u8], run: usize, unpacked: &mut [u8]) {
    s.store_words(F::scale(s, block, run), unpacked);
    unroll!(S, step < F::STEPS, {
        s.store_words(F::codes(s, block, run, step), &mut unpacked[4 * (1 + step) * S::LANES..]);
    });
}

#[inline(always)]
fn add_block<S: Simd, F: Format, const UNPACKED: bool, const V: usize, const T: usize>(
    s: S,
    blocks: &Blocks<'_, F::Input, V>,
    sums: &mut [[S::F; V]; T],
) {
    let Blocks { weights: panels, inputs, .. } = *blocks;
    let mut products = [[s.splat_word(0); V]; T];
    unroll!(S, run < F::RUNS, { add_run::<S, F, UNPACKED, V, T>(s, blocks, run, &mut products) });

    for v in 0..V {
        let unit = F::unit(s, panels[v]);
        for t in 0..T {
            let mut product = s.mul(unit, s.to_float(products[t][v]));
            if F::MIN_PAIRS > 0 {
                let mut mins = s.splat_word(0);
                unroll!(S, pair < F::MIN_PAIRS, {
                    mins = s.add_words(
                        mins,
                        s.dot_halves(F::mins(s, panels[v], pair), s.splat_word(inputs[t].sums(pair))),
                    );
                });
                product = s.mul_add(F::min_unit(s, panels[v]), s.to_float(mins), product);
            }
            sums[t][v] = s.mul_add(product, s.splat(inputs[t].scale()), sums[t][v]);
        }
    }
}

#[inline(always)]
fn add_run<S: Simd, F: Format, const UNPACKED: bool, const V: usize, const T: usize>(
    s: S,
    blocks: &Blocks<'_, F::Input, V>,
    run: usize,
    products: &mut [[S::I; V]; T],
) {
    let Blocks { weights: panels, inputs, .. } = *blocks;
    let mut halves = [[s.splat_word(0); V]; T];
    if F::centre(run) != 0 {
        for t in 0..T {
            halves[t] = [s.splat_word(inputs[t].bias(run, F::centre(run))); V];
        }
    }
    unroll!(S, step < F::STEPS, {
        blocks.prefetch::<S, UNPACKED>(s, run * F::STEPS + step, F::RUNS * F::STEPS);
        let mut codes = [s.splat_word(0); V];
        for v in 0..V {
            codes[v] = F::codes(s, panels[v], run, step);
        }
        for t in 0..T {
            let values = s.splat_word(inputs[t].word(F::first_word(run) + step));
            for v in 0..V {
                halves[t][v] = s.dot_bytes(halves[t][v], codes[v], values);
            }
        }
    });
    for v in 0..V {
        let scale = F::scale(s, panels[v], run);
        for t in 0..T {
            products[t][v] = s.add_words(products[t][v], s.dot_halves(halves[t][v], scale));
        }
    }
}
