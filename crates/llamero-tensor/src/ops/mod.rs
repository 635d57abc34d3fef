//! The methods that build ops. Each checks its operands, so that back ends can rely on them.

mod arrange;
mod attention;
mod elementwise;
mod experts;
mod matmul;
mod norm;
mod recurrent;
mod reduce;
mod rows;
mod window;

pub use attention::{PageTable, Scoring};
pub use recurrent::{DeltaInputs, SlotTable};

use crate::error::ensure;
use crate::{DType, Result, Tensor};

impl Tensor {
    fn ensure_dtype(&self, dtype: DType, role: &str) -> Result<()> {
        ensure!(self.dtype() == dtype, Invalid, "{role} must be {dtype}, not {self}");
        Ok(())
    }

    fn ensure_float(&self, role: &str) -> Result<()> {
        ensure!(self.is_float(), Invalid, "{role} must be f32, f16 or bf16, not {self}");
        Ok(())
    }

    fn ensure_weights(&self, role: &str) -> Result<()> {
        let fits = self.is_float() || self.dtype().is_quantized();
        ensure!(fits, Invalid, "{role} must be f32, f16, bf16 or quantized, not {self}");
        Ok(())
    }

    fn ensure_converts_to(&self, dtype: DType) -> Result<()> {
        if dtype != self.dtype() && !dtype.can_encode() {
            return Err(llamero_quant::Error::NoEncoder(dtype).into());
        }
        Ok(())
    }

    fn is_float(&self) -> bool {
        matches!(self.dtype(), DType::F32 | DType::F16 | DType::BF16)
    }

    fn ensure_vector(&self, dtype: DType, len: usize, role: &str) -> Result<()> {
        let fits = self.dtype() == dtype && self.shape() == [len, 1, 1, 1];
        ensure!(fits, Invalid, "{role} must be {dtype}[{len}], not {self}");
        Ok(())
    }

    /// This float tensor as f32, with rows that have no gaps.
    fn as_f32_rows(&self, role: &str) -> Result<Self> {
        self.ensure_float(role)?;
        if self.dtype() == DType::F32 { self.with_dense_rows() } else { self.cast(DType::F32) }
    }

    /// The transpose. Blocks cannot be transposed, so a quantized tensor is decoded first.
    fn columns(&self) -> Result<Self> {
        if self.dtype().is_quantized() { self.cast(DType::F32)?.transpose() } else { self.transpose() }
    }

    /// This tensor, copied first if its rows have gaps.
    fn with_dense_rows(&self) -> Result<Self> {
        if self.layout().has_dense_rows() { Ok(self.clone()) } else { self.contiguous() }
    }
}
