//! The ops that only move values. They work on bytes, because `f64` holds neither every i64 nor a block's codes.

use super::convert;
use crate::backend::try_vec;
use crate::{Result, Tensor};

pub(super) fn copy(source: &Tensor, target: &Tensor) -> Result<()> {
    let (mut from, mut to) = (try_vec(source.byte_len())?, try_vec(target.byte_len())?);
    source.get_bytes(0, &mut from)?;
    convert(source.dtype(), &from, target.dtype(), &mut to)?;
    target.set_bytes(0, &to)
}

pub(super) fn concat(first: &Tensor, second: &Tensor, dim: usize, target: &Tensor) -> Result<()> {
    let seam = first.shape()[dim];
    copy(first, &target.slice(dim, 0..seam)?)?;
    copy(second, &target.slice(dim, seam..target.shape()[dim])?)
}

pub(super) fn pad(source: &Tensor, before: [usize; 4], target: &Tensor) -> Result<()> {
    target.memset(0, 0, target.byte_len())?;
    let narrow = |part: Tensor, dim: usize| part.slice(dim, before[dim]..before[dim] + source.shape()[dim]);
    copy(source, &(0..4).try_fold(target.clone(), narrow)?)
}
