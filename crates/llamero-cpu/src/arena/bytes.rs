//! Cutting an output between threads as bytes, for ops whose values must not pass through `f32`.

use std::ops::Range;

use llamero_tensor::Result;

use super::Frame;
use super::fill::TASK_VALUES;
use super::target::Target;
use crate::pool::Pool;
use crate::scratch::Scratch;

impl Frame<'_> {
    /// Has `update` change the bytes of each run of the output, given its row's index and its columns. A run is at
    /// most `run` values, which is whole blocks; `row_cost` is about how many values a whole row reads.
    ///
    /// A task takes the same columns of neighbouring rows, so short runs walk a transposed input in tiles.
    pub fn update_bytes(
        &mut self,
        pool: &mut Pool,
        run: usize,
        row_cost: usize,
        update: impl Fn([usize; 3], Range<usize>, &mut [u8], &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let target = self.output(0);
        let (width, rows) = (target.layout.shape[0], target.layout.rows());
        let strips = width.div_ceil(run);
        let per_task = TASK_VALUES.div_ceil(row_cost.div_ceil(strips));
        pool.run(rows.div_ceil(per_task) * strips, |task, scratch| {
            let (top, first) = (task / strips * per_task, task % strips * run);
            let (columns, mut spare) = (first..width.min(first + run), Vec::new());
            (top..rows.min(top + per_task)).try_for_each(|row| {
                let index = target.layout.row_index(row);
                let update = |bytes: &mut [u8]| update(index, columns.clone(), bytes, scratch);
                // SAFETY: each run belongs to one task, and `&mut self` excludes other writers.
                unsafe { target.lend(index, columns.clone(), &mut spare, update) }
            })
        })
    }
}

impl Target<'_> {
    /// Lends `update` the bytes of part of a row, by way of `spare` if it has gaps.
    ///
    /// # Safety
    /// Nothing else touches these values during the call.
    unsafe fn lend(
        &self,
        index: [usize; 3],
        columns: Range<usize>,
        spare: &mut Vec<u8>,
        update: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let (dtype, stride) = (self.layout.dtype, self.layout.strides[0]);
        let (size, blocks) = (dtype.block_bytes(), columns.len() / dtype.block_len());
        let start = self.layout.row_offset(index) + columns.start / dtype.block_len() * stride;
        if self.layout.has_dense_rows() {
            // SAFETY: the caller's promise.
            return update(unsafe { self.bytes(start, blocks * size) });
        }
        // SAFETY: the caller's promise. Each slice is dropped before the next is made.
        let block = |number: usize| unsafe { self.bytes(start + number * stride, size) };
        spare.clear();
        (0..blocks).for_each(|number| spare.extend_from_slice(block(number)));
        update(spare)?;
        spare.chunks(size).enumerate().for_each(|(number, bytes)| block(number).copy_from_slice(bytes));
        Ok(())
    }
}
