//! The ways to cut an output between threads. Each gives a task values that no other task has, so kernels stay safe.

use std::ops::Range;

use llamero_tensor::{Error, ErrorKind, Result};

use super::{Frame, Target};
use crate::pool::Pool;
use crate::scratch::Scratch;
use crate::simd::Simd;

/// Values that make a task worth handing to another thread.
pub(super) const TASK_VALUES: usize = 8192;

impl Frame<'_> {
    /// Has `fill` compute each row of the output, given its index, on as many threads as pay. `row_cost` is about
    /// how many values a row reads.
    pub fn fill_rows<S: Simd>(
        &mut self,
        s: S,
        pool: &mut Pool,
        row_cost: usize,
        fill: impl Fn([usize; 3], &mut [f32], &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let target = self.output(0);
        let (width, rows, per_task) =
            (target.layout.shape[0], target.layout.rows(), TASK_VALUES.div_ceil(row_cost));
        pool.run(rows.div_ceil(per_task), |task, scratch| {
            let mut spare = Vec::new();
            for row in task * per_task..rows.min((task + 1) * per_task) {
                let index = target.layout.row_index(row);
                // SAFETY: each row belongs to one task, and `&mut self` excludes other writers.
                unsafe {
                    match target.floats(index, 0..width) {
                        Some(values) => fill(index, values, scratch)?,
                        None => {
                            spare.resize(width, 0.0);
                            fill(index, &mut spare, scratch)?;
                            target.write(s, index, 0, &spare)?;
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// Has `compute` turn runs of the inputs' values, repeated to the output's shape, into the output's. An input may
    /// be the output itself.
    pub fn map<S: Simd, const N: usize>(
        &mut self,
        s: S,
        pool: &mut Pool,
        compute: impl Fn([&[f32]; N], &mut [f32]) + Sync,
    ) -> Result<()> {
        /// A multiple of every block length, and small enough for the first-level cache.
        const RUN: usize = 1024;
        let target = self.output(0);
        let sources: [_; N] = std::array::from_fn(|index| self.input(index).ok());
        let (width, runs_per_row) = (target.layout.shape[0], target.layout.shape[0].div_ceil(RUN));
        let (runs, per_task) = (target.layout.rows() * runs_per_row, TASK_VALUES / width.min(RUN));
        pool.run(runs.div_ceil(per_task), |task, scratch| {
            let (spare_output, spares) = scratch.get::<f32>((N + 1) * RUN)?.split_at_mut(RUN);
            for run in task * per_task..runs.min((task + 1) * per_task) {
                let (index, first) = (target.layout.row_index(run / runs_per_row), run % runs_per_row * RUN);
                let columns = first..width.min(first + RUN);
                let mut inputs: [&[f32]; N] = [&[]; N];
                for ((input, source), spare) in inputs.iter_mut().zip(&sources).zip(spares.chunks_mut(RUN)) {
                    let spare = &mut spare[..columns.len()];
                    *input = match source {
                        Some(source) => source.repeated(s, index, first, spare)?,
                        // SAFETY: each run belongs to one task, which has not yet borrowed it for writing.
                        None => unsafe { target.read(s, index, first, spare).map(|()| &*spare)? },
                    };
                }
                // SAFETY: each run belongs to one task, and `&mut self` excludes other writers.
                unsafe {
                    match target.floats(index, columns.clone()) {
                        Some(values) => compute(inputs, values),
                        None => {
                            compute(inputs, &mut spare_output[..columns.len()]);
                            target.write(s, index, first, &spare_output[..columns.len()])?;
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// Has `fill` write any rows of each plane of the output, given its index along dimensions 2 and 3.
    pub fn fill_planes(
        &mut self,
        pool: &mut Pool,
        plane_cost: usize,
        fill: impl Fn([usize; 2], &mut Plane<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let target = self.output(0);
        let ([.., n2, n3], per_task) = (target.layout.shape, TASK_VALUES.div_ceil(plane_cost));
        pool.run((n2 * n3).div_ceil(per_task), |task, _| {
            (task * per_task..(n2 * n3).min((task + 1) * per_task)).try_for_each(|plane| {
                let index = [plane % n2, plane / n2];
                fill(index, &mut Plane { target: &target, index })
            })
        })
    }

    /// Has `fill` compute each cell of a grid over all the outputs, which are `f32` and have equally many rows.
    pub fn fill_grid(
        &mut self,
        pool: &mut Pool,
        grid: Grid,
        fill: impl Fn(&Self, &mut Cell<'_>, &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let strips = |output: usize| self.operands.outputs[output].layout.shape[0].div_ceil(grid.columns);
        let (across, down) = (
            (0..self.operands.outputs.len()).map(strips).sum::<usize>(),
            grid.batch_rows.div_ceil(grid.rows),
        );
        pool.run(across * down * (self.output_layout().rows() / grid.batch_rows), |task, scratch| {
            let (mut output, mut strip) = (0, task % across);
            while strip >= strips(output) {
                (output, strip) = (output + 1, strip - strips(output));
            }
            let (target, batch, top) =
                (self.output(output), task / across / down, task / across % down * grid.rows);
            let columns = strip * grid.columns..target.layout.shape[0].min((strip + 1) * grid.columns);
            let rows = top..grid.batch_rows.min(top + grid.rows);
            fill(
                self,
                &mut Cell { output, batch, columns, rows, first_row: batch * grid.batch_rows, target },
                scratch,
            )
        })
    }

    /// Has `fill` compute each block of an `f32` output of `[width, heads, tokens]`: `group` neighbouring heads of one
    /// of the `runs` of tokens, which follow each other.
    pub fn fill_blocks(
        &mut self,
        pool: &mut Pool,
        runs: impl Iterator<Item = Range<usize>>,
        group: usize,
        fill: impl Fn(&mut Block<'_>, &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let (target, runs) = (self.output(0), runs.collect::<Vec<_>>());
        assert!(runs.is_sorted_by(|a, b| a.end <= b.start), "runs overlap");
        let groups = target.layout.shape[1] / group;
        pool.run(runs.len() * groups, |task, scratch| {
            // Later tokens attend to more, and short tasks make the better ending.
            let (run, index) = (runs.len() - 1 - task % runs.len(), task / runs.len());
            let heads = index * group..(index + 1) * group;
            fill(&mut Block { run, group: index, tokens: runs[run].clone(), heads, target }, scratch)
        })
    }
}

/// The rows of an output at one index along dimensions 2 and 3, which one task has to itself.
pub(crate) struct Plane<'a> {
    target: &'a Target<'a>,
    index: [usize; 2],
}

impl Plane<'_> {
    pub fn write_row<S: Simd>(&mut self, s: S, row: usize, values: &[f32]) -> Result<()> {
        let [width, rows, ..] = self.target.layout.shape;
        assert!(row < rows && values.len() == width, "a row leaves its plane");
        // SAFETY: the row lies in this plane, which `Frame::fill_planes` gave to this task alone.
        unsafe { self.target.write(s, [row, self.index[0], self.index[1]], 0, values) }
    }
}

/// How [`Frame::fill_grid`] cuts its outputs.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    /// Values across a cell.
    pub columns: usize,
    /// Rows in a cell.
    pub rows: usize,
    /// Rows in a batch. No cell lies in two batches.
    pub batch_rows: usize,
}

/// A rectangle of an output, which one task has to itself.
pub(crate) struct Cell<'a> {
    pub output: usize,
    pub batch: usize,
    pub columns: Range<usize>,
    /// Counted from the start of the batch.
    pub rows: Range<usize>,
    first_row: usize,
    target: Target<'a>,
}

impl Cell<'_> {
    /// Calls `fill` with each row's index in the output and its values, in order.
    #[inline(always)]
    pub fn for_each_row(&mut self, mut fill: impl FnMut([usize; 3], &mut [f32]) -> Result<()>) -> Result<()> {
        self.rows.clone().try_for_each(|row| {
            let index = self.target.layout.row_index(self.first_row + row);
            // SAFETY: cells are disjoint, and this one is lent to one task, which holds one row of it at a time.
            fill(index, unsafe { self.target.floats(index, self.columns.clone()) }.ok_or_else(misaligned)?)
        })
    }
}

/// Some heads of some tokens, which one task has to itself.
pub(crate) struct Block<'a> {
    pub run: usize,
    pub group: usize,
    tokens: Range<usize>,
    heads: Range<usize>,
    target: Target<'a>,
}

impl Block<'_> {
    /// Calls `fill` with each row's number in the block, heads varying fastest, and its values.
    pub fn for_each_row(&mut self, mut fill: impl FnMut(usize, &mut [f32])) -> Result<()> {
        let indices =
            self.tokens.clone().flat_map(|token| self.heads.clone().map(move |head| [head, token, 0]));
        for (row, index) in indices.enumerate() {
            // SAFETY: blocks are disjoint, and this one is lent to one task, which holds one row of it at a time.
            fill(
                row,
                unsafe { self.target.floats(index, 0..self.target.layout.shape[0]) }
                    .ok_or_else(misaligned)?,
            );
        }
        Ok(())
    }
}

pub(super) fn misaligned() -> Error {
    Error::new(ErrorKind::Invalid, "an f32 result is not aligned in memory")
}
