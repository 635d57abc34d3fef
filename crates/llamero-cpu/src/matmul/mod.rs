//! Matrix products.
//!
//! Different output rows lie in the lanes of a vector, so there is no horizontal sum, and one kernel serves one token
//! or hundreds. Each result adds up its blocks in order, whichever path computes it; threads split outputs, never `K`.
//!
//! - `pack`: a matrix as strips of rows, interleaved for the lanes.
//! - `input`: activations as the kernels read them.
//! - `tile`, `integer`, `shape`, `formats`, `unpacked`, `float`, `paired`: the innermost loops.
//! - `types`: which of them each weight type uses. `check`: their test at start-up.
//! - `strip`: one strip times many tokens.
//! - `weights`, `activations`: the two sides of a step.
//! - `phase`, `routed`: whole matrices and experts on the pool, with the ops fused around them.

mod activations;
mod check;
mod float;
mod formats;
mod input;
mod integer;
mod matrix;
mod pack;
mod paired;
mod phase;
mod routed;
mod shape;
mod strip;
mod tile;
mod types;
mod unpacked;
mod weights;

pub(crate) use check::agrees_with_portable;
pub(crate) use matrix::Matrix;
pub(crate) use phase::Phase;
pub(crate) use routed::Routed;

use crate::simd::Simd;
use input::Input;
use tile::Tile;
use types::{WeightType, fields, pack_strip, weight_type};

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
