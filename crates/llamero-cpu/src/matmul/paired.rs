//! The kernel for `bf16` weights that rounds activations to `bf16` too, and multiplies two values at a time.

use super::input::Pair;
use super::{Kernel, Tile, Unpack};
use crate::simd::Simd;

/// A block is two neighbouring values: in a field each if `STORED`, or else in one word.
pub(super) struct Paired<const STORED: bool>;

impl<const STORED: bool> Paired<STORED> {
    #[inline(always)]
    fn load<S: Simd>(s: S, block: &[u8]) -> S::I {
        if !STORED {
            return s.load_words(block);
        }
        s.or(s.shift(s.bits(s.load_bf16(block)), -16), s.bits(s.load_bf16(&block[2 * S::LANES..])))
    }
}

impl Unpack for Paired<true> {
    type Unpacked = Paired<false>;
    const STORED_BYTES: usize = Self::BYTES;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, block: &[u8], unpacked: &mut [u8]) {
        s.store_words(Self::load(s, block), unpacked);
    }
}

impl<const STORED: bool> Kernel for Paired<STORED> {
    type Input = Pair;
    const BYTES: usize = 4;

    #[inline(always)]
    fn accumulate<S: Simd, const UNPACKED: bool, const V: usize, const T: usize>(
        s: S,
        tile: Tile<'_, Pair>,
        sums: &mut [[S::F; V]; T],
    ) {
        tile.for_each_block::<S, UNPACKED, V, T>(
            Self::BYTES,
            #[inline(always)]
            |blocks| {
                blocks.prefetch::<S, UNPACKED>(s, 0, 1);
                let mut weights = [s.splat_word(0); V];
                for (weight, block) in weights.iter_mut().zip(blocks.weights) {
                    *weight = Self::load(s, block);
                }
                for (sums, input) in sums.iter_mut().zip(blocks.inputs) {
                    for (sum, &weight) in sums.iter_mut().zip(&weights) {
                        *sum = s.dot_bf16(*sum, weight, s.splat_word(input.0));
                    }
                }
            },
        );
    }
}
