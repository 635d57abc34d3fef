//! The primitives in plain Rust: the fallback, and the definition that the others are tested against.

use std::array::from_fn;

use half::f16;

use super::{Dot, MAX_LANES, Simd};

const LANES: usize = 8;

/// `DOT` is a [`Dot`]. Tests emulate each, whatever the processor.
#[derive(Clone, Copy, Default)]
pub(crate) struct Emulated<const DOT: usize>;

pub(crate) type Portable = Emulated<{ Dot::Halves as usize }>;

/// Defines methods that are always inlined, so that the compiler can vectorize their lanes together.
macro_rules! lanewise {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)+) => {
        $(#[inline(always)]
        fn $name(self, $($argument: $type),*) $(-> $result)? $body)+
    };
}

type F = [f32; LANES];
type I = [i32; LANES];

#[inline(always)]
fn each_half(a: I, b: I, combine: impl Fn(i16, i16) -> i16) -> I {
    let [a, b]: [[i16; 2 * LANES]; 2] = bytemuck::cast([a, b]);
    bytemuck::cast::<[i16; 2 * LANES], I>(from_fn(|i| combine(a[i], b[i])))
}

impl<const DOT: usize> Simd for Emulated<DOT> {
    const LANES: usize = LANES;
    const NATIVE: bool = false;
    const DOT: Dot = [Dot::Halves, Dot::Unsigned, Dot::Signed, Dot::Squares][DOT];
    type Base = Portable;
    type F = F;
    type I = I;

    #[inline(always)]
    fn base(self) -> Portable {
        Emulated
    }

    /// As on AVX-512, it goes with VNNI.
    #[inline(always)]
    fn prefers_bf16(self) -> bool {
        Self::DOT == Dot::Unsigned
    }

    #[inline(never)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &[u32; N], indices: I) -> I {
        indices.map(|index| table[index as usize % N] as i32)
    }

    lanewise! {
        fn splat(value: f32) -> F { [value; LANES] }
        fn load(values: &[f32]) -> F { bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..LANES])) }
        fn store(vector: F, values: &mut [f32]) { values[..LANES].copy_from_slice(&vector) }
        fn load_f16(bytes: &[u8]) -> F { bytemuck::pod_read_unaligned::<[f16; LANES]>(&bytes[..2 * LANES]).map(f16::to_f32) }
        // Not `to_f32`, which changes the bits of some NaNs.
        fn load_bf16(bytes: &[u8]) -> F {
            bytemuck::pod_read_unaligned::<[u16; LANES]>(&bytes[..2 * LANES]).map(|bits| f32::from_bits(u32::from(bits) << 16))
        }
        fn store_f16(vector: F, bytes: &mut [u8]) {
            bytes[..2 * LANES].copy_from_slice(bytemuck::bytes_of(&vector.map(f16::from_f32)))
        }

        fn add(a: F, b: F) -> F { from_fn(|i| a[i] + b[i]) }
        fn sub(a: F, b: F) -> F { from_fn(|i| a[i] - b[i]) }
        fn mul(a: F, b: F) -> F { from_fn(|i| a[i] * b[i]) }
        fn div(a: F, b: F) -> F { from_fn(|i| a[i] / b[i]) }
        // Not fused: without the instruction, that would be a library call.
        fn mul_add(a: F, b: F, c: F) -> F { from_fn(|i| a[i] * b[i] + c[i]) }
        fn max(a: F, b: F) -> F { from_fn(|i| if a[i] > b[i] { a[i] } else { b[i] }) }
        fn min(a: F, b: F) -> F { from_fn(|i| if a[i] < b[i] { a[i] } else { b[i] }) }
        fn select_less(a: F, b: F, then: F, otherwise: F) -> F { from_fn(|i| if a[i] < b[i] { then[i] } else { otherwise[i] }) }

        fn transpose(rows: &mut [F; MAX_LANES]) {
            let columns: [F; LANES] = from_fn(|column| from_fn(|row| rows[row][column]));
            rows[..LANES].copy_from_slice(&columns);
        }

        fn round(vector: F) -> I { vector.map(|value| value.round_ties_even() as i32) }
        fn to_float(vector: I) -> F { vector.map(|word| word as f32) }
        fn bits(vector: F) -> I { bytemuck::cast(vector) }
        fn float_of_bits(vector: I) -> F { bytemuck::cast(vector) }
        fn widen_f16(vector: I) -> F { vector.map(|word| f16::from_bits(word as u16).to_f32()) }

        fn splat_word(word: i32) -> I { [word; LANES] }
        fn load_words(bytes: &[u8]) -> I { bytemuck::pod_read_unaligned(&bytes[..4 * LANES]) }
        fn load_bytes(bytes: &[u8]) -> I { from_fn(|i| bytes[..LANES][i].into()) }
        fn store_words(vector: I, bytes: &mut [u8]) { bytes[..4 * LANES].copy_from_slice(bytemuck::bytes_of(&vector)) }
        fn store_narrowed(vector: I, bytes: &mut [u8]) {
            bytes[..LANES].copy_from_slice(&vector.map(|word| word.clamp(-128, 127) as u8))
        }

        fn and(a: I, b: I) -> I { from_fn(|i| a[i] & b[i]) }
        fn or(a: I, b: I) -> I { from_fn(|i| a[i] | b[i]) }
        fn xor(a: I, b: I) -> I { from_fn(|i| a[i] ^ b[i]) }
        fn shift(vector: I, bits: i32) -> I {
            vector.map(|word| if bits < 0 { (word as u32 >> -bits) as i32 } else { word << bits })
        }
        fn add_words(a: I, b: I) -> I { from_fn(|i| a[i].wrapping_add(b[i])) }
        fn max_words(a: I, b: I) -> I { from_fn(|i| a[i].max(b[i])) }
        fn add_halves(a: I, b: I) -> I { each_half(a, b, i16::wrapping_add) }
        fn mul_halves(a: I, b: I) -> I { each_half(a, b, i16::wrapping_mul) }
        fn lookup_bytes(table: &[u8; 16], indices: I) -> I {
            bytemuck::cast(bytemuck::cast::<I, [u8; 4 * LANES]>(indices).map(|index| table[usize::from(index & 15)]))
        }
        fn repeat_byte(vector: I, byte: usize) -> I { vector.map(|word| i32::from_le_bytes([(word >> (8 * byte)) as u8; 4])) }
        fn spread_bytes(vector: I, low: usize, high: usize) -> I {
            vector.map(|word| bytemuck::cast([low, high].map(|byte| i16::from((word >> (8 * byte)) as i8))))
        }

        fn dot_bytes(sums: I, codes: I, values: I) -> I {
            if const { Self::DOT.sums_words() } {
                let code = |byte: u8| if Self::DOT == Dot::Unsigned { i32::from(byte) } else { i32::from(byte as i8) };
                let products = |i: usize| codes[i].to_le_bytes().into_iter().zip(values[i].to_le_bytes());
                return from_fn(|i| products(i).fold(sums[i], |sum, (a, b)| sum.wrapping_add(code(a) * i32::from(b as i8))));
            }
            let [sums, codes, values]: [[i16; 2 * LANES]; 3] = bytemuck::cast([sums, codes, values]);
            let pair = |i: usize| (codes[i] & 0xff) * (values[i] << 8 >> 8) + (codes[i] >> 8) * (values[i] >> 8);
            bytemuck::cast::<[i16; 2 * LANES], I>(from_fn(|i| sums[i].wrapping_add(pair(i))))
        }
        fn scale_sums(sums: I, scale: I) -> I {
            if const { Self::DOT.sums_words() } {
                from_fn(|i| sums[i].wrapping_mul(scale[i] >> 16))
            } else {
                Emulated::<DOT>.dot_halves(sums, scale)
            }
        }
        fn dot_halves(a: I, b: I) -> I {
            from_fn(|i| ((a[i] << 16 >> 16) * (b[i] << 16 >> 16)).wrapping_add((a[i] >> 16) * (b[i] >> 16)))
        }
    }
}
