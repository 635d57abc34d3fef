//! Copies and arithmetic, value by value.

use crate::error::ensure;
use crate::{Binary, DType, Op, Result, Tensor, Unary};

impl Tensor {
    /// A contiguous copy, converted to `dtype`.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        Self::from_op(Op::Copy, &[self], dtype, &self.shape())
    }

    /// This tensor if it is contiguous, else a copy that is.
    pub fn contiguous(&self) -> Result<Self> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.cast(self.dtype()) }
    }

    /// Copies the values, in order, into `target`, converting their type. Returns the new version of `target`.
    pub fn copy_into(&self, target: &Self) -> Result<Self> {
        ensure!(self.elements() == target.elements(), Invalid, "cannot copy {self} into {target}");
        let same_shape = self.shape() == target.shape();
        let source = if same_shape { self.clone() } else { self.contiguous()?.reshape(&target.shape())? };
        target.overwritten_by(Op::Copy, &[&source])
    }

    /// Applies `op` to each pair of values. Along each dimension the shorter tensor repeats, so its length must
    /// divide the other's. The result has this tensor's type.
    pub fn binary(&self, op: Binary, other: &Self) -> Result<Self> {
        Self::from_op(Op::Binary(op), &[self, other], self.dtype(), &self.broadcast_with(other)?)
    }

    /// [`Tensor::binary`] into this tensor's own storage. Returns its new version.
    pub fn binary_in_place(&self, op: Binary, other: &Self) -> Result<Self> {
        ensure!(self.broadcast_with(other)? == self.shape(), Invalid, "{other} is larger than {self}");
        self.overwritten_by(Op::Binary(op), &[self, other])
    }

    /// The sum; see [`Tensor::binary`].
    pub fn add(&self, other: &Self) -> Result<Self> {
        self.binary(Binary::Add, other)
    }

    /// The difference; see [`Tensor::binary`].
    pub fn sub(&self, other: &Self) -> Result<Self> {
        self.binary(Binary::Sub, other)
    }

    /// The product, value by value; see [`Tensor::binary`].
    pub fn mul(&self, other: &Self) -> Result<Self> {
        self.binary(Binary::Mul, other)
    }

    /// The quotient; see [`Tensor::binary`].
    pub fn div(&self, other: &Self) -> Result<Self> {
        self.binary(Binary::Div, other)
    }

    /// A gated unit: `activation(self) * up`. With [`Unary::Silu`] this is SwiGLU.
    pub fn gated(&self, activation: Unary, up: &Self) -> Result<Self> {
        self.ensure_float("a gate")?;
        up.ensure_float("a gated value")?;
        ensure!(self.shape() == up.shape(), Invalid, "{self} cannot gate {up}");
        Self::from_op(Op::Gated(activation), &[self, up], self.dtype(), &self.shape())
    }

    fn broadcast_with(&self, other: &Self) -> Result<[usize; 4]> {
        self.ensure_float("an arithmetic operand")?;
        other.ensure_float("an arithmetic operand")?;
        let (a, b) = (self.shape(), other.shape());
        let shape: [usize; 4] = std::array::from_fn(|dim| a[dim].max(b[dim]));
        let repeats = (0..4).all(|dim| shape[dim].is_multiple_of(a[dim].min(b[dim])));
        ensure!(repeats, Invalid, "{self} and {other} do not repeat to one shape");
        Ok(shape)
    }
}
