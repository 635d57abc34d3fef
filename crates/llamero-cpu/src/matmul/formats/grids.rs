//! The IQ1, IQ2 and IQ3 types, whose codes number the points of a grid.
//!
//! A gather finds each row's point, as the index of each value's level. A byte shuffle then turns that index, with the
//! bit that flips the value, into a code. This costs more than multiplying does, so these types are always unpacked.

use std::marker::PhantomData;

use llamero_quant::codebooks::{self, Grid};

use super::{field, scaled_f16, splat_byte};
use crate::matmul::Unpack;
use crate::matmul::integer::{Integer, word};
use crate::matmul::shape::{Eager, Long, Shape, Short};
use crate::matmul::unpacked::Unpacked;
use crate::simd::{Simd, unroll};

/// The bit of a byte that says its value is flipped. The index of its level lies below.
const FLIP: usize = 3;

/// Where a type keeps the parts of its 32 octets of values, which make eight groups.
pub(in crate::matmul) trait Octets {
    type Shape: Shape;
    const BYTES: usize;
    /// The weight for each level and [`FLIP`], plus the shape's centre.
    const CODES: [u8; 16];

    /// The index of each value's level, a byte each.
    fn levels<S: Simd>(s: S, block: &[u8], octet: usize) -> [S::I; 2];

    /// The [`FLIP`] of each value of a group.
    fn flips<S: Simd>(s: S, block: &[u8], group: usize) -> [S::I; 8];

    /// The stored scale of a run, at bit 1 of a word.
    fn doubled_scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I;

    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F;
}

pub struct Points<F>(PhantomData<F>);

impl<F: Octets> Unpack for Points<F> {
    type Unpacked = Integer<Unpacked<F::Shape>>;
    const STORED_BYTES: usize = F::BYTES;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, block: &[u8], unpacked: &mut [u8]) {
        Unpacked::<F::Shape>::set_unit(s, unpacked, F::unit(s, block));
        unroll!(S, run < F::Shape::RUNS, {
            let odd = s.or(F::doubled_scale(s, block, run), s.splat_word(1));
            Unpacked::<F::Shape>::set_scale(s, unpacked, run, s.or(odd, s.shift(odd, 16)));
        });
        unroll!(S, group < 8, { unpack_group::<S, F>(s, block, group, unpacked) });
    }
}

#[inline(always)]
fn unpack_group<S: Simd, F: Octets>(s: S, block: &[u8], group: usize, unpacked: &mut [u8]) {
    let (flips, steps) = (F::flips(s, block, group), F::Shape::STEPS);
    for (octet, flips) in (4 * group..).zip(flips.as_chunks::<2>().0) {
        let levels = F::levels(s, block, octet);
        for half in 0..2 {
            let (codes, index) =
                (s.lookup_bytes(&F::CODES, s.or(levels[half], flips[half])), 2 * octet + half);
            Unpacked::<F::Shape>::set_codes(s, unpacked, index / steps, index % steps, codes);
        }
    }
}

/// A word for each point. The level of value `i` is in byte `i % 4`: low for the first four values, then high.
const fn gather_table<const N: usize, const POINTS: usize>(grid: Grid<N>) -> [u32; POINTS] {
    assert!(grid.points() == POINTS);
    let (mut table, mut at) = ([0; POINTS], 0);
    while at < N * POINTS {
        let (point, value) = (at / N, at % N);
        table[point] |= (grid.level(point, value) as u32) << (value % 4 * 8 + value / 4 * 4);
        at += 1;
    }
    table
}

static IQ1_TABLE: [u32; 2048] = gather_table(codebooks::IQ1);
static IQ2_XXS_TABLE: [u32; 256] = gather_table(codebooks::IQ2_XXS);
static IQ2_XS_TABLE: [u32; 512] = gather_table(codebooks::IQ2_XS);
static IQ2_S_TABLE: [u32; 1024] = gather_table(codebooks::IQ2_S);
static IQ3_XXS_TABLE: [u32; 256] = gather_table(codebooks::IQ3_XXS);
static IQ3_S_TABLE: [u32; 512] = gather_table(codebooks::IQ3_S);

/// [`Octets::CODES`] where a flip negates a level. Every level is a multiple of `divisor`.
const fn signed_codes(levels: &[i8], divisor: i8, centre: i8) -> [u8; 16] {
    let (mut codes, mut index) = ([0; 16], 0);
    while index < levels.len() {
        assert!(levels[index] % divisor == 0);
        codes[index] = (centre + levels[index] / divisor) as u8;
        codes[index | (1 << FLIP)] = (centre - levels[index] / divisor) as u8;
        index += 1;
    }
    codes
}

const IQ2_CODES: [u8; 16] = signed_codes(codebooks::IQ2_S.levels, 1, 64);
/// In eighths: 32, plus -8, 0 or 8, plus 1 or, if flipped, -1.
const IQ1_CODES: [u8; 16] = [25, 33, 41, 0, 0, 0, 0, 0, 23, 31, 39, 0, 0, 0, 0, 0];

/// `count` bits from bit `from` of the little-endian words at `offset`, moved to bit `to`. They lie in one word.
#[inline(always)]
fn stored<S: Simd>(s: S, block: &[u8], offset: usize, from: usize, count: usize, to: usize) -> S::I {
    field(s, word(s, block, offset + from / 32 * 4), from % 32, count, to)
}

/// Byte `index` after `offset`.
#[inline(always)]
fn byte<S: Simd>(s: S, block: &[u8], offset: usize, index: usize) -> S::I {
    stored(s, block, offset, 8 * index, 8, 0)
}

/// [`Octets::levels`] for a point of eight values.
#[inline(always)]
fn eight_levels<S: Simd, const POINTS: usize>(s: S, table: &[u32; POINTS], point: S::I) -> [S::I; 2] {
    let (levels, mask) = (s.gather(table, point), splat_byte(s, 15));
    [s.and(levels, mask), s.and(s.shift(levels, -4), mask)]
}

/// [`Octets::flips`] from a byte of signs for each octet.
#[inline(always)]
fn spread_signs<S: Simd>(s: S, signs: S::I) -> [S::I; 8] {
    const IF_NOT_ZERO: [u8; 16] = {
        let mut flips = [1 << FLIP; 16];
        flips[0] = 0;
        flips
    };
    let mut flips = [signs; 8];
    for (step, flips) in flips.iter_mut().enumerate() {
        let four = s.repeat_byte(s.shift(signs, step as i32 % 2 * -4), step / 2);
        *flips = s.lookup_bytes(&IF_NOT_ZERO, s.and(four, s.splat_word(0x0804_0201)));
    }
    flips
}

/// [`spread_signs`] for types that store seven signs, and leave the eighth to make their number even. Those of octet
/// `i` are at bit `from[i]` of the words at `offset`.
#[inline(always)]
fn spread_even_signs<S: Simd>(s: S, block: &[u8], offset: usize, from: [usize; 4]) -> [S::I; 8] {
    const PARITY: [u8; 16] = [0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0];
    let mut sevens = s.splat_word(0);
    for (octet, from) in from.into_iter().enumerate() {
        sevens = s.or(sevens, stored(s, block, offset, from, 7, 8 * octet));
    }
    let folded = s.and(s.xor(sevens, s.shift(sevens, -4)), splat_byte(s, 15));
    spread_signs(s, s.or(sevens, s.lookup_bytes(&PARITY, folded)))
}

pub struct IQ1S;

impl Octets for IQ1S {
    type Shape = Long;
    const BYTES: usize = 50;
    const CODES: [u8; 16] = IQ1_CODES;

    #[inline(always)]
    fn levels<S: Simd>(s: S, block: &[u8], octet: usize) -> [S::I; 2] {
        let high = stored(s, block, 34, octet / 4 * 16 + octet % 4 * 3, 3, 8);
        eight_levels(s, &IQ1_TABLE, s.or(byte(s, block, 2, octet), high))
    }

    #[inline(always)]
    fn flips<S: Simd>(s: S, block: &[u8], group: usize) -> [S::I; 8] {
        [s.repeat_byte(stored(s, block, 34, 16 * group + 15, 1, FLIP), 0); 8]
    }

    #[inline(always)]
    fn doubled_scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        stored(s, block, 34, 16 * run + 12, 3, 1)
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        scaled_f16(s, block, 0, 1.0 / 8.0)
    }
}

pub struct IQ1M;

impl Octets for IQ1M {
    type Shape = Short;
    const BYTES: usize = 56;
    const CODES: [u8; 16] = IQ1_CODES;

    #[inline(always)]
    fn levels<S: Simd>(s: S, block: &[u8], octet: usize) -> [S::I; 2] {
        eight_levels(s, &IQ1_TABLE, s.or(byte(s, block, 0, octet), stored(s, block, 32, 4 * octet, 3, 8)))
    }

    #[inline(always)]
    fn flips<S: Simd>(s: S, block: &[u8], group: usize) -> [S::I; 8] {
        let mut flips = [s.splat_word(0); 8];
        for (octet, flips) in flips.as_chunks_mut().0.iter_mut().enumerate() {
            *flips = [s.repeat_byte(stored(s, block, 32, 16 * group + 4 * octet + 3, 1, FLIP), 0); 2];
        }
        flips
    }

    #[inline(always)]
    fn doubled_scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        stored(s, block, 48, run / 4 * 16 + run % 4 * 3, 3, 1)
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        let mut d = s.splat_word(0);
        unroll!(S, part < 4, { d = s.or(d, stored(s, block, 48, 16 * part + 12, 4, 4 * part)) });
        s.mul(s.widen_f16(d), s.splat(1.0 / 8.0))
    }
}

pub struct IQ2XXS;

impl Octets for IQ2XXS {
    type Shape = Eager;
    const BYTES: usize = 66;
    const CODES: [u8; 16] = IQ2_CODES;

    #[inline(always)]
    fn levels<S: Simd>(s: S, block: &[u8], octet: usize) -> [S::I; 2] {
        eight_levels(s, &IQ2_XXS_TABLE, byte(s, block, 2 + octet / 4 * 8, octet % 4))
    }

    #[inline(always)]
    fn flips<S: Simd>(s: S, block: &[u8], group: usize) -> [S::I; 8] {
        spread_even_signs(s, block, 6 + 8 * group, [0, 7, 14, 21])
    }

    #[inline(always)]
    fn doubled_scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        stored(s, block, 6 + run / 2 * 8, 28, 4, 1)
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        scaled_f16(s, block, 0, 1.0 / 8.0)
    }
}

pub struct IQ2XS;

impl Octets for IQ2XS {
    type Shape = Eager;
    const BYTES: usize = 74;
    const CODES: [u8; 16] = IQ2_CODES;

    #[inline(always)]
    fn levels<S: Simd>(s: S, block: &[u8], octet: usize) -> [S::I; 2] {
        eight_levels(s, &IQ2_XS_TABLE, stored(s, block, 2, 16 * octet, 9, 0))
    }

    #[inline(always)]
    fn flips<S: Simd>(s: S, block: &[u8], group: usize) -> [S::I; 8] {
        spread_even_signs(s, block, 2 + 8 * group, [9, 25, 41, 57])
    }

    #[inline(always)]
    fn doubled_scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        stored(s, block, 66, 4 * run, 4, 1)
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        scaled_f16(s, block, 0, 1.0 / 8.0)
    }
}

pub struct IQ2S;

impl Octets for IQ2S {
    type Shape = Eager;
    const BYTES: usize = 82;
    const CODES: [u8; 16] = IQ2_CODES;

    #[inline(always)]
    fn levels<S: Simd>(s: S, block: &[u8], octet: usize) -> [S::I; 2] {
        eight_levels(s, &IQ2_S_TABLE, s.or(byte(s, block, 2, octet), stored(s, block, 66, 2 * octet, 2, 8)))
    }

    #[inline(always)]
    fn flips<S: Simd>(s: S, block: &[u8], group: usize) -> [S::I; 8] {
        spread_signs(s, word(s, block, 34 + 4 * group))
    }

    #[inline(always)]
    fn doubled_scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        stored(s, block, 74, 4 * run, 4, 1)
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        scaled_f16(s, block, 0, 1.0 / 8.0)
    }
}

/// Its levels are all even, and halving them lets four steps add up before they widen.
pub struct IQ3XXS;

impl Octets for IQ3XXS {
    type Shape = Short;
    const BYTES: usize = 98;
    const CODES: [u8; 16] = signed_codes(codebooks::IQ3_XXS.levels, 2, 32);

    #[inline(always)]
    fn levels<S: Simd>(s: S, block: &[u8], octet: usize) -> [S::I; 2] {
        let (first, second) = (byte(s, block, 2, 2 * octet), byte(s, block, 2, 2 * octet + 1));
        [s.gather(&IQ3_XXS_TABLE, first), s.gather(&IQ3_XXS_TABLE, second)]
    }

    #[inline(always)]
    fn flips<S: Simd>(s: S, block: &[u8], group: usize) -> [S::I; 8] {
        spread_even_signs(s, block, 66 + 4 * group, [0, 7, 14, 21])
    }

    #[inline(always)]
    fn doubled_scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        stored(s, block, 66 + run / 2 * 4, 28, 4, 1)
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        scaled_f16(s, block, 0, 2.0 / 4.0)
    }
}

pub struct IQ3S;

impl Octets for IQ3S {
    type Shape = Long;
    const BYTES: usize = 110;
    const CODES: [u8; 16] = signed_codes(codebooks::IQ3_S.levels, 1, 32);

    #[inline(always)]
    fn levels<S: Simd>(s: S, block: &[u8], octet: usize) -> [S::I; 2] {
        let mut levels = [s.splat_word(0); 2];
        for (index, levels) in (2 * octet..).zip(&mut levels) {
            let point = s.or(byte(s, block, 2, index), stored(s, block, 66, index, 1, 8));
            *levels = s.gather(&IQ3_S_TABLE, point);
        }
        levels
    }

    #[inline(always)]
    fn flips<S: Simd>(s: S, block: &[u8], group: usize) -> [S::I; 8] {
        spread_signs(s, word(s, block, 74 + 4 * group))
    }

    #[inline(always)]
    fn doubled_scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        stored(s, block, 106, 4 * run, 4, 1)
    }

    #[inline(always)]
    fn unit<S: Simd>(s: S, block: &[u8]) -> S::F {
        s.load_f16(block)
    }
}
