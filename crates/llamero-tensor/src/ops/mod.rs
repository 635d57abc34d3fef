//! The methods that build ops. Each checks its operands, so that back ends can rely on them.

mod attention;
mod elementwise;
mod matmul;
mod norm;
mod rows;

pub use attention::PageTable;

use crate::error::ensure;
use crate::{DType, Result, Tensor};

impl Tensor {
    fn ensure_dtype(&self, dtype: DType, role: &str) -> Result<()> {
        ensure!(self.dtype() == dtype, Invalid, "{role} must be {dtype}, not {self}");
        Ok(())
    }

    fn ensure_float(&self, role: &str) -> Result<()> {
        let is_float = matches!(self.dtype(), DType::F32 | DType::F16 | DType::BF16);
        ensure!(is_float, Invalid, "{role} must be f32, f16 or bf16, not {self}");
        Ok(())
    }

    fn ensure_vector(&self, dtype: DType, len: usize, role: &str) -> Result<()> {
        let fits = self.dtype() == dtype && self.shape() == [len, 1, 1, 1];
        ensure!(fits, Invalid, "{role} must be {dtype}[{len}], not {self}");
        Ok(())
    }

    /// This tensor, copied first if its rows have gaps.
    fn with_dense_rows(&self) -> Result<Self> {
        if self.layout().has_dense_rows() { Ok(self.clone()) } else { self.contiguous() }
    }
}
