//! Matrix products.
//!
//! Different output rows lie in the lanes of a vector, so there is no horizontal sum, and one kernel serves one token
//! or hundreds. Each result adds up its blocks in order, whichever path computes it; threads split outputs, never `K`.
//!
//! - `pack`: a matrix as strips of rows, interleaved for the lanes.
//! - `input`: activations as the kernels read them.
//! - `tile`, `integer`, `formats`, `float`: the innermost loops.
//! - `strip`: one strip times many tokens.
//! - `phase`: whole matrices on the pool, with the ops fused around them.

mod float;
mod formats;
mod input;
mod integer;
mod matrix;
mod pack;
mod phase;
mod strip;
mod tile;

pub(crate) use matrix::Matrix;
pub(crate) use phase::Phase;

use crate::simd::Simd;
use input::Input;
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
    /// Bytes in a block of one row, as stored.
    const BYTES: usize;
    /// The same after [`Kernel::unpack`].
    const UNPACKED_BYTES: usize;

    /// Rewrites one block of one panel in the form that is quickest to multiply, for use on many tokens.
    fn unpack<S: Simd>(s: S, block: &[u8], unpacked: &mut [u8]);

    /// Adds to `sums` the products of `V` panels and `T` tokens, over all the blocks of `tile`.
    fn accumulate<S: Simd, const UNPACKED: bool, const V: usize, const T: usize>(
        s: S,
        tile: Tile<'_, Self::Input>,
        sums: &mut [[S::F; V]; T],
    );
}

/// What the rest of this module needs to know about a weight type.
struct WeightType<S> {
    input: input::Kind,
    multiply: strip::Multiply<S>,
}

/// Lists each weight type with its kernel and the fields of its blocks.
macro_rules! weight_types {
    ($($dtype:ident: $kernel:ty, $fields:expr;)+) => {
        fn weight_type<S: Simd>(dtype: llamero_tensor::DType) -> Option<WeightType<S>> {
            match dtype {
                $(llamero_tensor::DType::$dtype => Some(WeightType {
                    input: <<$kernel as Kernel>::Input as Input>::KIND,
                    multiply: strip::multiply::<S, $kernel>,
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
    F32: float::Float<float::F32>, Fields::new(0..0, 0..4);
    F16: float::Float<float::F16>, Fields::new(0..2, 2..2);
    BF16: float::Float<float::BF16>, Fields::new(0..2, 2..2);
    Q4_0: integer::Integer<formats::Q4_0>, Fields::new(0..2, 2..18);
    Q4_1: integer::Integer<formats::Q4_1>, Fields::new(0..4, 4..20);
    Q5_0: integer::Integer<formats::Q5_0>, Fields::new(0..2, 2..22).with_bit_plane(2);
    Q5_1: integer::Integer<formats::Q5_1>, Fields::new(0..4, 4..24).with_bit_plane(4);
    Q8_0: integer::Integer<formats::Q8_0>, Fields::new(0..2, 2..34);
    Q4K: integer::Integer<formats::Q4K>, Fields::new(0..4, 4..144);
    Q5K: integer::Integer<formats::Q5K>, Fields::new(0..4, 4..176);
    Q6K: integer::Integer<formats::Q6K>, Fields::new(208..210, 0..208);
}
