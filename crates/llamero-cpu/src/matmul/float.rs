//! The kernel for unquantized weights. Activations stay in `f32`, and a block is one value.

use std::marker::PhantomData;

use super::{Kernel, Tile, Unpack};
use crate::simd::Simd;

pub(super) trait Format {
    const BYTES: usize;

    fn load<S: Simd>(s: S, bytes: &[u8]) -> S::F;
}

macro_rules! formats {
    ($($name:ident: $bytes:literal, |$s:ident, $data:ident| $load:expr;)+) => {
        $(pub(super) struct $name;

        impl Format for $name {
            const BYTES: usize = $bytes;

            #[inline(always)]
            fn load<S: Simd>($s: S, $data: &[u8]) -> S::F {
                $load
            }
        })+
    };
}

formats! {
    F32: 4, |s, bytes| s.float_of_bits(s.load_words(bytes));
    F16: 2, |s, bytes| s.load_f16(bytes);
    BF16: 2, |s, bytes| s.load_bf16(bytes);
}

pub(super) struct Float<F>(PhantomData<F>);

impl<F: Format> Unpack for Float<F> {
    type Unpacked = Float<F32>;
    const STORED_BYTES: usize = F::BYTES;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, block: &[u8], unpacked: &mut [u8]) {
        s.store_words(s.bits(F::load(s, block)), unpacked);
    }
}

impl<F: Format> Kernel for Float<F> {
    type Input = f32;
    const BYTES: usize = F::BYTES;

    #[inline(always)]
    fn accumulate<S: Simd, const UNPACKED: bool, const V: usize, const T: usize>(
        s: S,
        tile: Tile<'_, f32>,
        sums: &mut [[S::F; V]; T],
    ) {
        tile.for_each_block::<S, UNPACKED, V, T>(
            F::BYTES,
            #[inline(always)]
            |blocks| {
                blocks.prefetch::<S, UNPACKED>(s, 0, 1);
                let mut weights = [s.splat(0.0); V];
                for (weight, block) in weights.iter_mut().zip(blocks.weights) {
                    *weight = F::load(s, block);
                }
                for (sums, &input) in sums.iter_mut().zip(blocks.inputs) {
                    for (sum, &weight) in sums.iter_mut().zip(&weights) {
                        *sum = s.mul_add(weight, s.splat(input), *sum);
                    }
                }
            },
        );
    }
}
