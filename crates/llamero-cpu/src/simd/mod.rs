//! SIMD primitives, behind tokens that prove the processor has them.
//!
//! Vector code must end up inlined into [`Simd::vectorize`]. Mark every function and closure on the way
//! `#[inline(always)]`: one that is not inlined stays correct and runs ten times slower.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub(crate) mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

#[cfg(target_arch = "aarch64")]
pub(crate) use neon::{Neon, NeonDotprod, NeonI8mm};
#[cfg(test)]
pub(crate) use portable::Emulated;
pub(crate) use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub(crate) use {avx2::Avx2, avx512::Avx512};

/// The most lanes that any instruction set has.
pub(crate) const MAX_LANES: usize = 16;

/// The kinds of [`Simd::dot_bytes`]. All are exact, so a product has the same bits with each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dot {
    /// Each 16-bit half sums two products, of codes below 128.
    Halves,
    /// Each word sums four products, of unsigned codes: VNNI.
    Unsigned,
    /// The same, of signed codes: NEON.
    Signed,
    /// Like `Signed`, and [`Simd::dot_square`] is quicker still: i8mm.
    Squares,
}

impl Dot {
    pub const fn sums_words(self) -> bool {
        !matches!(self, Self::Halves)
    }
}

/// Vector operations. Loads and stores use the start of their slice, at any alignment, and panic if it is too short.
pub(crate) trait Simd: Copy + Send + Sync + 'static {
    /// 32-bit lanes in a vector.
    const LANES: usize;
    /// Whether vectors are real registers, so that unrolling a kernel pays for its size.
    const NATIVE: bool = true;
    const DOT: Dot;

    /// The same vectors without their special dot products. Code that needs none is compiled only for this.
    type Base: Simd;

    /// A vector of `f32`.
    type F: Copy;
    /// A vector of 32-bit words, each also seen as two 16-bit halves or four bytes.
    type I: Copy;

    fn base(self) -> Self::Base;

    /// Runs `kernel` with this instruction set enabled.
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::F;
    fn load(self, values: &[f32]) -> Self::F;
    fn store(self, vector: Self::F, values: &mut [f32]);
    fn load_f16(self, bytes: &[u8]) -> Self::F;
    fn load_bf16(self, bytes: &[u8]) -> Self::F;
    fn store_f16(self, vector: Self::F, bytes: &mut [u8]);

    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a * b + c`
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// `b` if either is NaN.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    /// `b` if either is NaN.
    fn min(self, a: Self::F, b: Self::F) -> Self::F;
    /// `if a < b { then } else { otherwise }`
    fn select_less(self, a: Self::F, b: Self::F, then: Self::F, otherwise: Self::F) -> Self::F;

    /// Transposes the square of the first `LANES` vectors.
    fn transpose(self, rows: &mut [Self::F; MAX_LANES]);

    /// To the nearest integer, ties to even. The result is unspecified beyond `i32`.
    fn round(self, vector: Self::F) -> Self::I;
    fn to_float(self, vector: Self::I) -> Self::F;
    fn bits(self, vector: Self::F) -> Self::I;
    fn float_of_bits(self, vector: Self::I) -> Self::F;
    /// Reads each word, which is below 65,536, as the bits of an `f16`.
    fn widen_f16(self, vector: Self::I) -> Self::F;

    fn splat_word(self, word: i32) -> Self::I;
    fn load_words(self, bytes: &[u8]) -> Self::I;
    /// One unsigned byte into each word.
    fn load_bytes(self, bytes: &[u8]) -> Self::I;
    /// The entries of `table` that the low bits of the words name. `N` is a power of two.
    fn gather<const N: usize>(self, table: &[u32; N], indices: Self::I) -> Self::I;
    fn store_words(self, vector: Self::I, bytes: &mut [u8]);
    /// Stores each word as one signed byte, saturating.
    fn store_narrowed(self, vector: Self::I, bytes: &mut [u8]);

    fn and(self, a: Self::I, b: Self::I) -> Self::I;
    fn or(self, a: Self::I, b: Self::I) -> Self::I;
    fn xor(self, a: Self::I, b: Self::I) -> Self::I;
    /// Shifts words left, or logically right if `bits` is negative.
    fn shift(self, vector: Self::I, bits: i32) -> Self::I;
    fn add_words(self, a: Self::I, b: Self::I) -> Self::I;
    fn max_words(self, a: Self::I, b: Self::I) -> Self::I;
    /// Wraps.
    fn add_halves(self, a: Self::I, b: Self::I) -> Self::I;
    /// Wraps.
    fn mul_halves(self, a: Self::I, b: Self::I) -> Self::I;
    /// Replaces each byte, which is below 16, by that entry of `table`.
    fn lookup_bytes(self, table: &[u8; 16], indices: Self::I) -> Self::I;
    /// Copies byte `byte` of each word into all four of its bytes.
    fn repeat_byte(self, vector: Self::I, byte: usize) -> Self::I;
    /// Sign-extends bytes `low` and `high` of each word into its two halves.
    fn spread_bytes(self, vector: Self::I, low: usize, high: usize) -> Self::I;

    /// Adds to `sums`, wrapping, the products of the bytes of `codes` and of `values`, which are signed. See [`Dot`].
    fn dot_bytes(self, sums: Self::I, codes: Self::I, values: Self::I) -> Self::I;
    /// For each word, what [`Simd::dot_bytes`] has summed in it, times a scale that is in both its halves.
    fn scale_sums(self, sums: Self::I, scale: Self::I) -> Self::I;
    /// For each word, the sum of the products of its signed halves.
    fn dot_halves(self, a: Self::I, b: Self::I) -> Self::I;

    /// Puts the sums of two tokens in the order that [`Simd::dot_square`] keeps them in, or back.
    #[inline(always)]
    fn weave(self, sums: [Self::I; 2]) -> [Self::I; 2] {
        sums
    }

    /// [`Simd::dot_bytes`] for two steps of two tokens, each of which has a word for each step.
    #[inline(always)]
    fn dot_square(self, mut sums: [Self::I; 2], codes: [Self::I; 2], tokens: [[i32; 2]; 2]) -> [Self::I; 2] {
        for (sum, words) in sums.iter_mut().zip(tokens) {
            for (codes, word) in codes.into_iter().zip(words) {
                *sum = self.dot_bytes(*sum, codes, self.splat_word(word));
            }
        }
        sums
    }

    /// Whether matrices of `bf16` are to use [`Simd::dot_bf16`], which rounds their activations.
    #[inline(always)]
    fn prefers_bf16(self) -> bool {
        false
    }

    /// Adds to each sum the products of the two `bf16` in its words of `a` and `b`.
    #[inline(always)]
    fn dot_bf16(self, sums: Self::F, a: Self::I, b: Self::I) -> Self::F {
        let top = self.splat_word(-1 << 16);
        let sums =
            self.mul_add(self.float_of_bits(self.and(a, top)), self.float_of_bits(self.and(b, top)), sums);
        self.mul_add(self.float_of_bits(self.shift(a, 16)), self.float_of_bits(self.shift(b, 16)), sums)
    }

    /// Starts loading the cache line `distance` bytes after the start of `data`, which need not exist.
    #[inline(always)]
    fn prefetch<T>(self, _data: &[T], _distance: usize) {}
}

/// Runs `$body` for each `$index` below `$count`, which is a constant of at most 16. On native instruction sets the
/// loop is written out, so that offsets and shifts that depend on the index become constants.
macro_rules! unroll {
    ($simd:ty, $index:ident < $count:expr, $body:block) => {
        if const { <$simd>::NATIVE } {
            $crate::simd::unroll!(@each $index, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        } else {
            #[allow(clippy::needless_range_loop)]
            for $index in 0..$count $body
        }
    };
    (@each $index:ident, $count:expr, $body:block, $($value:literal)+) => {
        $(if const { $value < $count } {
            let $index: usize = $value;
            $body
        })+
    };
}
pub(crate) use unroll;

/// Defines methods whose bodies are intrinsics that the token makes safe to call.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)+) => {
        $(#[inline(always)]
        fn $name(self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: `self` exists only if the processor has these instructions. Each pointer comes from a slice
            // cut to the size of its access, and no access needs alignment.
            unsafe { $body }
        })+
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;

/// For [`Simd::spread_bytes`]: the byte shuffle, repeated every four words, that puts each byte at the top of a half.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn spread_pattern(low: usize, high: usize) -> [i32; 4] {
    const ZERO: usize = 0x80;
    let first = (ZERO | low << 8 | ZERO << 16 | high << 24) as i32;
    [first, first + 0x0400_0400, first + 0x0800_0800, first + 0x0c00_0c00]
}

/// For [`Simd::repeat_byte`]: the byte shuffle, repeated every four words.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn repeat_pattern(byte: usize) -> [i32; 4] {
    let first = byte as i32 * 0x0101_0101;
    [first, first + 0x0404_0404, first + 0x0808_0808, first + 0x0c0c_0c0c]
}
