//! Reading an operand, whatever its type and strides.

use llamero_tensor::backend::Layout;
use llamero_tensor::{DType, Error, ErrorKind, Result};

use crate::convert;
use crate::simd::Simd;

/// An input.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub bytes: &'a [u8],
    pub layout: Layout,
}

impl<'a> Source<'a> {
    /// The bytes of a row that has no gaps.
    #[inline]
    pub fn row_bytes(&self, index: [usize; 3]) -> &'a [u8] {
        &self.bytes[self.layout.row_offset(index)..][..self.layout.row_bytes()]
    }

    /// A row that has no gaps, as values of its own type.
    #[inline]
    pub fn row<T: bytemuck::Pod>(&self, index: [usize; 3]) -> Result<&'a [T]> {
        self.cast(self.row_bytes(index))
    }

    /// All the values of a contiguous input.
    pub fn all<T: bytemuck::Pod>(&self) -> Result<&'a [T]> {
        self.cast(self.bytes)
    }

    #[inline]
    fn cast<T: bytemuck::Pod>(&self, bytes: &'a [u8]) -> Result<&'a [T]> {
        let misaligned =
            |_| Error::new(ErrorKind::Invalid, format_args!("{} is not aligned in memory", self.layout));
        bytemuck::try_cast_slice(bytes).map_err(misaligned)
    }

    /// As many values as `spare` holds, from column `first` of a row on: borrowed if possible, else converted into it.
    pub fn values<'b, S: Simd>(
        &self,
        s: S,
        index: [usize; 3],
        first: usize,
        spare: &'b mut [f32],
    ) -> Result<&'b [f32]>
    where
        'a: 'b,
    {
        let Layout { dtype, strides: [stride, ..], .. } = self.layout;
        let bytes = &self.bytes[self.layout.row_offset(index) + first / dtype.block_len() * stride..];
        if !self.layout.has_dense_rows() {
            for (at, value) in spare.iter_mut().enumerate() {
                dtype.decode(&bytes[at * stride..][..dtype.block_bytes()], std::slice::from_mut(value))?;
            }
            return Ok(spare);
        }
        let bytes = &bytes[..spare.len() / dtype.block_len() * dtype.block_bytes()];
        match bytemuck::try_cast_slice(bytes) {
            Ok(values) if dtype == DType::F32 => Ok(values),
            _ => convert::decode(s, dtype, bytes, spare).map(|()| &*spare),
        }
    }

    /// [`Source::values`] of this tensor repeated without end along every dimension.
    pub fn repeated<'b, S: Simd>(
        &self,
        s: S,
        index: [usize; 3],
        first: usize,
        spare: &'b mut [f32],
    ) -> Result<&'b [f32]>
    where
        'a: 'b,
    {
        let [width, n1, n2, n3] = self.layout.shape;
        let (index, first) = ([index[0] % n1, index[1] % n2, index[2] % n3], first % width);
        if first + spare.len() <= width {
            return self.values(s, index, first, spare);
        }
        let period = width.min(spare.len());
        let (to_end, from_start) = spare[..period].split_at_mut(width - first);
        self.copy_values(s, index, first, to_end)?;
        self.copy_values(s, index, 0, from_start)?;
        let mut filled = period;
        while filled < spare.len() {
            let more = filled.min(spare.len() - filled);
            spare.copy_within(..more, filled);
            filled += more;
        }
        Ok(spare)
    }

    /// [`Source::values`], always copied.
    pub fn copy_values<S: Simd>(
        &self,
        s: S,
        index: [usize; 3],
        first: usize,
        values: &mut [f32],
    ) -> Result<()> {
        if self.layout.dtype == DType::F32 && self.layout.has_dense_rows() {
            let bytes = &self.row_bytes(index)[4 * first..][..size_of_val(values)];
            bytemuck::cast_slice_mut(values).copy_from_slice(bytes);
            return Ok(());
        }
        self.values(s, index, first, values).map(drop)
    }
}
