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
    // Four sums hide the latency of the adds.
    let mut sums = [s.splat(0.0); 4];
    let mut groups = values.chunks_exact(4 * S::LANES);
    for group in &mut groups {
        for (index, sum) in sums.iter_mut().enumerate() {
            let x = s.load(&group[index * S::LANES..]);
            *sum = s.mul_add(x, x, *sum);
        }
    }
    for (sum, rest) in sums.iter_mut().zip(groups.remainder().chunks(S::LANES)) {
        let x = load_partial(s, rest, 0.0);
        *sum = s.mul_add(x, x, *sum);
    }
    sum_lanes(s, s.add(s.add(sums[0], sums[1]), s.add(sums[2], sums[3])))
}
