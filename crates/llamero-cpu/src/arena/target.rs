//! Writing an operand, whatever its type and strides.

use std::marker::PhantomData;
use std::ops::Range;

use llamero_tensor::backend::Layout;
use llamero_tensor::{DType, Result};

use crate::convert;
use crate::simd::Simd;

/// An output that several threads write at once.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub start: *mut u8,
    pub len: usize,
    pub layout: Layout,
    pub frame: PhantomData<&'a [u8]>,
}

// SAFETY: every access is `unsafe`, and its caller promises that no other thread touches the same values.
unsafe impl Sync for Target<'_> {}

impl<'a> Target<'a> {
    /// # Safety
    /// Nothing else touches these bytes while the slice lives.
    #[inline]
    pub unsafe fn bytes(&self, offset: usize, len: usize) -> &'a mut [u8] {
        assert!(offset <= self.len && len <= self.len - offset, "a write leaves its operand");
        // SAFETY: the bytes are inside a buffer locked for writing and overlap no input; the caller has them alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), len) }
    }

    /// # Safety
    /// Nothing writes these bytes while the slice lives.
    #[inline]
    pub unsafe fn peek(&self, offset: usize, len: usize) -> &'a [u8] {
        assert!(offset <= self.len && len <= self.len - offset, "a read leaves its operand");
        // SAFETY: the bytes are inside a locked buffer, and the caller promises that they do not change.
        unsafe { std::slice::from_raw_parts(self.start.add(offset), len) }
    }

    /// Part of a row, if it is aligned `f32` without gaps.
    ///
    /// # Safety
    /// Nothing else touches these values while the slice lives.
    #[inline]
    pub unsafe fn floats(&self, index: [usize; 3], columns: Range<usize>) -> Option<&'a mut [f32]> {
        if self.layout.dtype != DType::F32 || !self.layout.has_dense_rows() {
            return None;
        }
        // SAFETY: the caller's promise.
        let bytes =
            unsafe { self.bytes(self.layout.row_offset(index) + 4 * columns.start, 4 * columns.len()) };
        bytemuck::try_cast_slice_mut(bytes).ok()
    }

    /// Converts `values` and stores them from column `first` of a row on.
    ///
    /// # Safety
    /// Nothing else touches these values during the call.
    pub unsafe fn write<S: Simd>(&self, s: S, index: [usize; 3], first: usize, values: &[f32]) -> Result<()> {
        for (offset, len, columns) in self.dense_runs(index, first, values.len()) {
            // SAFETY: the caller's promise.
            convert::encode(s, self.layout.dtype, &values[columns], unsafe { self.bytes(offset, len) })?;
        }
        Ok(())
    }

    /// # Safety
    /// Nothing else touches these values during the call.
    pub unsafe fn read<S: Simd>(
        &self,
        s: S,
        index: [usize; 3],
        first: usize,
        values: &mut [f32],
    ) -> Result<()> {
        for (offset, len, columns) in self.dense_runs(index, first, values.len()) {
            // SAFETY: the caller's promise.
            convert::decode(s, self.layout.dtype, unsafe { self.bytes(offset, len) }, &mut values[columns])?;
        }
        Ok(())
    }

    /// Cuts `count` values of a row into runs without gaps: their offsets, their sizes and which values they are.
    fn dense_runs(
        &self,
        index: [usize; 3],
        first: usize,
        count: usize,
    ) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
        let Layout { dtype, strides: [stride, ..], .. } = self.layout;
        let start = self.layout.row_offset(index) + first / dtype.block_len() * stride;
        let run = if self.layout.has_dense_rows() { count.max(1) } else { 1 };
        let len = run / dtype.block_len() * dtype.block_bytes();
        (0..count).step_by(run).map(move |at| (start + at * stride, len, at..at + run))
    }
}
