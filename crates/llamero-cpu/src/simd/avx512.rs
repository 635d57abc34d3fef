//! AVX-512 F, BW, DQ and VL, with VNNI and BF16 where there are.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

use super::{Avx2, Dot, MAX_LANES, Simd, intrinsics, repeat_pattern, spread_pattern};

/// Proof that the processor has AVX-512 F, BW, DQ and VL, and VNNI if `VNNI`.
#[derive(Clone, Copy)]
pub(crate) struct Avx512<const VNNI: bool> {
    avx2: Avx2<false>,
    /// Proof of BF16. As a constant, it would have every other kernel compiled once more.
    has_bf16: bool,
}

impl<const VNNI: bool> Avx512<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && (!VNNI || is_x86_feature_detected!("avx512vnni"));
        Avx2::detect().filter(|_| present).map(|avx2| Self { avx2, has_bf16: false })
    }
}

impl Avx512<true> {
    pub fn detect_bf16() -> Option<Self> {
        Self::detect()
            .filter(|_| is_x86_feature_detected!("avx512bf16"))
            .map(|s| Self { has_bf16: true, ..s })
    }
}

/// As an intrinsic, it would be inlined only into kernels that are compiled for BF16.
///
/// # Safety
/// The processor must have AVX-512 BF16.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn dpbf16(mut sums: __m512, a: __m512i, b: __m512i) -> __m512 {
    // SAFETY: the caller vouches for the instruction, which touches only its registers.
    unsafe {
        asm!("vdpbf16ps {0}, {1}, {2}", inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
    }
    sums
}

/// [`Simd::gather`] from 256 words: a permute for each part, and then a tree of blends. On Zen 5 that makes
/// decoding a quarter faster than a gather does, but with 512 words it is slower.
///
/// # Safety
/// The processor must have AVX-512 F.
#[inline(always)]
unsafe fn select(table: &[[i32; 32]], indices: __m512i) -> __m512i {
    let mut found = [indices; 8];
    // SAFETY: the caller vouches for the instructions, and each load is of half a part.
    unsafe {
        for (found, part) in found.iter_mut().zip(table) {
            let (low, high) = (_mm512_loadu_epi32(part.as_ptr()), _mm512_loadu_epi32(part[16..].as_ptr()));
            *found = _mm512_permutex2var_epi32(low, indices, high);
        }
        for level in 0..table.len().ilog2() {
            let is_odd = _mm512_test_epi32_mask(indices, _mm512_set1_epi32(32 << level));
            for pair in 0..table.len() >> (level + 1) {
                found[pair] = _mm512_mask_blend_epi32(is_odd, found[2 * pair], found[2 * pair + 1]);
            }
        }
    }
    found[0]
}

/// Hides a running sum from the optimizer, which would otherwise turn the chain into a tree and spill its leaves, and
/// move all of a block's prefetches to its start.
#[inline]
#[target_feature(enable = "avx512f")]
fn keep_in_order(mut sums: __m512i) -> __m512i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(zmm_reg) sums, options(nostack, preserves_flags)) };
    sums
}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    const LANES: usize = 16;
    const DOT: Dot = if VNNI { Dot::Unsigned } else { Dot::Halves };
    type Base = Avx512<false>;
    type F = __m512;
    type I = __m512i;

    #[inline(always)]
    fn base(self) -> Avx512<false> {
        Avx512 { avx2: self.avx2, has_bf16: false }
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,avx512vnni")]
        fn with_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` exists only if the processor has these features.
        unsafe { if const { VNNI } { with_vnni(kernel) } else { enabled(kernel) } }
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
            keep_in_order(if const { VNNI } {
                _mm512_dpbusd_epi32(sums, codes, values)
            } else {
                _mm512_add_epi16(sums, _mm512_maddubs_epi16(codes, values))
            })
        }
        fn scale_sums(sums: __m512i, scale: __m512i) -> __m512i {
            if const { VNNI } { _mm512_mullo_epi32(sums, _mm512_srai_epi32::<16>(scale)) } else { _mm512_madd_epi16(sums, scale) }
        }
        fn dot_halves(a: __m512i, b: __m512i) -> __m512i { _mm512_madd_epi16(a, b) }
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &[u32; N], indices: __m512i) -> __m512i {
        const { assert!(N.is_power_of_two() && N <= 1 << 30) };
        if const { N == 256 } {
            // SAFETY: `self` exists only if the processor has the instructions.
            return unsafe { select(bytemuck::cast_slice(table), indices) };
        }
        let indices = self.and(indices, self.splat_word(N as i32 - 1));
        // SAFETY: `self` exists only if the processor has the instruction, and every index is below `N`.
        unsafe { _mm512_i32gather_epi32::<4>(indices, table.as_ptr().cast()) }
    }

    #[inline(always)]
    fn prefers_bf16(self) -> bool {
        VNNI && self.has_bf16
    }

    #[inline(always)]
    fn dot_bf16(self, sums: __m512, a: __m512i, b: __m512i) -> __m512 {
        assert!(self.prefers_bf16());
        // SAFETY: that proves the instruction.
        unsafe { dpbf16(sums, a, b) }
    }

    #[inline(always)]
    fn prefetch<T>(self, data: &[T], distance: usize) {
        self.avx2.prefetch(data, distance);
    }
}
