//! Matrix products.
//!
//! Different output rows lie in the lanes of a vector, so there is no horizontal sum, and one kernel serves one token
//! or hundreds. Each result adds up its blocks in order, whichever path computes it; threads split outputs, never `K`.
//!
//! - `pack`: a matrix as strips of rows, interleaved for the lanes.
//! - `input`: activations as the kernels read them.
//! - `tile`, `integer`, `shape`, `formats`, `unpacked`, `float`: the innermost loops.
//! - `strip`: one strip times many tokens.
//! - `weights`, `activations`: the two sides of a step.
//! - `phase`, `routed`: whole matrices and experts on the pool, with the ops fused around them.

mod activations;
mod float;
mod formats;
mod input;
mod integer;
mod matrix;
mod pack;
mod phase;
mod routed;
mod shape;
mod strip;
mod tile;
mod unpacked;
mod weights;

pub(crate) use matrix::Matrix;
pub(crate) use phase::Phase;
pub(crate) use routed::Routed;

use crate::simd::Simd;
use float::Float;
use formats::Points;
use input::Input;
use integer::Integer;
use pack::Fields;
use tile::Tile;

/// Panels in a strip; a panel has a row for each lane. Four sums hide the latency of one token's chain of adds, and
/// four streams read memory 40% faster than one on Zen 3, whatever the prefetching.
const PANELS: usize = 4;

/// Rows in a strip.
const fn strip_rows<S: Simd>() -> usize {
    PANELS * S::LANES
}

/// The innermost loop for one weight type.
trait Kernel {
    /// One block of one token's activations.
    type Input: Input;
    /// Bytes in a block of one row.
    const BYTES: usize;

    /// Adds to `sums` the products of `V` panels and `T` tokens, over all the blocks of `tile`.
    fn accumulate<S: Simd, const UNPACKED: bool, const V: usize, const T: usize>(
        s: S,
        tile: Tile<'_, Self::Input>,
        sums: &mut [[S::F; V]; T],
    );
}

/// A weight type that can be rewritten in the form that is quickest to multiply, for use on many tokens.
trait Unpack {
    /// The kernel for that form, which several types share.
    type Unpacked: Kernel;
    /// Bytes in a block of one row, as stored.
    const STORED_BYTES: usize;

    /// Rewrites one block of one panel.
    fn unpack<S: Simd>(s: S, block: &[u8], unpacked: &mut [u8]);
}

/// What the rest of this module needs to know about a weight type.
struct WeightType<S> {
    input: input::Kind,
    multiply: strip::Multiply<S>,
}

/// Lists each weight type with its route through `strip`, its kernel and the fields of its blocks.
macro_rules! weight_types {
    ($($dtype:ident: $route:ident, $kernel:ty, $fields:expr;)+) => {
        fn weight_type<S: Simd>(dtype: llamero_tensor::DType) -> Option<WeightType<S>> {
            match dtype {
                $(llamero_tensor::DType::$dtype => Some(WeightType {
                    input: <<$kernel as Unpack>::Unpacked as Kernel>::Input::KIND,
                    multiply: strip::$route::<S, $kernel>,
                }),)+
                _ => None,
            }
        }

        /// Packs `rows` into `strip`; see [`Fields::pack`].
        fn pack_strip<'a, S: Simd>(dtype: llamero_tensor::DType, rows: impl Iterator<Item = &'a [u8]>, strip: &mut [u8]) {
            match dtype {
                $(llamero_tensor::DType::$dtype => const { $fields }.pack(S::LANES, rows, strip.chunks_mut(strip.len() / PANELS)),)+
                _ => {}
            }
        }

        fn fields(dtype: llamero_tensor::DType) -> Option<Fields> {
            match dtype {
                $(llamero_tensor::DType::$dtype => Some($fields),)+
                _ => None,
            }
        }
    };
}

weight_types! {
    F32: few_direct, Float<float::F32>, Fields::new(&[(0..4, 4)]);
    F16: few_direct, Float<float::F16>, Fields::new(&[(0..2, 2)]);
    BF16: few_direct, Float<float::BF16>, Fields::new(&[(0..2, 2)]);
    Q4_0: few_direct, Integer<formats::Q4_0>, Fields::new(&[(0..2, 2), (2..18, 4)]);
    Q4_1: few_direct, Integer<formats::Q4_1>, Fields::new(&[(0..4, 2), (4..20, 4)]);
    Q5_0: few_direct, Integer<formats::Q5_0>, Fields::new(&[(0..2, 2), (2..22, 4)]).with_bit_plane(2);
    Q5_1: few_direct, Integer<formats::Q5_1>, Fields::new(&[(0..4, 2), (4..24, 4)]).with_bit_plane(4);
    Q8_0: few_direct, Integer<formats::Q8_0>, Fields::new(&[(0..2, 2), (2..34, 4)]);
    Q2K: one_direct, Integer<formats::Q2K>, Fields::new(&[(0..80, 4), (80..84, 2)]);
    Q3K: one_direct, Integer<formats::Q3K>, Fields::new(&[(0..108, 4), (108..110, 2)]);
    Q4K: few_direct, Integer<formats::Q4K>, Fields::new(&[(0..4, 2), (4..144, 4)]);
    Q5K: few_direct, Integer<formats::Q5K>, Fields::new(&[(0..4, 2), (4..176, 4)]);
    Q6K: few_direct, Integer<formats::Q6K>, Fields::new(&[(0..208, 4), (208..210, 2)]);
    IQ1S: none_direct, Points<formats::IQ1S>, Fields::new(&[(0..2, 2), (2..50, 4)]);
    IQ1M: none_direct, Points<formats::IQ1M>, Fields::new(&[(0..56, 4)]);
    IQ2XXS: none_direct, Points<formats::IQ2XXS>, Fields::new(&[(0..2, 2), (2..66, 4)]);
    IQ2XS: none_direct, Points<formats::IQ2XS>, Fields::new(&[(0..2, 2), (2..74, 4)]);
    IQ2S: none_direct, Points<formats::IQ2S>, Fields::new(&[(0..2, 2), (2..82, 4)]);
    IQ3XXS: none_direct, Points<formats::IQ3XXS>, Fields::new(&[(0..2, 2), (2..98, 4)]);
    IQ3S: none_direct, Points<formats::IQ3S>, Fields::new(&[(0..2, 2), (2..110, 4)]);
    IQ4NL: few_direct, Integer<formats::IQ4NL>, Fields::new(&[(0..2, 2), (2..18, 4)]);
    IQ4XS: one_direct, Integer<formats::IQ4XS>, Fields::new(&[(0..4, 2), (4..136, 4)]);
    TQ1_0: none_direct, Integer<formats::TQ1_0>, Fields::new(&[(0..52, 4), (52..54, 2)]);
    TQ2_0: one_direct, Integer<formats::TQ2_0>, Fields::new(&[(0..64, 4), (64..66, 2)]);
    MXFP4: few_direct, Integer<formats::MXFP4>, Fields::new(&[(0..1, 1), (1..17, 4)]);
    NVFP4: one_direct, formats::NVFP4, Fields::new(&[(0..2, 1), (4..20, 4), (2..4, 1), (20..36, 4)]);
}
