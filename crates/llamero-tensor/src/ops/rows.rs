//! Reading and writing rows by index. An index out of range is an error when the graph runs.

use crate::error::ensure;
use crate::{DType, Op, Result, Tensor};

impl Tensor {
    /// The rows that i32 `indices` name: `[K, R, A, B]` and `[N, A, B]` give `[K, N, A, B]`. They are i32 if this
    /// tensor is, else f32.
    pub fn get_rows(&self, indices: &Self) -> Result<Self> {
        indices.ensure_dtype(DType::I32, "row indices")?;
        let ([k, _, a, b], [n, index_a, index_b, rest]) = (self.shape(), indices.shape());
        ensure!([a, b, 1] == [index_a, index_b, rest], Invalid, "{indices} cannot index {self}");
        Self::from_op(
            Op::GetRows,
            &[&self.with_dense_rows()?, &indices.with_dense_rows()?],
            if self.dtype() == DType::I32 { DType::I32 } else { DType::F32 },
            &[k, n, a, b],
        )
    }

    /// Stores f32 `rows`, `[K, N, A, B]`, at i32 `indices`, `[N]`, of this `[K, R, A, B]` tensor, converting them
    /// to its type. Returns its new version. Where an index repeats, the last row stays.
    pub fn set_rows(&self, rows: &Self, indices: &Self) -> Result<Self> {
        rows.ensure_dtype(DType::F32, "rows to store")?;
        rows.ensure_converts_to(self.dtype())?;
        let ([k, _, a, b], n) = (self.shape(), rows.shape()[1]);
        let fits = rows.shape() == [k, n, a, b] && self.layout().has_dense_rows();
        ensure!(fits, Invalid, "cannot store {rows} as rows of {self}");
        indices.ensure_vector(DType::I32, n, "row indices")?;
        self.overwritten_by(Op::SetRows, &[&rows.with_dense_rows()?, &indices.with_dense_rows()?])
    }
}
