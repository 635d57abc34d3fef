//! AVX2 with FMA and F16C, and AVX-VNNI.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

use super::{Dot, MAX_LANES, Simd, intrinsics, repeat_pattern, spread_pattern};

/// Proof that the processor has AVX2, FMA and F16C, and AVX-VNNI if `VNNI`.
#[derive(Clone, Copy)]
pub(crate) struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        present.then_some(Self(()))
    }
}

/// Hides a running sum from the optimizer, which would otherwise turn the chain into a tree and spill its leaves, and
/// move all of a block's prefetches to its start.
#[inline]
#[target_feature(enable = "avx2")]
fn keep_in_order(mut sums: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sums, options(nostack, preserves_flags)) };
    sums
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    const LANES: usize = 8;
    const DOT: Dot = if VNNI { Dot::Unsigned } else { Dot::Halves };
    type Base = Avx2<false>;
    type F = __m256;
    type I = __m256i;

    #[inline(always)]
    fn base(self) -> Avx2<false> {
        Avx2(())
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` exists only if the processor has these features.
        unsafe { if const { VNNI } { with_vnni(kernel) } else { enabled(kernel) } }
    }

    intrinsics! {
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn load(values: &[f32]) -> __m256 { _mm256_loadu_ps(values[..8].as_ptr()) }
        fn store(vector: __m256, values: &mut [f32]) { _mm256_storeu_ps(values[..8].as_mut_ptr(), vector) }
        fn load_f16(bytes: &[u8]) -> __m256 { _mm256_cvtph_ps(_mm_loadu_si128(bytes[..16].as_ptr().cast())) }
        fn load_bf16(bytes: &[u8]) -> __m256 {
            let halves = _mm_loadu_si128(bytes[..16].as_ptr().cast());
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves)))
        }
        fn store_f16(vector: __m256, bytes: &mut [u8]) {
            _mm_storeu_si128(bytes[..16].as_mut_ptr().cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector))
        }

        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn sub(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn max(a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
        fn min(a: __m256, b: __m256) -> __m256 { _mm256_min_ps(a, b) }
        fn select_less(a: __m256, b: __m256, then: __m256, otherwise: __m256) -> __m256 {
            _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps::<_CMP_LT_OQ>(a, b))
        }

        fn transpose(rows: &mut [__m256; MAX_LANES]) {
            // Squares of four within each half, and then the halves.
            for first in [0, 4] {
                let four = &mut rows[first..first + 4];
                let (a, b) = (_mm256_unpacklo_ps(four[0], four[1]), _mm256_unpacklo_ps(four[2], four[3]));
                let (c, d) = (_mm256_unpackhi_ps(four[0], four[1]), _mm256_unpackhi_ps(four[2], four[3]));
                (four[0], four[1]) = (_mm256_shuffle_ps::<0x44>(a, b), _mm256_shuffle_ps::<0xee>(a, b));
                (four[2], four[3]) = (_mm256_shuffle_ps::<0x44>(c, d), _mm256_shuffle_ps::<0xee>(c, d));
            }
            for i in 0..4 {
                let (a, b) = (rows[i], rows[i + 4]);
                (rows[i], rows[i + 4]) = (_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b));
            }
        }

        fn round(vector: __m256) -> __m256i { _mm256_cvtps_epi32(vector) }
        fn to_float(vector: __m256i) -> __m256 { _mm256_cvtepi32_ps(vector) }
        fn bits(vector: __m256) -> __m256i { _mm256_castps_si256(vector) }
        fn float_of_bits(vector: __m256i) -> __m256 { _mm256_castsi256_ps(vector) }
        fn widen_f16(vector: __m256i) -> __m256 {
            _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(vector), _mm256_extracti128_si256::<1>(vector)))
        }

        fn splat_word(word: i32) -> __m256i { _mm256_set1_epi32(word) }
        fn load_words(bytes: &[u8]) -> __m256i { _mm256_loadu_si256(bytes[..32].as_ptr().cast()) }
        fn load_bytes(bytes: &[u8]) -> __m256i { _mm256_cvtepu8_epi32(_mm_loadu_si64(bytes[..8].as_ptr())) }
        fn store_words(vector: __m256i, bytes: &mut [u8]) { _mm256_storeu_si256(bytes[..32].as_mut_ptr().cast(), vector) }
        fn store_narrowed(vector: __m256i, bytes: &mut [u8]) {
            let halves = _mm_packs_epi32(_mm256_castsi256_si128(vector), _mm256_extracti128_si256::<1>(vector));
            _mm_storeu_si64(bytes[..8].as_mut_ptr(), _mm_packs_epi16(halves, halves))
        }

        fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn xor(a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn shift(vector: __m256i, bits: i32) -> __m256i {
            let count = _mm_cvtsi32_si128(bits.abs());
            if bits < 0 { _mm256_srl_epi32(vector, count) } else { _mm256_sll_epi32(vector, count) }
        }
        fn add_words(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
        fn max_words(a: __m256i, b: __m256i) -> __m256i { _mm256_max_epi32(a, b) }
        fn add_halves(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi16(a, b) }
        fn mul_halves(a: __m256i, b: __m256i) -> __m256i { _mm256_mullo_epi16(a, b) }
        fn lookup_bytes(table: &[u8; 16], indices: __m256i) -> __m256i {
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())), indices)
        }
        fn repeat_byte(vector: __m256i, byte: usize) -> __m256i {
            let [a, b, c, d] = repeat_pattern(byte);
            _mm256_shuffle_epi8(vector, _mm256_setr_epi32(a, b, c, d, a, b, c, d))
        }
        fn spread_bytes(vector: __m256i, low: usize, high: usize) -> __m256i {
            let [a, b, c, d] = spread_pattern(low, high);
            _mm256_srai_epi16::<8>(_mm256_shuffle_epi8(vector, _mm256_setr_epi32(a, b, c, d, a, b, c, d)))
        }

        fn dot_bytes(sums: __m256i, codes: __m256i, values: __m256i) -> __m256i {
            keep_in_order(if const { VNNI } {
                _mm256_dpbusd_avx_epi32(sums, codes, values)
            } else {
                _mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, values))
            })
        }
        fn scale_sums(sums: __m256i, scale: __m256i) -> __m256i {
            if const { VNNI } { _mm256_mullo_epi32(sums, _mm256_srai_epi32::<16>(scale)) } else { _mm256_madd_epi16(sums, scale) }
        }
        fn dot_halves(a: __m256i, b: __m256i) -> __m256i { _mm256_madd_epi16(a, b) }
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &[u32; N], indices: __m256i) -> __m256i {
        const { assert!(N.is_power_of_two() && N <= 1 << 30) };
        let indices = self.and(indices, self.splat_word(N as i32 - 1));
        // SAFETY: `self` exists only if the processor has the instruction, and every index is below `N`.
        unsafe { _mm256_i32gather_epi32::<4>(table.as_ptr().cast(), indices) }
    }

    #[inline(always)]
    fn prefetch<T>(self, data: &[T], distance: usize) {
        // SAFETY: a prefetch is a hint that never faults, whatever its address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(data.as_ptr().cast::<i8>().wrapping_add(distance)) }
    }
}
