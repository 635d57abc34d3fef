//! Ops that work value by value.

use llamero_tensor::{Binary, Result, Unary};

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

pub(super) fn copy<S: Simd>(s: S, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    frame.map(s, pool, |[source], output| output.copy_from_slice(source))
}

pub(super) fn binary<S: Simd>(s: S, op: Binary, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    frame.map(s, pool, |inputs, output| match op {
        Binary::Add => map!(s, inputs, output, |[a, b]| s.add(a, b)),
        Binary::Sub => map!(s, inputs, output, |[a, b]| s.sub(a, b)),
        Binary::Mul => map!(s, inputs, output, |[a, b]| s.mul(a, b)),
        _ => map!(s, inputs, output, |[a, b]| s.div(a, b)),
    })
}

/// `activation(gates) * up`
pub(crate) fn gate<S: Simd>(s: S, _activation: Unary, gates: &[f32], up: &[f32], output: &mut [f32]) {
    map!(s, [gates, up], output, |[gate, up]| s.mul(math::silu(s, gate), up));
}
