//! NVFP4, whose every 16 weights have a floating-point scale. No integer holds the ratio of two such scales, so it
//! cannot use the integer kernel's way of combining runs.

use super::bits;
use super::tables::fp4_codes;
use crate::matmul::input::{Narrow, Rounded};
use crate::matmul::integer::{ONES, word};
use crate::matmul::{Kernel, Tile, Unpack};
use crate::simd::{Simd, unroll};

const CENTRE: i8 = 12;

/// Packing cuts a stored block in two, so here a block is two scales and 32 codes: bits as in the file if `STORED`,
/// or else two words of units and eight of codes.
pub struct Halved<const STORED: bool>;
pub type NVFP4 = Halved<true>;

impl<const STORED: bool> Halved<STORED> {
    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8], group: usize) -> S::F {
        if !STORED {
            return s.float_of_bits(word(s, block, 4 * group));
        }
        let (scale, nan) = (s.load_bytes(&block[group * S::LANES..]), s.splat_word(0x7f));
        let unit = s.mul(s.widen_f16(s.shift(s.and(scale, nan), 7)), s.splat(128.0));
        s.select_less(s.splat(0.0), s.to_float(s.xor(scale, nan)), unit, s.splat(0.0))
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], index: usize) -> S::I {
        if !STORED {
            return word(s, block, 8 + 4 * index);
        }
        let codes = bits(s, block, 2 + index / 4 * 8 + index % 2 * 4, index / 2 % 2 * 4, 4, 0);
        s.lookup_bytes(&const { fp4_codes(CENTRE) }, codes)
    }
}

impl Unpack for NVFP4 {
    type Unpacked = Halved<false>;
    const STORED_BYTES: usize = Self::BYTES;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, block: &[u8], unpacked: &mut [u8]) {
        unroll!(S, group < 2, {
            s.store_words(s.bits(Self::unit(s, block, group)), &mut unpacked[4 * group * S::LANES..]);
        });
        unroll!(S, index < 8, {
            s.store_words(Self::codes(s, block, index), &mut unpacked[(8 + 4 * index) * S::LANES..]);
        });
    }
}

impl<const STORED: bool> Kernel for Halved<STORED> {
    type Input = Narrow;
    const BYTES: usize = if STORED { 18 } else { 40 };

    #[inline(always)]
    fn accumulate<S: Simd, const UNPACKED: bool, const V: usize, const T: usize>(
        s: S,
        tile: Tile<'_, Narrow>,
        sums: &mut [[S::F; V]; T],
    ) {
        tile.for_each_block::<S, UNPACKED, V, T>(
            Self::BYTES,
            #[inline(always)]
            |blocks| {
                unroll!(S, group < 2, {
                    blocks.prefetch::<S, UNPACKED>(s, group, 2);
                    Self::add_group(s, blocks.weights, blocks.inputs, group, sums);
                });
            },
        );
    }
}

impl<const STORED: bool> Halved<STORED> {
    #[inline(always)]
    fn add_group<S: Simd, const V: usize, const T: usize>(
        s: S,
        panels: [&[u8]; V],
        inputs: &[Narrow],
        group: usize,
        sums: &mut [[S::F; V]; T],
    ) {
        let mut products = [[s.splat_word(0); V]; T];
        unroll!(S, step < 4, {
            for v in 0..V {
                let codes = Self::codes(s, panels[v], 4 * group + step);
                for t in 0..T {
                    let values = s.splat_word(inputs[t].word(4 * group + step));
                    products[t][v] = s.dot_bytes(products[t][v], codes, values);
                }
            }
        });
        // Minus the centre, in the half that meets this group's sum.
        let centre = s.splat_word((-i32::from(CENTRE) & 0xffff) << (16 * group));
        for v in 0..V {
            let unit = Self::unit(s, panels[v], group);
            for t in 0..T {
                let bias = s.dot_halves(s.splat_word(inputs[t].sums(0, 1)), centre);
                let product = s.add_words(s.scale_sums(products[t][v], s.splat_word(ONES)), bias);
                let product = s.mul(unit, s.to_float(product));
                sums[t][v] = s.mul_add(product, s.splat(inputs[t].scale()), sums[t][v]);
            }
        }
    }
}
