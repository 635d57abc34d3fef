//! Matrix products.
//!
//! Different output rows lie in the lanes of a vector, so there is no horizontal sum, and one kernel serves one token
//! or hundreds. Each result adds up its blocks in order, whichever path computes it; threads split outputs, never `K`.
//!
//! - `pack`: a matrix as strips of rows, interleaved for the lanes.
//! - `input`: activations as the kernels read them.
//! - `integer`, `formats`, `float`: the innermost loops.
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

pub(crate) use matrix::Matrix;
pub(crate) use phase::Phase;

use crate::simd::Simd;
use input::Input;
use pack::Fields;

/// Vectors of rows in a strip. Four sums hide the latency of one token's chain of adds.
const VECTORS: usize = 4;

/// Rows in a strip.
const fn strip_rows<S: Simd>() -> usize {
    VECTORS * S::LANES
}

/// The innermost loop for one weight type.
trait Kernel {
    /// One block of one token's activations.
    type Input: Input;
    /// Bytes in a block of one row, as stored.
    const BYTES: usize;
    /// The same after [`Kernel::unpack`].
    const UNPACKED_BYTES: usize;

    /// Rewrites one block of one vector of rows in the form that is quickest to multiply, for use on many tokens.
    fn unpack<S: Simd>(s: S, block: &[u8], unpacked: &mut [u8]);

    /// Adds to `sums` the products of `V` vectors of rows and `T` tokens, over all the blocks of `tile`.
    fn accumulate<S: Simd, const UNPACKED: bool, const V: usize, const T: usize>(
        s: S,
        tile: Tile<'_, Self::Input>,
        sums: &mut [[S::F; V]; T],
    );
}

/// The operands of [`Kernel::accumulate`].
#[derive(Clone, Copy)]
struct Tile<'a, I> {
    /// Blocks of a strip, each with all its vectors.
    weights: &'a [u8],
    first_vector: usize,
    /// The same blocks of some tokens, each block with all its tokens.
    inputs: &'a [I],
    tokens: usize,
    first_token: usize,
    /// Bytes from `inputs` to those of the next tile.
    next_inputs: usize,
}

/// How far ahead of a kernel to ask for weights: memory's latency times its bandwidth, with a margin.
const PREFETCH_BYTES: usize = 2048;

impl<'a, I> Tile<'a, I> {
    /// Calls `visit` with `V` vectors' bytes and `T` tokens' inputs for each block, and prefetches whichever side
    /// comes from afar: stored weights stream from memory, and unpacked ones meet inputs from the outer caches.
    #[inline(always)]
    fn for_each_block<S: Simd, const UNPACKED: bool, const V: usize, const T: usize>(
        self,
        s: S,
        row_bytes: usize,
        mut visit: impl FnMut(&'a [u8], &'a [I]),
    ) {
        let vector = row_bytes * S::LANES;
        assert!(self.first_vector <= VECTORS - V && self.tokens >= T && self.first_token <= self.tokens - T);
        for (weights, inputs) in
            self.weights.chunks_exact(VECTORS * vector).zip(self.inputs.chunks_exact(self.tokens))
        {
            let weights = &weights[self.first_vector * vector..][..V * vector];
            let inputs = &inputs[self.first_token..][..T];
            if UNPACKED {
                for line in 0..size_of_val(inputs).div_ceil(64) {
                    s.prefetch(inputs, self.next_inputs + 64 * line);
                }
            } else {
                for line in 0..weights.len().div_ceil(64) {
                    s.prefetch(weights, PREFETCH_BYTES + 64 * line);
                }
            }
            visit(weights, inputs);
        }
    }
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
                $(llamero_tensor::DType::$dtype => const { $fields }.pack(S::LANES, rows, strip),)+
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
