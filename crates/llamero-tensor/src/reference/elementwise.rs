//! The definitions of functions of one and two values.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use crate::{Binary, Unary};

pub(super) fn binary(op: Binary, a: f64, b: f64) -> f64 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
    }
}

pub(super) fn unary(op: Unary, x: f64) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    match op {
        _ if x.is_nan() => x,
        Unary::Affine { scale, bias } => x * f64::from(scale) + f64::from(bias),
        Unary::Clamp { min, max } => x.max(min.into()).min(max.into()),
        Unary::Abs => x.abs(),
        Unary::Neg => -x,
        Unary::Sign => f64::from(x > 0.0) - f64::from(x < 0.0),
        Unary::Step => f64::from(x > 0.0),
        Unary::Square => x * x,
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => x.exp(),
        Unary::Log => x.ln(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tanh => x.tanh(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round(),
        Unary::Trunc => x.trunc(),
        Unary::Sigmoid => sigmoid(x),
        Unary::HardSigmoid => ((x + 3.0) / 6.0).clamp(0.0, 1.0),
        Unary::HardSwish => x * unary(Unary::HardSigmoid, x),
        Unary::Relu => x.max(0.0),
        Unary::LeakyRelu { .. } | Unary::Elu if x > 0.0 => x,
        Unary::LeakyRelu { slope } => x * f64::from(slope),
        Unary::Elu => x.exp_m1(),
        Unary::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
        Unary::Silu => x * sigmoid(x),
        // `1 + tanh` and `1 + erf` are written in forms that do not cancel below zero.
        Unary::Gelu => x * sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)),
        Unary::GeluErf => x / 2.0 * libm::erfc(-x / SQRT_2),
        Unary::GeluQuick => x * sigmoid(1.702 * x),
    }
}
