//! The one kernel behind the quantized types.
//!
//! A block is a few runs. A run's products add up four values of each row to a step, and only then meet the run's
//! scale. Without VNNI they add up in 16-bit halves, which that one multiply also widens: the cheapest exact dot
//! product there is, at two instructions for 32 products at 256 bits.
#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

use std::marker::PhantomData;

use super::Kernel;
use super::input::{Input, Rounded};
use super::shape::Shape;
use super::tile::{Blocks, Tile};
use crate::simd::{Dot, Simd, unroll};

/// 1 in both halves of a word.
pub(super) const ONES: i32 = 0x0001_0001;

/// How a quantized type's packed blocks yield vectors. A weight is `unit * scale * (code - centre) + min_unit * min`.
pub(super) trait Format {
    type Shape: Shape;
    /// Bytes in a block of one row.
    const BYTES: usize;

    /// Four codes of each row.
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I;

    /// The run's scale, in both halves.
    #[inline(always)]
    fn scale<S: Simd>(s: S, _block: &[u8], _run: usize) -> S::I {
        s.splat_word(ONES)
    }

    /// The mins of two groups, one in each half.
    #[inline(always)]
    fn mins<S: Simd>(s: S, _block: &[u8], _pair: usize) -> S::I {
        s.splat_word(ONES)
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

pub(super) type InputOf<F> = <<F as Format>::Shape as Shape>::Input;

/// The word at byte `offset` of each row's block.
#[inline(always)]
pub(super) fn word<S: Simd>(s: S, block: &[u8], offset: usize) -> S::I {
    s.load_words(&block[offset * S::LANES..])
}

pub(super) struct Integer<F>(PhantomData<F>);

impl<F: Format> Kernel for Integer<F> {
    type Input = InputOf<F>;
    const BYTES: usize = F::BYTES;

    #[inline(always)]
    fn accumulate<S: Simd, const UNPACKED: bool, const V: usize, const T: usize>(
        s: S,
        tile: Tile<'_, InputOf<F>>,
        sums: &mut [[S::F; V]; T],
    ) {
        tile.for_each_block::<S, UNPACKED, V, T>(
            F::BYTES,
            #[inline(always)]
            |blocks| add_block::<S, F, UNPACKED, V, T>(s, &blocks, sums),
        );
    }
}

#[inline(always)]
fn add_block<S: Simd, F: Format, const UNPACKED: bool, const V: usize, const T: usize>(
    s: S,
    blocks: &Blocks<'_, InputOf<F>, V>,
    sums: &mut [[S::F; V]; T],
) {
    let Blocks { weights: panels, inputs, .. } = *blocks;
    let mut products = [[s.splat_word(0); V]; T];
    if const { UNPACKED && (F::Shape::LOOPS || T < InputOf::<F>::TILE) } {
        let groups = F::Shape::RUNS / F::Shape::PARTS;
        for group in 0..groups {
            blocks.prefetch_inputs(s, group, groups);
            unroll!(S, part < F::Shape::PARTS, {
                add_run::<S, F, V, T>(s, blocks, group * F::Shape::PARTS + part, &mut products, |_| ());
            });
        }
    } else if const { T == 1 && F::Shape::PARTS == 2 } {
        unroll!(S, group < F::Shape::RUNS / 2, {
            add_both_parts::<S, F, V>(s, blocks, group, &mut products[0])
        });
    } else {
        unroll!(S, run < F::Shape::RUNS, {
            let (first, steps) = (run * F::Shape::STEPS, F::Shape::RUNS * F::Shape::STEPS);
            add_run::<S, F, V, T>(
                s,
                blocks,
                run,
                &mut products,
                #[inline(always)]
                |step| blocks.prefetch::<S, UNPACKED>(s, first + step, steps),
            );
        });
    }

    for v in 0..V {
        let unit = F::unit(s, panels[v]);
        for t in 0..T {
            let mut product = s.mul(unit, s.to_float(products[t][v]));
            if F::Shape::MIN_PAIRS > 0 {
                let mut mins = s.splat_word(0);
                unroll!(S, pair < F::Shape::MIN_PAIRS, {
                    let sums = s.splat_word(inputs[t].sums(pair, F::Shape::MIN_PAIRS));
                    mins = s.add_words(mins, s.dot_halves(F::mins(s, panels[v], pair), sums));
                });
                product = s.mul_add(F::min_unit(s, panels[v]), s.to_float(mins), product);
            }
            sums[t][v] = s.mul_add(product, s.splat(inputs[t].scale()), sums[t][v]);
        }
    }
}

/// What the sums of a run start from.
#[inline(always)]
fn bias<S: Simd, H: Shape>(s: S, input: &H::Input, run: usize) -> S::I {
    match H::centre(run) {
        0 => s.splat_word(0),
        centre => input.bias(s, H::first_word(run), H::STEPS, centre),
    }
}

#[inline(always)]
fn add_run<S: Simd, F: Format, const V: usize, const T: usize>(
    s: S,
    blocks: &Blocks<'_, InputOf<F>, V>,
    run: usize,
    products: &mut [[S::I; V]; T],
    before_step: impl Fn(usize),
) {
    if const { F::Shape::EAGER && !S::DOT.sums_words() } {
        return add_eager_run::<S, F, V, T>(s, blocks, run, products);
    }
    let mut sums = [[s.splat_word(0); V]; T];
    for t in 0..T {
        sums[t] = [bias::<S, F::Shape>(s, &blocks.inputs[t], run); V];
    }
    if const { matches!(S::DOT, Dot::Squares) && T.is_multiple_of(2) } {
        add_squares::<S, F, V, T>(s, blocks, run, &mut sums, before_step);
    } else {
        unroll!(S, step < F::Shape::STEPS, {
            before_step(step);
            add_step::<S, F, V, T>(s, blocks, run, step, &mut sums);
        });
    }
    for v in 0..V {
        let scale = if F::Shape::SCALED { F::scale(s, blocks.weights[v], run) } else { s.splat_word(ONES) };
        for t in 0..T {
            products[t][v] = s.add_words(products[t][v], s.scale_sums(sums[t][v], scale));
        }
    }
}

#[inline(always)]
fn add_step<S: Simd, F: Format, const V: usize, const T: usize>(
    s: S,
    blocks: &Blocks<'_, InputOf<F>, V>,
    run: usize,
    step: usize,
    sums: &mut [[S::I; V]; T],
) {
    let mut codes = [s.splat_word(0); V];
    for v in 0..V {
        codes[v] = F::codes(s, blocks.weights[v], run, step);
    }
    for t in 0..T {
        let values = s.splat_word(blocks.inputs[t].word(F::Shape::first_word(run) + step));
        for v in 0..V {
            sums[t][v] = s.dot_bytes(sums[t][v], codes[v], values);
        }
    }
}

/// The steps of a run, two steps and two tokens at a time.
#[inline(always)]
fn add_squares<S: Simd, F: Format, const V: usize, const T: usize>(
    s: S,
    blocks: &Blocks<'_, InputOf<F>, V>,
    run: usize,
    sums: &mut [[S::I; V]; T],
    before_step: impl Fn(usize),
) {
    weave(s, sums);
    unroll!(S, pair < F::Shape::STEPS / 2, {
        let (step, first) = (2 * pair, F::Shape::first_word(run) + 2 * pair);
        before_step(step);
        before_step(step + 1);
        for v in 0..V {
            let codes =
                [F::codes(s, blocks.weights[v], run, step), F::codes(s, blocks.weights[v], run, step + 1)];
            for ([a, b], [x, y]) in sums.as_chunks_mut().0.iter_mut().zip(blocks.inputs.as_chunks().0) {
                let tokens = [[x.word(first), x.word(first + 1)], [y.word(first), y.word(first + 1)]];
                [a[v], b[v]] = s.dot_square([a[v], b[v]], codes, tokens);
            }
        }
    });
    weave(s, sums);
}

#[inline(always)]
fn weave<S: Simd, const V: usize>(s: S, sums: &mut [[S::I; V]]) {
    for [a, b] in sums.as_chunks_mut().0 {
        for v in 0..V {
            [a[v], b[v]] = s.weave([a[v], b[v]]);
        }
    }
}

/// [`add_run`] in halves, for codes of seven bits.
#[inline(always)]
fn add_eager_run<S: Simd, F: Format, const V: usize, const T: usize>(
    s: S,
    blocks: &Blocks<'_, InputOf<F>, V>,
    run: usize,
    products: &mut [[S::I; V]; T],
) {
    let Blocks { weights: panels, inputs, .. } = *blocks;
    let first = F::Shape::first_word(run);
    for v in 0..V {
        let scale = F::scale(s, panels[v], run);
        for t in 0..T {
            // The bias of the whole centre would not fit in a half, so it is half of that at twice the scale.
            let bias = inputs[t].bias(s, first, F::Shape::STEPS, F::Shape::centre(run) / 2);
            let mut sum = s.add_words(products[t][v], s.dot_halves(bias, s.add_halves(scale, scale)));
            unroll!(S, step < F::Shape::STEPS, {
                let (codes, values) = (F::codes(s, panels[v], run, step), inputs[t].word(first + step));
                let halves = s.dot_bytes(s.splat_word(0), codes, s.splat_word(values));
                sum = s.add_words(sum, s.dot_halves(halves, scale));
            });
            products[t][v] = sum;
        }
    }
}

/// [`add_run`] for both parts of a group at once, so that their stored bits are loaded and cut only once. Only one
/// token leaves enough registers for that.
#[inline(always)]
fn add_both_parts<S: Simd, F: Format, const V: usize>(
    s: S,
    blocks: &Blocks<'_, InputOf<F>, V>,
    group: usize,
    products: &mut [S::I; V],
) {
    let (panels, input, runs) = (blocks.weights, &blocks.inputs[0], [2 * group, 2 * group + 1]);
    let mut halves = [[bias::<S, F::Shape>(s, input, runs[0]), bias::<S, F::Shape>(s, input, runs[1])]; V];
    unroll!(S, step < F::Shape::STEPS, {
        let index = F::Shape::first_word(runs[0]) + step;
        blocks.prefetch::<S, false>(s, index, InputOf::<F>::LEN / 4);
        let values = s.splat_word(input.word(index));
        for v in 0..V {
            let codes = [F::codes(s, panels[v], runs[0], step), F::codes(s, panels[v], runs[1], step)];
            for part in 0..2 {
                halves[v][part] = s.dot_bytes(halves[v][part], codes[part], values);
            }
        }
    });
    for v in 0..V {
        for part in 0..2 {
            let scale = F::scale(s, panels[v], runs[part]);
            products[v] = s.add_words(products[v], s.scale_sums(halves[v][part], scale));
        }
    }
}
