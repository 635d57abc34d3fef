//! Tiles of a product on NVIDIA's tensor cores. The activations are first rounded, once for all the matrices that share
//! them: to bytes for quantized weights, and to `f16` for those of that type.

use llamero_tensor::backend::Layout;
use llamero_tensor::{DType, Result};

use super::Lowering;
use super::matmul::Product;
use super::rows::over_output;
use crate::capabilities::Capabilities;
use crate::dispatch::{Dispatch, Template, View, is_repeated};

/// Holds 512 tokens of a quantized 70B model's widest activations.
pub(super) const ROUNDED_BYTES: usize = 18 << 20;
/// See `round.cu`.
const RECORD_WORDS: usize = 20;
/// The sides of a tile of results. A warp of the large one does twice as much for each value that it loads.
pub(crate) const SMALL_TILE: usize = 64;
pub(super) const LARGE_TILE: usize = 128;

/// How many tokens of `x`, which lie along `dim`, can be rounded at once for `matrix`. Zero if the cores cannot be used.
pub(super) fn roundable_tokens(
    capabilities: &Capabilities,
    matrix: &Layout,
    x: &Layout,
    dim: usize,
) -> usize {
    if !capabilities.features.tensor_cores || !(matrix.dtype.is_quantized() || matrix.dtype == DType::F16) {
        return 0;
    }
    let token_bytes = 4 * row_words(matrix) * (x.rows() / x.shape[dim]);
    ROUNDED_BYTES.min(capabilities.limits.reach()) / token_bytes
}

fn row_words(matrix: &Layout) -> usize {
    RECORD_WORDS * matrix.shape[0].div_ceil(if matrix.dtype.is_quantized() { 64 } else { 32 })
}

impl Lowering<'_> {
    /// The records of `x`, rounded for `matrix`.
    pub(super) fn round(&mut self, matrix: &Layout, x: &View) -> Result<View> {
        let [width, a, b, c] = x.layout.shape;
        let layout = Layout::contiguous(DType::I32, &[row_words(matrix), a, b, c])?;
        let records = View { buffer: self.workspace.rounded.clone(), layout };
        let round = self
            .begin(Template::Round)
            .define("THREADS", 256)
            .flag("HALVES", !matrix.dtype.is_quantized())
            .read("x", x, 4)
            .argument("width", width);
        let round = over_output(round, &records, layout.rows());
        if !is_repeated(self.dispatches, &round) {
            self.dispatches.push(round);
        }
        Ok(records)
    }

    /// The `x` of `product` is [records](Self::round).
    pub(super) fn on_tensor_cores(&self, product: &Product, side: usize) -> Dispatch {
        self.operands(Template::MatMulTensor, product)
            .define("THREADS", 2 * side)
            .define("TOKENS", side)
            .grid(product.grid(side, side), product.work())
    }
}
