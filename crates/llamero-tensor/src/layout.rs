//! How a tensor's values lie in its storage.

use std::fmt;
use std::ops::Range;

use crate::error::{ensure, error};
use crate::{DType, Result};

/// Element type, shape, strides and offset. Dimension 0 is the innermost, as in ggml.
///
/// A layout is valid by construction: no dimension is zero, rows are whole blocks, and its sizes fit an `isize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Layout {
    /// The element type.
    pub dtype: DType,
    /// Values along each dimension.
    pub shape: [usize; 4],
    /// Bytes between neighbours along each dimension; along dimension 0, between blocks.
    pub strides: [usize; 4],
    /// Bytes from the start of the storage to the first value.
    pub offset: usize,
}

impl Layout {
    /// A layout with no gaps.
    pub fn contiguous(dtype: DType, dims: &[usize]) -> Result<Self> {
        ensure!((1..=4).contains(&dims.len()), Invalid, "a tensor has 1 to 4 dimensions, not {}", dims.len());
        ensure!(!dims.contains(&0), Invalid, "shape {dims:?} has an empty dimension");
        let block = dtype.block_len();
        ensure!(
            dims[0].is_multiple_of(block),
            Invalid,
            "{dtype} rows are multiples of {block}, not {}",
            dims[0]
        );
        // Eight bytes a value covers every type, and the values decoded to any other type.
        let bound = dims.iter().try_fold(8usize, |bytes, &n| bytes.checked_mul(n));
        ensure!(
            bound.is_some_and(|bytes| bytes <= isize::MAX as usize),
            Invalid,
            "shape {dims:?} is too large"
        );

        let mut shape = [1; 4];
        shape[..dims.len()].copy_from_slice(dims);
        let row = shape[0] / block * dtype.block_bytes();
        let strides = [dtype.block_bytes(), row, row * shape[1], row * shape[1] * shape[2]];
        Ok(Self { dtype, shape, strides, offset: 0 })
    }

    /// A layout with the given byte strides for dimensions 1 and up, inside `limit` bytes.
    pub(crate) fn strided(
        dtype: DType,
        dims: &[usize],
        strides: &[usize],
        offset: usize,
        limit: usize,
    ) -> Result<Self> {
        let mut layout = Self { offset, ..Self::contiguous(dtype, dims)? };
        let needed = dims.len() - 1;
        ensure!(
            strides.len() == needed,
            Invalid,
            "shape {dims:?} takes {needed} strides, not {}",
            strides.len()
        );
        layout.strides[1..dims.len()].copy_from_slice(strides);
        let block = dtype.block_bytes();
        let whole = strides.iter().chain([&offset]).all(|bytes| bytes.is_multiple_of(block));
        ensure!(whole, Invalid, "offsets and strides of a {dtype} view are multiples of {block} bytes");

        let reach =
            |end: usize, dim: usize| end.checked_add(layout.strides[dim].checked_mul(layout.shape[dim] - 1)?);
        let end = offset.checked_add(layout.row_bytes()).and_then(|end| (1..4).try_fold(end, reach));
        end.filter(|&end| end <= limit)
            .map(|_| layout)
            .ok_or_else(|| error!(OutOfRange, "a view of {layout} at byte {offset} leaves its {limit} bytes"))
    }

    /// The shape without trailing ones.
    pub fn dims(&self) -> &[usize] {
        &self.shape[..self.shape.iter().rposition(|&n| n > 1).unwrap_or(0) + 1]
    }

    /// The number of values.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of rows, over dimensions 1 to 3.
    pub fn rows(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// Bytes in one row, without gaps.
    pub fn row_bytes(&self) -> usize {
        self.blocks()[0] * self.dtype.block_bytes()
    }

    /// Bytes in all rows, without gaps.
    pub fn byte_len(&self) -> usize {
        self.row_bytes() * self.rows()
    }

    /// The indices along dimensions 1 to 3 of row number `row`.
    #[inline]
    pub fn row_index(&self, row: usize) -> [usize; 3] {
        let [_, n1, n2, _] = self.shape;
        if row < n1 { [row, 0, 0] } else { [row % n1, row / n1 % n2, row / (n1 * n2)] }
    }

    /// Where the row with these indices starts in the storage.
    #[inline]
    pub fn row_offset(&self, [i1, i2, i3]: [usize; 3]) -> usize {
        self.offset + i1 * self.strides[1] + i2 * self.strides[2] + i3 * self.strides[3]
    }

    /// The bytes of the storage from the first value to the last.
    pub fn extent(&self) -> Range<usize> {
        let last: usize = self.blocks().iter().zip(self.strides).map(|(n, stride)| (n - 1) * stride).sum();
        self.offset..self.offset + last + self.dtype.block_bytes()
    }

    /// Whether each row is free of gaps.
    #[inline]
    pub fn has_dense_rows(&self) -> bool {
        self.strides[0] == self.dtype.block_bytes() || self.shape[0] == self.dtype.block_len()
    }

    /// Whether the values lie in order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.run_bytes() == self.byte_len()
    }

    /// Whether no two indices share a byte, so that the layout can be written to.
    pub fn is_writable(&self) -> bool {
        let mut dims: Vec<_> = self.strides.into_iter().zip(self.blocks()).filter(|&(_, n)| n > 1).collect();
        dims.sort_unstable();
        let grow =
            |span: usize, &(stride, n): &(usize, usize)| (stride >= span).then(|| span + stride * (n - 1));
        dims.iter().try_fold(self.dtype.block_bytes(), grow).is_some()
    }

    /// Cuts `range`, counted as if the layout had no gaps, into runs without gaps. Yields each run's position
    /// in that count, its offset in the storage and its length.
    pub(crate) fn runs(&self, range: Range<usize>) -> impl Iterator<Item = (usize, usize, usize)> {
        let (run, row, block) = (self.run_bytes(), self.row_bytes(), self.dtype.block_bytes());
        let mut at = range.start;
        std::iter::from_fn(move || {
            (at < range.end).then(|| {
                let within = at % row / block * self.strides[0] + at % block;
                let found = (
                    at,
                    self.row_offset(self.row_index(at / row)) + within,
                    (run - at % run).min(range.end - at),
                );
                at += found.2;
                found
            })
        })
    }

    fn run_bytes(&self) -> usize {
        let mut run = self.dtype.block_bytes();
        for (n, stride) in self.blocks().into_iter().zip(self.strides) {
            if n > 1 && stride != run {
                break;
            }
            run *= n;
        }
        run
    }

    fn blocks(&self) -> [usize; 4] {
        let [n0, n1, n2, n3] = self.shape;
        [n0 / self.dtype.block_len(), n1, n2, n3]
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.dims())
    }
}

/// Whether two byte ranges share a byte.
pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}
