//! Ops that work value by value.

use std::f32::consts::{FRAC_2_SQRT_PI, SQRT_2};

use llamero_tensor::{Binary, Result, Unary};

use super::functions;
use crate::arena::Frame;
use crate::pool::Pool;
use crate::simd::{Simd, math};

/// Sets `$output` to `$body` of the vectors of `$inputs`.
macro_rules! map {
    ($s:ident, $inputs:expr, $output:expr, |$vectors:pat_param| $body:expr) => {
        $s.vectorize(
            #[inline(always)]
            || {
                math::map(
                    $s,
                    $inputs,
                    $output,
                    #[inline(always)]
                    |$vectors| $body,
                )
            },
        )
    };
}
pub(super) use map;

pub(super) fn binary<S: Simd>(s: S, op: Binary, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    frame.map(s, pool, |inputs, output| match op {
        Binary::Add => map!(s, inputs, output, |[a, b]| s.add(a, b)),
        Binary::Sub => map!(s, inputs, output, |[a, b]| s.sub(a, b)),
        Binary::Mul => map!(s, inputs, output, |[a, b]| s.mul(a, b)),
        _ => map!(s, inputs, output, |[a, b]| s.div(a, b)),
    })
}

/// `activation(gates) * up`
pub(crate) fn gate<S: Simd>(s: S, activation: Unary, gates: &[f32], up: &[f32], output: &mut [f32]) {
    if activation == Unary::Silu {
        return map!(s, [gates, up], output, |[gate, up]| s.mul(math::silu(s, gate), up));
    }
    unary(s, activation, gates, output);
    update(s, output, up, |activated, up| activated * up);
}

pub(super) fn unary<S: Simd>(s: S, op: Unary, input: &[f32], output: &mut [f32]) {
    // Comparisons are turned so that NaN falls through to `x`.
    let clamp = |x: f32, min: f32, max: f32| {
        if x > max {
            max
        } else if x < min {
            min
        } else {
            x
        }
    };
    let hard_sigmoid = |x: f32| clamp((x + 3.0) / 6.0, 0.0, 1.0);
    match op {
        Unary::Affine { scale, bias } => update(s, output, input, |_, x| x * scale + bias),
        Unary::Clamp { min, max } => update(s, output, input, |_, x| clamp(x, min, max)),
        Unary::Abs => update(s, output, input, |_, x| x.abs()),
        Unary::Neg => update(s, output, input, |_, x| -x),
        Unary::Sign => update(s, output, input, |_, x| if x == 0.0 { 0.0 } else { x.signum() }),
        Unary::Step => update(s, output, input, |_, x| if x <= 0.0 { 0.0 } else { x.signum() }),
        Unary::Square => update(s, output, input, |_, x| x * x),
        Unary::Sqrt => update(s, output, input, |_, x| x.sqrt()),
        Unary::Floor => update(s, output, input, |_, x| x.floor()),
        Unary::Ceil => update(s, output, input, |_, x| x.ceil()),
        Unary::Round => update(s, output, input, |_, x| x.round()),
        Unary::Trunc => update(s, output, input, |_, x| x.trunc()),
        Unary::HardSigmoid => update(s, output, input, |_, x| hard_sigmoid(x)),
        Unary::HardSwish => update(s, output, input, |_, x| x * hard_sigmoid(x)),
        Unary::Relu => update(s, output, input, |_, x| if x < 0.0 { 0.0 } else { x }),
        Unary::LeakyRelu { slope } => update(s, output, input, |_, x| if x > 0.0 { x } else { x * slope }),
        Unary::Exp => map!(s, [input], output, |[x]| math::exp(s, x)),
        Unary::Log => map!(s, [input], output, |[x]| functions::ln(s, x)),
        Unary::Sin => wave(s, 0, f32::sin, input, output),
        Unary::Cos => wave(s, 1, f32::cos, input, output),
        Unary::Tanh => map!(s, [input], output, |[x]| functions::tanh(s, x)),
        Unary::Sigmoid => map!(s, [input], output, |[x]| functions::times_sigmoid(s, s.splat(1.0), x)),
        Unary::Silu => map!(s, [input], output, |[x]| math::silu(s, x)),
        Unary::Elu => {
            map!(s, [input], output, |[x]| s.select_less(x, s.splat(0.0), functions::exp_m1(s, x), x))
        }
        Unary::Softplus => map!(s, [input], output, |[x]| functions::softplus(s, x)),
        Unary::Gelu => map!(s, [input], output, |[x]| {
            // (1 + tanh(y)) / 2 is the sigmoid of 2y.
            const SLOPE: f32 = SQRT_2 * FRAC_2_SQRT_PI;
            let factor = s.mul_add(s.mul(x, x), s.splat(0.044715 * SLOPE), s.splat(SLOPE));
            functions::times_sigmoid(s, x, s.mul(x, factor))
        }),
        Unary::GeluErf => map!(s, [input], output, |[x]| s.mul(x, functions::normal_cdf(s, x))),
        Unary::GeluQuick => {
            map!(s, [input], output, |[x]| functions::times_sigmoid(s, x, s.mul(x, s.splat(1.702))))
        }
        // `Unary` is not exhaustive. The conformance suite finds a function that lacks a kernel.
        _ => output.fill(f32::NAN),
    }
}

/// Sets each value of `output` to `f` of itself and the input's, in a loop that the compiler vectorizes.
pub(super) fn update<S: Simd>(s: S, output: &mut [f32], input: &[f32], f: impl Fn(f32, f32) -> f32) {
    s.vectorize(
        #[inline(always)]
        || output.iter_mut().zip(input).for_each(|(y, &x)| *y = f(*y, x)),
    );
}

/// The sine, `quarter_turns` ahead. `scalar` is the same function, for the rare angles that vectors cannot reduce.
fn wave<S: Simd>(s: S, quarter_turns: i32, scalar: fn(f32) -> f32, input: &[f32], output: &mut [f32]) {
    map!(s, [input], output, |[x]| functions::sine(s, x, quarter_turns));
    for (y, &x) in output.iter_mut().zip(input).filter(|(_, x)| x.abs() > functions::LARGEST_ANGLE) {
        *y = scalar(x);
    }
}
