//! Copies and arithmetic, value by value.

use crate::error::ensure;
use crate::tensor::Origin;
use crate::{Binary, DType, Op, Result, Tensor, Unary};

impl Tensor {
    /// A contiguous copy, converted to `dtype`.
    ///
    /// A value that `dtype` can hold is kept exactly. A float type takes the nearest to any other. An integer type
    /// drops the fraction, saturates, and takes 0 for NaN.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        self.ensure_converts_to(dtype)?;
        Self::from_op(Op::Copy, &[self], dtype, &self.shape())
    }

    /// This tensor if it is contiguous, else a copy that is.
    pub fn contiguous(&self) -> Result<Self> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.cast(self.dtype()) }
    }

    /// Copies the values, in order, into `target`, converting their type. Returns the new version of `target`.
    pub fn copy_into(&self, target: &Self) -> Result<Self> {
        ensure!(self.elements() == target.elements(), Invalid, "cannot copy {self} into {target}");
        self.ensure_converts_to(target.dtype())?;
        let same_shape = self.shape() == target.shape();
        let source = if same_shape { self.clone() } else { self.contiguous()?.reshape(&target.shape())? };
        target.overwritten_by(Op::Copy, &[&source])
    }

    /// Replaces this tensor's values by what `build` makes of it, which must have the same shape. Returns its new
    /// version. An op that works value by value on rows without gaps needs no temporary.
    ///
    /// ```
    /// # use llamero_tensor::{DType, Tensor};
    /// let scores = Tensor::new(DType::F32, &[8, 8])?;
    /// let scores = scores.in_place(|x| x.scale(0.5))?.in_place(|x| x.softmax(1.0, None))?;
    /// # Ok::<(), llamero_tensor::Error>(())
    /// ```
    pub fn in_place(&self, build: impl FnOnce(&Self) -> Result<Self>) -> Result<Self> {
        let result = build(self)?;
        ensure!(result.shape() == self.shape(), Invalid, "{result} cannot replace {self}");
        match result.0.origin {
            Origin::Op(op) if op.is_elementwise() && result.dtype() == self.dtype() => {
                self.overwritten_by(op, &result.0.sources.iter().collect::<Vec<_>>())
            }
            _ => result.copy_into(self),
        }
    }

    /// Applies `op` to each value. The result has this tensor's type.
    pub fn unary(&self, op: Unary) -> Result<Self> {
        self.ensure_float("a function's argument")?;
        Self::from_op(Op::Unary(checked(op)?), &[&self.with_dense_rows()?], self.dtype(), &self.shape())
    }

    /// Multiplies each value by `factor`.
    pub fn scale(&self, factor: f32) -> Result<Self> {
        // Adding minus zero changes no value, not even the sign of a zero.
        self.unary(Unary::Affine { scale: factor, bias: -0.0 })
    }

    /// Moves each value to the nearest from `min` to `max`.
    pub fn clamp(&self, min: f32, max: f32) -> Result<Self> {
        self.unary(Unary::Clamp { min, max })
    }

    /// Replaces what lies in the future by `fill`, which is minus infinity ahead of a softmax: row `i` of each
    /// matrix keeps its first `past + i + 1` values.
    pub fn causal_mask(&self, past: usize, fill: f32) -> Result<Self> {
        self.ensure_float("scores to mask")?;
        let op = Op::CausalMask { past: past.min(self.shape()[0]), fill };
        Self::from_op(op, &[self], self.dtype(), &self.shape())
    }

    /// Applies `op` to each pair of values. Along each dimension the shorter tensor repeats, so its length must
    /// divide the other's. The result has this tensor's type.
    pub fn binary(&self, op: Binary, other: &Self) -> Result<Self> {
        let shape = self.broadcast_with(other)?;
        let inputs = [&self.with_dense_rows()?, &other.with_dense_rows()?];
        Self::from_op(Op::Binary(op), &inputs, self.dtype(), &shape)
    }

    /// [`Tensor::binary`] into this tensor's own storage. Returns its new version.
    pub fn binary_in_place(&self, op: Binary, other: &Self) -> Result<Self> {
        ensure!(self.broadcast_with(other)? == self.shape(), Invalid, "{other} is larger than {self}");
        self.overwritten_by(Op::Binary(op), &[self, &other.with_dense_rows()?])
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
        let inputs = [&self.with_dense_rows()?, &up.with_dense_rows()?];
        Self::from_op(Op::Gated(checked(activation)?), &inputs, self.dtype(), &self.shape())
    }

    /// [`Tensor::gated`] on the two halves of each row. The gate is the first half, or the second if `swapped`.
    pub fn gated_halves(&self, activation: Unary, swapped: bool) -> Result<Self> {
        self.ensure_float("a gate")?;
        let width = self.shape()[0];
        ensure!(width.is_multiple_of(2), Invalid, "the rows of {self} cannot be halved");
        let (first, second) = (self.slice(0, 0..width / 2)?, self.slice(0, width / 2..width)?);
        if swapped { second.gated(activation, &first) } else { first.gated(activation, &second) }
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

fn checked(op: Unary) -> Result<Unary> {
    if let Unary::Clamp { min, max } = op {
        ensure!(min <= max, Invalid, "cannot clamp between {min} and {max}");
    }
    Ok(op)
}
