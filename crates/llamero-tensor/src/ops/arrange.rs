//! Joining, repeating and padding. Values and their type stay exactly as they are.

use crate::backend::Layout;
use crate::error::{ensure, error};
use crate::{Op, Result, Tensor};

impl Tensor {
    /// This tensor followed by `other` along `dim`. They have the same type, and the same shape otherwise.
    pub fn concat(&self, other: &Self, dim: usize) -> Result<Self> {
        let mut shape = self.shape();
        let fits = dim < 4
            && self.dtype() == other.dtype()
            && (0..4).all(|at| at == dim || shape[at] == other.shape()[at]);
        ensure!(fits, Invalid, "cannot join {self} and {other} along dimension {dim}");
        shape[dim] += other.shape()[dim];
        let inputs = [&self.with_dense_rows()?, &other.with_dense_rows()?];
        Self::from_op(Op::Concat { dim }, &inputs, self.dtype(), &shape)
    }

    /// Tiles this tensor to `shape`, which is a multiple of its own along each dimension.
    pub fn repeat(&self, shape: &[usize]) -> Result<Self> {
        let (dtype, mut reached) = (self.dtype(), self.shape());
        let wanted = Layout::contiguous(dtype, shape)?.shape;
        let fits = (0..4).all(|dim| wanted[dim].is_multiple_of(reached[dim]));
        ensure!(fits, Invalid, "{self} does not repeat to {shape:?}");
        if wanted == reached {
            return self.cast(dtype);
        }
        let mut tiled = self.contiguous()?;
        for dim in 0..4 {
            if wanted[dim] > reached[dim] {
                let (times, tile) = (wanted[dim] / reached[dim], reached[..=dim].iter().product());
                let tiles = tiled.reshape(&[tile, tiled.elements() / tile])?;
                // A stride of zero reads each tile again and again.
                let mut view = tiles.view(&[tile, times, tiles.shape()[1]], &[0, tiles.strides()[1]], 0)?;
                if tile == 1 {
                    // The same values in the same order, in long rows.
                    view = view.transpose()?;
                }
                tiled = view.cast(dtype)?;
                reached[dim] = wanted[dim];
            }
        }
        tiled.reshape(&wanted)
    }

    /// Adds zeros `before` and `after` the values along each dimension.
    pub fn pad(&self, before: [usize; 4], after: [usize; 4]) -> Result<Self> {
        ensure!(!self.dtype().is_quantized(), Invalid, "cannot pad {self}, which is quantized");
        let mut shape = self.shape();
        for dim in 0..4 {
            let padded = shape[dim].checked_add(before[dim]).and_then(|len| len.checked_add(after[dim]));
            shape[dim] = padded.ok_or_else(|| error!(Invalid, "the padding of {self} is too large"))?;
        }
        Self::from_op(Op::Pad { before }, &[&self.with_dense_rows()?], self.dtype(), &shape)
    }
}
