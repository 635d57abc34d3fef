//! Elementary functions of vectors, other than [`exp`]. Each gives NaN for NaN.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LN_2};

use crate::simd::Simd;
use crate::simd::math::exp;

/// The largest magnitude that [`sine`] takes: its count of quarter turns has at most 13 bits.
pub(super) const LARGEST_ANGLE: f32 = 8192.0;

/// `factor / (1 + e^-x)`
#[inline(always)]
pub(super) fn times_sigmoid<S: Simd>(s: S, factor: S::F, x: S::F) -> S::F {
    s.div(factor, s.add(s.splat(1.0), exp(s, s.sub(s.splat(0.0), x))))
}

/// `e^x - 1`, without cancellation near zero.
#[inline(always)]
pub(super) fn exp_m1<S: Simd>(s: S, x: S::F) -> S::F {
    let series = reciprocal_series(s, x, [1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0, 40320.0]);
    s.select_less(abs(s, x), s.splat(0.5), s.mul(x, series), s.sub(exp(s, x), s.splat(1.0)))
}

#[inline(always)]
pub(super) fn tanh<S: Simd>(s: S, x: S::F) -> S::F {
    let t = exp_m1(s, s.mul(abs(s, x), s.splat(-2.0)));
    let magnitude = abs(s, s.div(t, s.add(t, s.splat(2.0))));
    s.float_of_bits(s.or(s.bits(magnitude), s.and(s.bits(x), s.splat_word(i32::MIN))))
}

#[inline(always)]
pub(super) fn ln<S: Simd>(s: S, x: S::F) -> S::F {
    const LOWEST: i32 = FRAC_1_SQRT_2.to_bits() as i32;
    let (zero, one, normal) = (s.splat(0.0), s.splat(1.0), s.splat(f32::MIN_POSITIVE));
    let scaled = s.mul(x, s.select_less(x, normal, s.splat(1.0 / f32::EPSILON), one));
    let bias = s.select_less(x, normal, s.splat(127.0 + 23.0), s.splat(127.0));

    // x = 2^n * m, with m between the roots of 1/2 and 2.
    let shifted = s.add_words(s.bits(scaled), s.splat_word(1f32.to_bits() as i32 - LOWEST));
    let n = s.sub(s.to_float(s.shift(shifted, -23)), bias);
    let m = s.float_of_bits(s.add_words(s.and(shifted, s.splat_word((1 << 23) - 1)), s.splat_word(LOWEST)));
    let result = s.mul_add(n, s.splat(LN_2), ln_1p(s, s.sub(m, one)));

    let not_positive = s.select_less(x, zero, s.splat(f32::NAN), s.splat(f32::NEG_INFINITY));
    s.select_less(x, s.splat(f32::INFINITY), s.select_less(zero, x, result, not_positive), x)
}

/// `ln(1 + e^x)`
#[inline(always)]
pub(super) fn softplus<S: Simd>(s: S, x: S::F) -> S::F {
    let zero = s.splat(0.0);
    s.add(s.max(zero, x), ln_1p(s, exp(s, s.sub(zero, abs(s, x)))))
}

/// `ln(1 + x)` for `x` from -1/2 to 1, as `2 * atanh(x / (2 + x))`.
#[inline(always)]
fn ln_1p<S: Simd>(s: S, x: S::F) -> S::F {
    let z = s.div(x, s.add(x, s.splat(2.0)));
    s.mul(s.add(z, z), reciprocal_series(s, s.mul(z, z), [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0]))
}

/// The share of a standard normal distribution that lies below `x`.
#[inline(always)]
pub(super) fn normal_cdf<S: Simd>(s: S, x: S::F) -> S::F {
    /// With `k = 4 / (4 + |x|)`, the tail is `e^(-x²/2) * k` times this polynomial in `k`. It interpolates at the
    /// Chebyshev points for `|x|` up to 14, where the tail underflows, and errs by 1.5e-7.
    const TAIL: [f32; 9] = [
        0.099816814,
        0.098182775,
        0.1061683,
        0.023304775,
        0.22472243,
        -0.23955338,
        0.32608163,
        -0.1675081,
        0.028784735,
    ];
    let k = s.div(s.splat(4.0), s.add(s.splat(4.0), abs(s, x)));
    let tail = s.mul(exp(s, s.mul(s.mul(x, x), s.splat(-0.5))), s.mul(k, polynomial(s, k, TAIL)));
    s.select_less(x, s.splat(0.0), tail, s.sub(s.splat(1.0), tail))
}

/// The sine of `x` plus some quarter turns, for `|x|` up to [`LARGEST_ANGLE`].
#[inline(always)]
pub(super) fn sine<S: Simd>(s: S, x: S::F, quarter_turns: i32) -> S::F {
    /// π/2 in parts. All but the last have 11 bits, so their products with the count are exact, fused or not.
    const QUARTER_TURN: [f32; 4] = {
        /// What an `f64` lacks of π/2.
        const BEYOND_F64: f64 = 6.123_233_995_736_766e-17;
        let (mut parts, mut rest, mut index) = ([0.0; 4], std::f64::consts::FRAC_PI_2, 0);
        while index < 3 {
            parts[index] = f32::from_bits((rest as f32).to_bits() & u32::MAX << 13);
            (rest, index) = (rest - parts[index] as f64, index + 1);
        }
        parts[3] = (rest + BEYOND_F64) as f32;
        parts
    };
    let count = s.round(s.mul(x, s.splat(FRAC_2_PI)));
    let mut r = x;
    for part in QUARTER_TURN {
        r = s.mul_add(s.to_float(count), s.splat(-part), r);
    }
    let square = s.mul(r, r);
    let sin = s.mul(r, reciprocal_series(s, square, [1.0, -6.0, 120.0, -5040.0, 362_880.0]));
    let cos = reciprocal_series(s, square, [1.0, -2.0, 24.0, -720.0, 40320.0, -3_628_800.0]);

    let quadrant = s.add_words(count, s.splat_word(quarter_turns));
    let value = s.select_less(s.splat(0.0), s.to_float(s.and(quadrant, s.splat_word(1))), cos, sin);
    s.float_of_bits(s.xor(s.bits(value), s.shift(s.and(quadrant, s.splat_word(2)), 30)))
}

#[inline(always)]
fn abs<S: Simd>(s: S, x: S::F) -> S::F {
    s.float_of_bits(s.and(s.bits(x), s.splat_word(i32::MAX)))
}

/// The sum of `x^i / divisors[i]`.
#[inline(always)]
fn reciprocal_series<S: Simd, const N: usize>(s: S, x: S::F, mut divisors: [f32; N]) -> S::F {
    divisors.iter_mut().for_each(|divisor| *divisor = divisor.recip());
    polynomial(s, x, divisors)
}

/// The sum of `coefficients[i] * x^i`.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(s: S, x: S::F, coefficients: [f32; N]) -> S::F {
    let mut sum = s.splat(coefficients[N - 1]);
    for &coefficient in coefficients[..N - 1].iter().rev() {
        sum = s.mul_add(sum, x, s.splat(coefficient));
    }
    sum
}
