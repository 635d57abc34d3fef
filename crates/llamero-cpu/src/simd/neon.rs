//! NEON, with its dot products and matrix products where there are.
//!
//! A vector is two registers. That makes 16 vectors of eight lanes, so tiles and the order of sums are those of AVX2.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
// Before Rust 1.95, the intrinsics that reinterpret `f16` ask for a feature that converting them does not need.
use std::mem::transmute;

use super::{Dot, MAX_LANES, Simd, intrinsics, repeat_pattern, spread_pattern};

/// Proof that the processor has these extensions.
#[derive(Clone, Copy)]
pub(crate) struct Arm<const DOTPROD: bool, const I8MM: bool>(());

pub(crate) type Neon = Arm<false, false>;
pub(crate) type NeonDotprod = Arm<true, false>;
pub(crate) type NeonI8mm = Arm<true, true>;

impl<const DOTPROD: bool, const I8MM: bool> Arm<DOTPROD, I8MM> {
    pub fn detect() -> Option<Self> {
        let present = cfg!(target_endian = "little")
            && is_aarch64_feature_detected!("neon")
            && (!DOTPROD || is_aarch64_feature_detected!("dotprod"))
            && (!I8MM || is_aarch64_feature_detected!("i8mm"));
        present.then_some(Self(()))
    }
}

type F = [float32x4_t; 2];
type I = [int32x4_t; 2];

/// Evaluates `$body` for each register, with each name bound to that register of its vector.
macro_rules! both {
    ($($name:ident),+ => $body:expr) => {
        [{ $(let $name = $name[0];)+ $body }, { $(let $name = $name[1];)+ $body }]
    };
}

/// Defines functions that add to `sums` by one instruction, for those that stable Rust has no intrinsic of. They are
/// not marked pure, so that prefetches stay spread among them.
macro_rules! products {
    ($($name:ident: $feature:literal;)+) => {
        $(#[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
            // SAFETY: the instruction belongs to the feature, and touches only its registers.
            unsafe {
                asm!(
                    concat!(stringify!($name), " {0:v}.4s, {1:v}.16b, {2:v}.16b"),
                    inout(vreg) sums, in(vreg) a, in(vreg) b,
                    options(nomem, nostack, preserves_flags),
                );
            }
            sums
        })+
    };
}

products! {
    sdot: "dotprod";
    smmla: "i8mm";
}

/// [`sdot`] without the instruction. Two products fit in a half, since no activation is -128.
#[inline]
#[target_feature(enable = "neon")]
fn plain_dot(sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    let (a, b) = (vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
    vpadalq_s16(sums, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)))
}

/// The low 64 bits of both, and the high 64 bits of both.
#[inline]
#[target_feature(enable = "neon")]
fn zip_pairs(a: int32x4_t, b: int32x4_t) -> I {
    let (a, b) = (vreinterpretq_s64_s32(a), vreinterpretq_s64_s32(b));
    [vreinterpretq_s32_s64(vzip1q_s64(a, b)), vreinterpretq_s32_s64(vzip2q_s64(a, b))]
}

#[inline]
#[target_feature(enable = "neon")]
fn transpose_four([a, b, c, d]: [float32x4_t; 4]) -> [float32x4_t; 4] {
    let (ac, bd) = (vzipq_f32(a, c), vzipq_f32(b, d));
    let (low, high) = (vzipq_f32(ac.0, bd.0), vzipq_f32(ac.1, bd.1));
    [low.0, low.1, high.0, high.1]
}

/// The bytes of `table` that `indices` name, or zero beyond it.
#[inline]
#[target_feature(enable = "neon")]
fn shuffle(table: int32x4_t, indices: int32x4_t) -> int32x4_t {
    vreinterpretq_s32_u8(vqtbl1q_u8(vreinterpretq_u8_s32(table), vreinterpretq_u8_s32(indices)))
}

impl<const DOTPROD: bool, const I8MM: bool> Simd for Arm<DOTPROD, I8MM> {
    const LANES: usize = 8;
    const DOT: Dot = if I8MM { Dot::Squares } else { Dot::Signed };
    type Base = Neon;
    type F = F;
    type I = I;

    #[inline(always)]
    fn base(self) -> Neon {
        Arm(())
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[inline(never)]
        fn plain<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[target_feature(enable = "dotprod")]
        fn with_dotprod<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_i8mm<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` exists only if the processor has these features.
        unsafe {
            if const { I8MM } {
                with_i8mm(kernel)
            } else if const { DOTPROD } {
                with_dotprod(kernel)
            } else {
                plain(kernel)
            }
        }
    }

    intrinsics! {
        fn splat(value: f32) -> F { [vdupq_n_f32(value); 2] }
        fn load(values: &[f32]) -> F { values[..8].as_ptr().cast::<F>().read_unaligned() }
        fn store(vector: F, values: &mut [f32]) { values[..8].as_mut_ptr().cast::<F>().write_unaligned(vector) }
        fn load_f16(bytes: &[u8]) -> F {
            let halves = bytes[..16].as_ptr().cast::<[uint16x4_t; 2]>().read_unaligned();
            both!(halves => vcvt_f32_f16(transmute::<uint16x4_t, float16x4_t>(halves)))
        }
        fn load_bf16(bytes: &[u8]) -> F {
            let halves = bytes[..16].as_ptr().cast::<[uint16x4_t; 2]>().read_unaligned();
            both!(halves => vreinterpretq_f32_u32(vshll_n_u16::<16>(halves)))
        }
        fn store_f16(vector: F, bytes: &mut [u8]) {
            bytes[..16].as_mut_ptr().cast::<[uint16x4_t; 2]>().write_unaligned(both!(vector => transmute::<float16x4_t, uint16x4_t>(vcvt_f16_f32(vector))))
        }

        fn add(a: F, b: F) -> F { both!(a, b => vaddq_f32(a, b)) }
        fn sub(a: F, b: F) -> F { both!(a, b => vsubq_f32(a, b)) }
        fn mul(a: F, b: F) -> F { both!(a, b => vmulq_f32(a, b)) }
        fn div(a: F, b: F) -> F { both!(a, b => vdivq_f32(a, b)) }
        fn mul_add(a: F, b: F, c: F) -> F { both!(a, b, c => vfmaq_f32(c, a, b)) }
        // The instructions of these names treat NaN differently.
        fn max(a: F, b: F) -> F { both!(a, b => vbslq_f32(vcgtq_f32(a, b), a, b)) }
        fn min(a: F, b: F) -> F { both!(a, b => vbslq_f32(vcltq_f32(a, b), a, b)) }
        fn select_less(a: F, b: F, then: F, otherwise: F) -> F {
            both!(a, b, then, otherwise => vbslq_f32(vcltq_f32(a, b), then, otherwise))
        }

        fn transpose(rows: &mut [F; MAX_LANES]) {
            let before = *rows;
            for (down, across) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                let four = &before[4 * down..];
                let square = transpose_four([four[0][across], four[1][across], four[2][across], four[3][across]]);
                for (row, values) in rows[4 * across..].iter_mut().zip(square) {
                    row[down] = values;
                }
            }
        }

        fn round(vector: F) -> I { both!(vector => vcvtnq_s32_f32(vector)) }
        fn to_float(vector: I) -> F { both!(vector => vcvtq_f32_s32(vector)) }
        fn bits(vector: F) -> I { both!(vector => vreinterpretq_s32_f32(vector)) }
        fn float_of_bits(vector: I) -> F { both!(vector => vreinterpretq_f32_s32(vector)) }
        fn widen_f16(vector: I) -> F { both!(vector => vcvt_f32_f16(transmute::<int16x4_t, float16x4_t>(vmovn_s32(vector)))) }

        fn splat_word(word: i32) -> I { [vdupq_n_s32(word); 2] }
        fn load_words(bytes: &[u8]) -> I { bytes[..32].as_ptr().cast::<I>().read_unaligned() }
        fn load_bytes(bytes: &[u8]) -> I {
            let halves = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(bytes[..8].as_ptr())));
            [vmovl_s16(vget_low_s16(halves)), vmovl_high_s16(halves)]
        }
        fn store_words(vector: I, bytes: &mut [u8]) { bytes[..32].as_mut_ptr().cast::<I>().write_unaligned(vector) }
        fn store_narrowed(vector: I, bytes: &mut [u8]) {
            vst1_s8(bytes[..8].as_mut_ptr().cast(), vqmovn_s16(vqmovn_high_s32(vqmovn_s32(vector[0]), vector[1])))
        }

        fn and(a: I, b: I) -> I { both!(a, b => vandq_s32(a, b)) }
        fn or(a: I, b: I) -> I { both!(a, b => vorrq_s32(a, b)) }
        fn xor(a: I, b: I) -> I { both!(a, b => veorq_s32(a, b)) }
        fn shift(vector: I, bits: i32) -> I {
            both!(vector => vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(vector), vdupq_n_s32(bits))))
        }
        fn add_words(a: I, b: I) -> I { both!(a, b => vaddq_s32(a, b)) }
        fn max_words(a: I, b: I) -> I { both!(a, b => vmaxq_s32(a, b)) }
        fn add_halves(a: I, b: I) -> I {
            both!(a, b => vreinterpretq_s32_s16(vaddq_s16(vreinterpretq_s16_s32(a), vreinterpretq_s16_s32(b))))
        }
        fn mul_halves(a: I, b: I) -> I {
            both!(a, b => vreinterpretq_s32_s16(vmulq_s16(vreinterpretq_s16_s32(a), vreinterpretq_s16_s32(b))))
        }
        fn lookup_bytes(table: &[u8; 16], indices: I) -> I {
            both!(indices => shuffle(vreinterpretq_s32_u8(vld1q_u8(table.as_ptr())), indices))
        }
        fn repeat_byte(vector: I, byte: usize) -> I {
            both!(vector => shuffle(vector, vld1q_s32(repeat_pattern(byte).as_ptr())))
        }
        fn spread_bytes(vector: I, low: usize, high: usize) -> I {
            let pattern = vld1q_s32(spread_pattern(low, high).as_ptr());
            both!(vector => vreinterpretq_s32_s16(vshrq_n_s16::<8>(vreinterpretq_s16_s32(shuffle(vector, pattern)))))
        }

        fn dot_bytes(sums: I, codes: I, values: I) -> I {
            both!(sums, codes, values => if const { DOTPROD } { sdot(sums, codes, values) } else { plain_dot(sums, codes, values) })
        }
        fn scale_sums(sums: I, scale: I) -> I { both!(sums, scale => vmulq_s32(sums, vshrq_n_s32::<16>(scale))) }
        fn dot_halves(a: I, b: I) -> I {
            both!(a, b => {
                let (a, b) = (vreinterpretq_s16_s32(a), vreinterpretq_s16_s32(b));
                vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))
            })
        }

        // Each register of the result has two rows for both tokens.
        fn weave(sums: [I; 2]) -> [I; 2] {
            let [a, b] = sums;
            let [low, high] = both!(a, b => zip_pairs(a, b));
            [[low[0], high[0]], [low[1], high[1]]]
        }
    }

    #[inline(always)]
    fn dot_square(self, sums: [I; 2], [first, second]: [I; 2], tokens: [[i32; 2]; 2]) -> [I; 2] {
        assert!(I8MM);
        // SAFETY: `self` proves the instructions, and the load is of the four words of `tokens`.
        unsafe {
            let tokens = vld1q_s32(tokens.as_flattened().as_ptr());
            let rows = [
                both!(first, second => vzip1q_s32(first, second)),
                both!(first, second => vzip2q_s32(first, second)),
            ];
            both!(sums, rows => both!(sums, rows => smmla(sums, tokens, rows)))
        }
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &[u32; N], indices: I) -> I {
        let mut words = [0u32; 8];
        self.store_words(indices, bytemuck::cast_slice_mut(&mut words));
        self.load_words(bytemuck::cast_slice(&words.map(|index| table[index as usize % N])))
    }

    #[inline(always)]
    fn prefetch<T>(self, data: &[T], distance: usize) {
        let address = data.as_ptr().addr().wrapping_add(distance);
        // SAFETY: a prefetch is a hint that never faults, whatever its address.
        unsafe { asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nomem, nostack, preserves_flags)) }
    }
}
