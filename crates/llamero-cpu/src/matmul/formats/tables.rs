//! The types whose 4-bit codes index a table of 16 levels, which one byte shuffle looks up.

use llamero_quant::codebooks::{FP4, IQ4};

use super::{Signed, centred_scale, field, nibbles, scaled_f16};
use crate::matmul::input::{Narrow, Wide};
use crate::matmul::integer::{Format, ONES, word};
use crate::matmul::shape::{Nibbles, Single};
use crate::simd::Simd;

/// `(level >> shift & mask) + centre` for each level.
const fn table(levels: [i8; 16], shift: u32, mask: i8, centre: i8) -> [u8; 16] {
    let (mut codes, mut index) = ([0; 16], 0);
    while index < 16 {
        codes[index] = ((levels[index] >> shift) & mask).wrapping_add(centre) as u8;
        index += 1;
    }
    codes
}

/// The two parts of each IQ4 level, for [`Nibbles`].
const fn iq4_parts(centre: i8) -> [[u8; 16]; 2] {
    [table(IQ4, 0, 15, 0), table(IQ4, 4, !0, centre)]
}

/// [`Signed::bytes`] for these IQ4 codes.
#[inline(always)]
fn iq4_bytes<S: Simd>(s: S, codes: S::I, centre: u8) -> S::I {
    s.lookup_bytes(
        &const { [table(IQ4, 0, !0, 0), table(IQ4, 0, !0, i8::MIN)] }[usize::from(centre > 0)],
        codes,
    )
}

pub(super) const fn fp4_codes(centre: i8) -> [u8; 16] {
    table(FP4, 0, !0, centre)
}

pub struct IQ4NL;

impl Format for IQ4NL {
    type Shape = Nibbles<Narrow, 8>;
    const BYTES: usize = 18;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        s.lookup_bytes(&const { iq4_parts(8) }[run], nibbles(s, block, 2, step))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, _: &[u8], run: usize) -> S::I {
        s.splat_word(ONES << (4 * run))
    }
}

impl Signed for IQ4NL {
    #[inline(always)]
    fn bytes<S: Simd>(s: S, block: &[u8], _: usize, step: usize, centre: u8) -> S::I {
        iq4_bytes(s, nibbles(s, block, 2, step), centre)
    }
}

pub struct IQ4XS;

impl Format for IQ4XS {
    type Shape = Nibbles<Wide, 32>;
    const BYTES: usize = 136;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], run: usize, step: usize) -> S::I {
        s.lookup_bytes(&const { iq4_parts(32) }[run % 2], nibbles(s, block, 8 + run / 2 * 16, step))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        // Loaded as a bf16, the field of high bits lands in the top half of a word.
        let (group, high) = (run / 2, s.bits(s.load_bf16(&block[2 * S::LANES..])));
        let six_bits =
            s.or(field(s, word(s, block, 4), 4 * group, 4, 2), field(s, high, 16 + 2 * group, 2, 6));
        s.mul_halves(centred_scale(s, six_bits, 0), s.splat_word(ONES << (run % 2 * 4)))
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        scaled_f16(s, block, 0, 1.0 / 4.0)
    }
}

impl Signed for IQ4XS {
    #[inline(always)]
    fn bytes<S: Simd>(s: S, block: &[u8], group: usize, step: usize, centre: u8) -> S::I {
        iq4_bytes(s, nibbles(s, block, 8 + group * 16, step), centre)
    }
}

pub struct MXFP4;

impl Format for MXFP4 {
    type Shape = Single<16>;
    const BYTES: usize = 17;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _: usize, step: usize) -> S::I {
        s.lookup_bytes(&const { fp4_codes(16) }, nibbles(s, block, 1, step))
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        // `2^(e - 128)`. For 0 and 1 it is subnormal, and those are the only two for which the second form is larger.
        let e = s.load_bytes(block);
        let (normal, subnormal) = (s.add_words(e, s.splat_word(-1)), s.add_words(e, s.splat_word(1)));
        s.float_of_bits(s.max_words(s.shift(normal, 23), s.shift(subnormal, 21)))
    }
}
