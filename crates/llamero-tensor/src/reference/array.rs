//! The dense `f64` arrays that the reference computes with.

use super::convert;
use crate::backend::try_vec;
use crate::error::error;
use crate::{DType, Result, Tensor};

#[derive(Clone)]
pub(super) struct Array {
    pub shape: [usize; 4],
    pub values: Vec<f64>,
}

impl Array {
    pub fn read(tensor: &Tensor) -> Result<Self> {
        let values = match tensor.dtype() {
            DType::I32 => tensor.to_vec::<i32>()?.into_iter().map(f64::from).collect(),
            _ => tensor.to_f32()?.into_iter().map(f64::from).collect(),
        };
        Ok(Self { shape: tensor.shape(), values })
    }

    pub fn write(&self, tensor: &Tensor) -> Result<()> {
        let mut bytes = try_vec(tensor.byte_len())?;
        convert(DType::F64, bytemuck::cast_slice(&self.values), tensor.dtype(), &mut bytes)?;
        tensor.set_bytes(0, &bytes)
    }

    /// The array whose value at each index is `value(index)`.
    pub fn from_fn(shape: [usize; 4], value: impl Fn([usize; 4]) -> f64) -> Result<Self> {
        Self::from_rows(shape, |[i1, i2, i3]| Ok((0..shape[0]).map(|i0| value([i0, i1, i2, i3])).collect()))
    }

    /// The array whose row at each index is `row(index)`.
    pub fn from_rows(shape: [usize; 4], row: impl Fn([usize; 3]) -> Result<Vec<f64>>) -> Result<Self> {
        let [n0, n1, n2, _] = shape;
        let mut values = try_vec(shape.iter().product())?;
        for (index, target) in values.chunks_mut(n0).enumerate() {
            target.copy_from_slice(&row([index % n1, index / n1 % n2, index / (n1 * n2)])?);
        }
        Ok(Self { shape, values })
    }

    /// The row at an index, which wraps around along each dimension.
    pub fn row(&self, [i1, i2, i3]: [usize; 3]) -> &[f64] {
        let [n0, n1, n2, n3] = self.shape;
        &self.values[(i1 % n1 + n1 * (i2 % n2 + n2 * (i3 % n3))) * n0..][..n0]
    }

    /// The value at an index, which wraps around along each dimension.
    pub fn at(&self, [i0, i1, i2, i3]: [usize; 4]) -> f64 {
        self.row([i1, i2, i3])[i0 % self.shape[0]]
    }
}

/// `value` as an index below `limit`.
pub(super) fn index(value: f64, limit: usize, what: &str) -> Result<usize> {
    let inside = value >= 0.0 && value < limit as f64;
    inside.then_some(value as usize).ok_or_else(|| error!(OutOfRange, "{what} {value} is outside 0..{limit}"))
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
