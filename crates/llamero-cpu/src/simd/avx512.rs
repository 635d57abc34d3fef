//! AVX-512 F, BW, DQ and VL.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

use super::{Avx2, MAX_LANES, Simd, intrinsics, repeat_pattern, spread_pattern};

/// Proof that the processor has AVX-512 F, BW, DQ and VL.
#[derive(Clone, Copy)]
pub(crate) struct Avx512(Avx2);

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        Avx2::detect().filter(|_| present).map(Self)
    }
}

/// Hides a running sum from the optimizer, which would otherwise turn the chain into a tree and spill its leaves.
#[inline]
#[target_feature(enable = "avx512f")]
fn keep_in_order(mut sums: __m512i) -> __m512i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(zmm_reg) sums, options(nostack, preserves_flags)) };
    sums
}

impl Simd for Avx512 {
    const LANES: usize = 16;
    type F = __m512;
    type I = __m512i;

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` exists only if the processor has these features.
        unsafe { enabled(kernel) }
    }

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(values: &[f32]) -> __m512 { _mm512_loadu_ps(values[..16].as_ptr()) }
        fn store(vector: __m512, values: &mut [f32]) { _mm512_storeu_ps(values[..16].as_mut_ptr(), vector) }
        fn load_f16(bytes: &[u8]) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(bytes[..32].as_ptr().cast())) }
        fn load_bf16(bytes: &[u8]) -> __m512 {
            let halves = _mm256_loadu_si256(bytes[..32].as_ptr().cast());
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves)))
        }
        fn store_f16(vector: __m512, bytes: &mut [u8]) {
            _mm256_storeu_si256(bytes[..32].as_mut_ptr().cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector))
        }

        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn select_less(a: __m512, b: __m512, then: __m512, otherwise: __m512) -> __m512 {
            _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), otherwise, then)
        }

        fn transpose(rows: &mut [__m512; MAX_LANES]) {
            // Squares of four within each quarter, and then the quarters.
            for first in [0, 4, 8, 12] {
                let four = &mut rows[first..first + 4];
                let (a, b) = (_mm512_unpacklo_ps(four[0], four[1]), _mm512_unpacklo_ps(four[2], four[3]));
                let (c, d) = (_mm512_unpackhi_ps(four[0], four[1]), _mm512_unpackhi_ps(four[2], four[3]));
                (four[0], four[1]) = (_mm512_shuffle_ps::<0x44>(a, b), _mm512_shuffle_ps::<0xee>(a, b));
                (four[2], four[3]) = (_mm512_shuffle_ps::<0x44>(c, d), _mm512_shuffle_ps::<0xee>(c, d));
            }
            for i in 0..4 {
                let four = [rows[i], rows[i + 4], rows[i + 8], rows[i + 12]];
                let (a, b) = (_mm512_shuffle_f32x4::<0x44>(four[0], four[1]), _mm512_shuffle_f32x4::<0x44>(four[2], four[3]));
                let (c, d) = (_mm512_shuffle_f32x4::<0xee>(four[0], four[1]), _mm512_shuffle_f32x4::<0xee>(four[2], four[3]));
                (rows[i], rows[i + 4]) = (_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b));
                (rows[i + 8], rows[i + 12]) = (_mm512_shuffle_f32x4::<0x88>(c, d), _mm512_shuffle_f32x4::<0xdd>(c, d));
            }
        }

        fn round(vector: __m512) -> __m512i { _mm512_cvtps_epi32(vector) }
        fn to_float(vector: __m512i) -> __m512 { _mm512_cvtepi32_ps(vector) }
        fn bits(vector: __m512) -> __m512i { _mm512_castps_si512(vector) }
        fn float_of_bits(vector: __m512i) -> __m512 { _mm512_castsi512_ps(vector) }
        fn widen_f16(vector: __m512i) -> __m512 { _mm512_cvtph_ps(_mm512_cvtepi32_epi16(vector)) }

        fn splat_word(word: i32) -> __m512i { _mm512_set1_epi32(word) }
        fn load_words(bytes: &[u8]) -> __m512i { _mm512_loadu_si512(bytes[..64].as_ptr().cast()) }
        fn load_bytes(bytes: &[u8]) -> __m512i { _mm512_cvtepu8_epi32(_mm_loadu_si128(bytes[..16].as_ptr().cast())) }
        fn store_words(vector: __m512i, bytes: &mut [u8]) { _mm512_storeu_si512(bytes[..64].as_mut_ptr().cast(), vector) }
        fn store_narrowed(vector: __m512i, bytes: &mut [u8]) {
            _mm_storeu_si128(bytes[..16].as_mut_ptr().cast(), _mm512_cvtsepi32_epi8(vector))
        }

        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn shift(vector: __m512i, bits: i32) -> __m512i {
            let count = _mm_cvtsi32_si128(bits.abs());
            if bits < 0 { _mm512_srl_epi32(vector, count) } else { _mm512_sll_epi32(vector, count) }
        }
        fn add_words(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn max_words(a: __m512i, b: __m512i) -> __m512i { _mm512_max_epi32(a, b) }
        fn add_halves(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi16(a, b) }
        fn mul_halves(a: __m512i, b: __m512i) -> __m512i { _mm512_mullo_epi16(a, b) }
        fn lookup_bytes(table: &[u8; 16], indices: __m512i) -> __m512i {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())), indices)
        }
        fn repeat_byte(vector: __m512i, byte: usize) -> __m512i {
            let [a, b, c, d] = repeat_pattern(byte);
            _mm512_shuffle_epi8(vector, _mm512_broadcast_i32x4(_mm_setr_epi32(a, b, c, d)))
        }
        fn spread_bytes(vector: __m512i, low: usize, high: usize) -> __m512i {
            let [a, b, c, d] = spread_pattern(low, high);
            _mm512_srai_epi16::<8>(_mm512_shuffle_epi8(vector, _mm512_broadcast_i32x4(_mm_setr_epi32(a, b, c, d))))
        }

        fn dot_bytes(sums: __m512i, codes: __m512i, values: __m512i) -> __m512i {
            keep_in_order(_mm512_add_epi16(sums, _mm512_maddubs_epi16(codes, values)))
        }
        fn dot_halves(a: __m512i, b: __m512i) -> __m512i { _mm512_madd_epi16(a, b) }
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &[u32; N], indices: __m512i) -> __m512i {
        const { assert!(N.is_power_of_two() && N <= 1 << 30) };
        let indices = self.and(indices, self.splat_word(N as i32 - 1));
        // SAFETY: `self` exists only if the processor has the instruction, and every index is below `N`.
        unsafe { _mm512_i32gather_epi32::<4>(indices, table.as_ptr().cast()) }
    }

    #[inline(always)]
    fn prefetch<T>(self, data: &[T], distance: usize) {
        self.0.prefetch(data, distance);
    }
}
