//! Vector mathematics, and loops over slices.
//!
//! The last, partial vector of a slice goes through the same instructions as the others, so a value's result does
//! not depend on where it lies.

use super::{MAX_LANES, Simd};

/// `e^x` within two units in the last place. Results too small to be normal are zero, since arithmetic on
/// subnormals is very slow on some processors.
#[inline(always)]
pub(crate) fn exp<S: Simd>(s: S, x: S::F) -> S::F {
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let lowest = s.splat(-86.5);
    let clamped = s.min(s.splat(89.0), s.max(lowest, x));

    // e^x = 2^n * e^r, with |r| at most ln(2) / 2.
    let n = s.round(s.mul(clamped, s.splat(std::f32::consts::LOG2_E)));
    let r = s.mul_add(s.to_float(n), s.splat(-LN_2_HIGH), clamped);
    let r = s.mul_add(s.to_float(n), s.splat(-LN_2_LOW), r);
    // The series is doubled and the power halved, since 2^128 is not an f32.
    let mut series = s.splat(2.0 / 5040.0);
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = s.mul_add(series, r, s.splat(2.0 / factorial));
    }
    let half_power = s.float_of_bits(s.shift(s.add_words(n, s.splat_word(126)), 23));
    s.select_less(x, lowest, s.splat(0.0), s.mul(series, half_power))
}

#[inline(always)]
pub(crate) fn silu<S: Simd>(s: S, x: S::F) -> S::F {
    s.div(x, s.add(s.splat(1.0), exp(s, s.sub(s.splat(0.0), x))))
}

/// The sum of the lanes, in a fixed order.
#[inline(always)]
pub(crate) fn sum_lanes<S: Simd>(s: S, vector: S::F) -> f32 {
    fold_lanes(s, vector, |a, b| a + b)
}

#[inline(always)]
pub(crate) fn max_lane<S: Simd>(s: S, vector: S::F) -> f32 {
    fold_lanes(s, vector, |a, b| if a > b { a } else { b })
}

#[inline(always)]
fn fold_lanes<S: Simd>(s: S, vector: S::F, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [0.0; MAX_LANES];
    s.store(vector, &mut lanes);
    for width in [8, 4, 2, 1] {
        for lane in 0..if width < S::LANES { width } else { 0 } {
            lanes[lane] = combine(lanes[lane], lanes[lane + width]);
        }
    }
    lanes[0]
}

/// Loads fewer than a vector of values, and fills the other lanes with `padding`.
#[inline(always)]
pub(crate) fn load_partial<S: Simd>(s: S, values: &[f32], padding: f32) -> S::F {
    let mut lanes = [padding; MAX_LANES];
    lanes[..values.len()].copy_from_slice(values);
    s.load(&lanes)
}

/// Sets each value of `output` to `f` of the inputs' values at the same index.
#[inline(always)]
pub(crate) fn map<S: Simd, const N: usize>(
    s: S,
    inputs: [&[f32]; N],
    output: &mut [f32],
    f: impl Fn([S::F; N]) -> S::F,
) {
    let whole = output.len() / S::LANES * S::LANES;
    let mut vectors = [s.splat(0.0); N];
    for (index, output) in output.chunks_exact_mut(S::LANES).enumerate() {
        for (vector, input) in vectors.iter_mut().zip(inputs) {
            *vector = s.load(&input[index * S::LANES..]);
        }
        s.store(f(vectors), output);
    }
    if whole < output.len() {
        for (vector, input) in vectors.iter_mut().zip(inputs) {
            *vector = load_partial(s, &input[whole..output.len()], 0.0);
        }
        let (mut lanes, rest) = ([0.0; MAX_LANES], &mut output[whole..]);
        s.store(f(vectors), &mut lanes);
        rest.copy_from_slice(&lanes[..rest.len()]);
    }
}

/// The sum of the squares of `values`.
#[inline(always)]
pub(crate) fn sum_squares<S: Simd>(s: S, values: &[f32]) -> f32 {
    sum_with(
        s,
        values,
        #[inline(always)]
        |x, sum| s.mul_add(x, x, sum),
    )
}

/// Adds up `values` by `add(values, sums)`, in 32 running sums whatever the vector width. That hides the latency of
/// the adds, and gives AVX2 and AVX-512 the same bits.
#[inline(always)]
pub(crate) fn sum_with<S: Simd>(s: S, values: &[f32], add: impl Fn(S::F, S::F) -> S::F) -> f32 {
    let mut sums = [s.splat(0.0); 4];
    let (groups, rest) = values.as_chunks::<32>();
    for group in groups {
        for (sum, values) in sums.iter_mut().zip(group.chunks_exact(S::LANES)) {
            *sum = add(s.load(values), *sum);
        }
    }
    for (sum, values) in sums.iter_mut().zip(rest.chunks(S::LANES)) {
        *sum = add(load_partial(s, values, 0.0), *sum);
    }
    sum_lanes(s, s.add(s.add(sums[0], sums[2]), s.add(sums[1], sums[3])))
}

/// Values that are summed in `f32` before the sum moves to an `f64`, so that rounding does not grow with length.
const SUM_BLOCK: usize = 2048;

/// [`sum_squares`] for any length. Unlike the functions above, this and those below enable the instruction set.
pub(crate) fn long_sum_squares<S: Simd>(s: S, values: &[f32]) -> f64 {
    let block_sum = |block| {
        s.vectorize(
            #[inline(always)]
            || sum_squares(s, block),
        )
    };
    values.chunks(SUM_BLOCK).map(block_sum).map(f64::from).sum()
}

pub(crate) fn sum<S: Simd>(s: S, values: &[f32]) -> f64 {
    let block_sum = |block| {
        s.vectorize(
            #[inline(always)]
            || {
                sum_with(
                    s,
                    block,
                    #[inline(always)]
                    |x, sum| s.add(x, sum),
                )
            },
        )
    };
    values.chunks(SUM_BLOCK).map(block_sum).map(f64::from).sum()
}

/// The largest of `values`, or NaN if there is one.
pub(crate) fn max<S: Simd>(s: S, values: &[f32]) -> f32 {
    fold(
        s,
        values,
        f32::NEG_INFINITY,
        // `max` passes on a NaN in `b`. One in `a` is kept by being neither above 0 nor below 1.
        #[inline(always)]
        |a, b| {
            let unless_low = s.select_less(a, s.splat(1.0), s.max(a, b), a);
            s.select_less(s.splat(0.0), a, s.max(a, b), unless_low)
        },
        |a, b| if a > b || a.is_nan() { a } else { b },
    )
}

/// Combines `values` in a fixed order, by an operation that `identity` leaves unchanged.
fn fold<S: Simd>(
    s: S,
    values: &[f32],
    identity: f32,
    vectors: impl Fn(S::F, S::F) -> S::F,
    lanes: impl Fn(f32, f32) -> f32,
) -> f32 {
    s.vectorize(
        #[inline(always)]
        || {
            let mut parts = [s.splat(identity); 4];
            let mut groups = values.chunks_exact(4 * S::LANES);
            for group in &mut groups {
                for (index, part) in parts.iter_mut().enumerate() {
                    *part = vectors(*part, s.load(&group[index * S::LANES..]));
                }
            }
            for (part, rest) in parts.iter_mut().zip(groups.remainder().chunks(S::LANES)) {
                *part = vectors(*part, load_partial(s, rest, identity));
            }
            fold_lanes(s, vectors(vectors(parts[0], parts[1]), vectors(parts[2], parts[3])), lanes)
        },
    )
}
