//! Weights of eight bits as one code each, for instruction sets that sum in words.

use std::marker::PhantomData;

use crate::matmul::integer::{Format, InputOf};
use crate::matmul::shape::{Bytes, Shape};
use crate::simd::Simd;

/// A format that otherwise cuts its weights into nibbles.
pub(in crate::matmul) trait Signed: Format {
    /// Four weights of each row, each plus `centre`, which is 0 or 128.
    fn bytes<S: Simd>(s: S, block: &[u8], group: usize, step: usize, centre: u8) -> S::I;
}

/// `F`, for the dot product of `D`.
pub struct Whole<F, D>(PhantomData<(F, D)>);

impl<F: Signed, D: Simd> Format for Whole<F, D> {
    type Shape = Bytes<InputOf<F>, D>;
    const BYTES: usize = F::BYTES;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        F::bytes(s, block, run, step, Self::Shape::centre(run) as u8)
    }

    /// That of the low nibble.
    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        F::scale(s, block, 2 * run)
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        F::unit(s, block)
    }
}
