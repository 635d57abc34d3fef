//! Views: other layouts over a tensor's storage. None of them copies a value.

use std::ops::Range;

use crate::backend::Layout;
use crate::error::ensure;
use crate::{Result, Tensor};

impl Tensor {
    /// A view of `shape`, starting `offset` bytes after this tensor's first value.
    ///
    /// `strides` are in bytes, for dimensions 1 and up. The view may reach anywhere in the storage.
    pub fn view(&self, shape: &[usize], strides: &[usize], offset: usize) -> Result<Self> {
        let offset = self.layout().offset.saturating_add(offset);
        let limit = self.0.storage.layout.byte_len();
        Ok(self.with_layout(Layout::strided(self.dtype(), shape, strides, offset, limit)?))
    }

    /// The part whose index along `dim` lies in `range`.
    pub fn slice(&self, dim: usize, range: Range<usize>) -> Result<Self> {
        let mut layout = *self.layout();
        let inside = dim < 4 && !range.is_empty() && range.end <= layout.shape[dim];
        ensure!(inside, OutOfRange, "{self} has no values {range:?} along dimension {dim}");
        let unit = if dim == 0 { layout.dtype.block_len() } else { 1 };
        let whole = range.start.is_multiple_of(unit) && range.end.is_multiple_of(unit);
        ensure!(whole, Invalid, "values {range:?} cut through the blocks of {self}");
        layout.offset += range.start / unit * layout.strides[dim];
        layout.shape[dim] = range.len();
        Ok(self.with_layout(layout))
    }

    /// The same values under another shape. The tensor must be contiguous.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let layout = Layout { offset: self.layout().offset, ..Layout::contiguous(self.dtype(), shape)? };
        ensure!(layout.elements() == self.elements(), Invalid, "cannot reshape {self} to {shape:?}");
        ensure!(self.is_contiguous(), Invalid, "cannot reshape {self}, which is not contiguous");
        Ok(self.with_layout(layout))
    }

    /// Moves dimension `i` to position `axes[i]`, as ggml does.
    pub fn permute(&self, axes: [usize; 4]) -> Result<Self> {
        ensure!((0..4).all(|axis| axes.contains(&axis)), Invalid, "{axes:?} is not a permutation of 0 to 3");
        ensure!(
            axes[0] == 0 || !self.dtype().is_quantized(),
            Invalid,
            "the rows of {self} cannot be permuted"
        );
        let mut layout = *self.layout();
        for (from, to) in axes.into_iter().enumerate() {
            layout.shape[to] = self.shape()[from];
            layout.strides[to] = self.strides()[from];
        }
        Ok(self.with_layout(layout))
    }

    /// Swaps the first two dimensions.
    pub fn transpose(&self) -> Result<Self> {
        self.permute([1, 0, 2, 3])
    }

    /// The whole tensor that this one is a view of, at this one's version.
    ///
    /// After a write into a view, this is how to read the rest of the storage.
    #[must_use]
    pub fn base(&self) -> Self {
        self.with_layout(self.0.storage.layout)
    }
}
