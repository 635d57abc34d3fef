//! The description of one tensor.

use llamero_quant::DType;

/// A tensor's name, type and shape.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TensorInfo {
    /// The name, such as `blk.0.attn_q.weight`.
    pub name: String,
    /// How the values are stored.
    pub dtype: DType,
    /// The extents in ggml's order: the length of a row comes first.
    pub shape: Vec<usize>,
}

impl TensorInfo {
    /// A tensor with this name, type and shape.
    pub fn new(name: impl Into<String>, dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        Self { name: name.into(), dtype, shape: shape.into() }
    }

    /// The values in one row.
    pub fn row_len(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    /// The size of the data, or `None` if rows are not whole blocks or the size overflows.
    pub fn checked_byte_len(&self) -> Option<usize> {
        let row = self.dtype.row_bytes(self.row_len())?;
        self.shape.iter().skip(1).try_fold(row, |bytes, &extent| bytes.checked_mul(extent))
    }

    /// The size of the data. Every tensor read from a file has one; a shape that has none gives
    /// `usize::MAX`, which no buffer matches.
    pub fn byte_len(&self) -> usize {
        self.checked_byte_len().unwrap_or(usize::MAX)
    }

    /// Encodes `values`, row after row, as this tensor's data.
    pub fn encode(&self, values: &[f32]) -> Result<Vec<u8>, llamero_quant::Error> {
        let Self { dtype, .. } = *self;
        let bytes = self.byte_len();
        if dtype.row_bytes(values.len()) != Some(bytes) {
            return Err(llamero_quant::Error::Length { dtype, values: values.len(), bytes });
        }
        let mut data = vec![0; bytes];
        dtype.encode(values, &mut data)?;
        Ok(data)
    }
}
