//! The kernel and the packing of each weight type.

use llamero_tensor::DType;

use super::float::{self, Float};
use super::formats::*;
use super::input::{self, Input};
use super::integer::Integer;
use super::pack::Fields;
use super::paired::Paired;
use super::{Kernel, PANELS, Unpack, strip};
use crate::simd::Simd;

/// What the rest of `matmul` needs to know about a weight type.
pub(super) struct WeightType<S> {
    pub input: input::Kind,
    pub multiply: strip::Multiply<S>,
}

macro_rules! route {
    ($route:ident, $kernel:ty) => {
        WeightType {
            input: <<$kernel as Unpack>::Unpacked as Kernel>::Input::KIND,
            multiply: strip::$route::<S, $kernel>,
        }
    };
    ($route:ident, $halves:ty, $words:ty) => {
        if const { S::DOT.sums_words() } { route!($route, $words) } else { route!($route, $halves) }
    };
}

/// Lists each weight type with its route through `strip`, its kernel and the fields of its blocks. A second kernel
/// is for instruction sets that sum in words.
macro_rules! weight_types {
    ($($dtype:ident: $route:ident, $($kernel:ty)|+, $fields:expr;)+) => {
        /// The kernel for rows of `width` values.
        pub(super) fn weight_type<S: Simd>(s: S, dtype: DType, width: usize) -> Option<WeightType<S>> {
            match dtype {
                DType::BF16 if s.prefers_bf16() && width.is_multiple_of(2) => Some(route!(few_direct, Paired<true>)),
                $(DType::$dtype => Some(route!($route, $($kernel),+)),)+
                _ => None,
            }
        }

        /// Packs `rows` into `strip`; see [`Fields::pack`].
        pub(super) fn pack_strip<'a, S: Simd>(s: S, dtype: DType, rows: impl Iterator<Item = &'a [u8]>, strip: &mut [u8]) {
            match dtype {
                $(DType::$dtype => const { $fields }.pack(s, rows, strip.chunks_mut(strip.len() / PANELS)),)+
                _ => {}
            }
        }

        pub(super) fn fields(dtype: DType) -> Option<Fields> {
            match dtype {
                $(DType::$dtype => Some($fields),)+
                _ => None,
            }
        }
    };
}

weight_types! {
    F32: few_direct, Float<float::F32>, Fields::new(&[(0..4, 4)]);
    F16: few_direct, Float<float::F16>, Fields::new(&[(0..2, 2)]);
    BF16: few_direct, Float<float::BF16>, Fields::new(&[(0..2, 2)]);
    Q4_0: few_direct, Integer<Q4_0>, Fields::new(&[(0..2, 2), (2..18, 4)]);
    Q4_1: few_direct, Integer<Q4_1>, Fields::new(&[(0..4, 2), (4..20, 4)]);
    Q5_0: few_direct, Integer<Q5_0>, Fields::new(&[(0..2, 2), (2..22, 4)]).with_bit_plane(2);
    Q5_1: few_direct, Integer<Q5_1<4>> | Integer<Q5_1<8>>, Fields::new(&[(0..4, 2), (4..24, 4)]).with_bit_plane(4);
    Q8_0: few_direct, Integer<Q8_0> | Integer<Whole<Q8_0, S>>, Fields::new(&[(0..2, 2), (2..34, 4)]);
    Q2K: one_direct, Integer<Q2K>, Fields::new(&[(0..80, 4), (80..84, 2)]);
    Q3K: one_direct, Integer<Q3K>, Fields::new(&[(0..108, 4), (108..110, 2)]);
    Q4K: few_direct, Integer<Q4K>, Fields::new(&[(0..4, 2), (4..144, 4)]);
    Q5K: few_direct, Integer<Q5K<4>> | Integer<Q5K<8>>, Fields::new(&[(0..4, 2), (4..176, 4)]);
    Q6K: few_direct, Integer<Q6K>, Fields::new(&[(0..208, 4), (208..210, 2)]);
    IQ1S: none_direct, Points<IQ1S>, Fields::new(&[(0..2, 2), (2..50, 4)]);
    IQ1M: none_direct, Points<IQ1M>, Fields::new(&[(0..56, 4)]);
    IQ2XXS: none_direct, Points<IQ2XXS>, Fields::new(&[(0..2, 2), (2..66, 4)]);
    IQ2XS: none_direct, Points<IQ2XS>, Fields::new(&[(0..2, 2), (2..74, 4)]);
    IQ2S: none_direct, Points<IQ2S>, Fields::new(&[(0..2, 2), (2..82, 4)]);
    IQ3XXS: none_direct, Points<IQ3XXS>, Fields::new(&[(0..2, 2), (2..98, 4)]);
    IQ3S: none_direct, Points<IQ3S>, Fields::new(&[(0..2, 2), (2..110, 4)]);
    IQ4NL: few_direct, Integer<IQ4NL> | Integer<Whole<IQ4NL, S>>, Fields::new(&[(0..2, 2), (2..18, 4)]);
    IQ4XS: one_direct, Integer<IQ4XS> | Integer<Whole<IQ4XS, S>>, Fields::new(&[(0..4, 2), (4..136, 4)]);
    TQ1_0: none_direct, Integer<TQ1_0>, Fields::new(&[(0..52, 4), (52..54, 2)]);
    TQ2_0: one_direct, Integer<TQ2_0>, Fields::new(&[(0..64, 4), (64..66, 2)]);
    MXFP4: few_direct, Integer<MXFP4>, Fields::new(&[(0..1, 1), (1..17, 4)]);
    NVFP4: one_direct, NVFP4, Fields::new(&[(0..2, 1), (4..20, 4), (2..4, 1), (20..36, 4)]);
}
