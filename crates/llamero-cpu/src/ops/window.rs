//! Ops that slide a window: unfolding for a convolution, and pooling.

use std::ops::Range;

use llamero_tensor::{Pooling, Result, Sliding};

use super::elementwise::update;
use crate::arena::{Frame, Source};
use crate::pool::Pool;
use crate::simd::Simd;

/// A window along one dimension of its input.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    sliding: Sliding,
    len: usize,
}

impl Axis {
    fn both(x: &Source<'_>, size: [usize; 2], sliding: [Sliding; 2]) -> [Self; 2] {
        [0, 1].map(|dim| Self { size: size[dim], sliding: sliding[dim], len: x.layout.shape[dim] })
    }

    /// The taps of the window at `position` that are not on padding, each with the index that it reads.
    #[inline]
    fn taps(self, position: usize) -> impl ExactSizeIterator<Item = (usize, usize)> + Clone {
        let Sliding { stride, padding, dilation } = self.sliding;
        let (start, end) = (position * stride, padding + self.len);
        // Most windows lie inside, and need no division.
        let taps: Range<usize> = if start >= padding && start + (self.size - 1) * dilation < end {
            0..self.size
        } else {
            let first_from = |edge: usize| edge.saturating_sub(start).div_ceil(dilation).min(self.size);
            first_from(padding)..first_from(end)
        };
        taps.map(move |tap| (tap, start + tap * dilation - padding))
    }
}

pub(super) fn unfold<S: Simd>(
    s: S,
    size: [usize; 2],
    sliding: [Sliding; 2],
    frame: &mut Frame<'_>,
    pool: &mut Pool,
) -> Result<()> {
    let x = frame.input(0)?;
    let [across, down] = Axis::both(&x, size, sliding);
    frame.fill_rows(s, pool, frame.output_layout().shape[0], |[p0, p1, image], patch, _| {
        let (columns, rows) = (across.taps(p0), down.taps(p1));
        if [columns.len(), rows.len()] != size {
            patch.fill(0.0);
        }
        for (channel, patch) in patch.chunks_exact_mut(size[0] * size[1]).enumerate() {
            for (t1, i1) in rows.clone() {
                let (row, line) = (x.row::<f32>([i1, channel, image])?, &mut patch[t1 * size[0]..]);
                columns.clone().for_each(|(t0, i0)| line[t0] = row[i0]);
            }
        }
        Ok(())
    })
}

pub(super) fn pooling<S: Simd>(
    s: S,
    pooling: Pooling,
    size: [usize; 2],
    sliding: [Sliding; 2],
    frame: &mut Frame<'_>,
    pool: &mut Pool,
) -> Result<()> {
    let axes = Axis::both(&frame.input(0)?, size, sliding);
    let (larger, add) = (|a: f32, b: f32| if b > a || b.is_nan() { b } else { a }, |a, b| a + b);
    let area = size[0] as f32 * size[1] as f32;
    match pooling {
        Pooling::Max => fold(s, axes, frame, pool, f32::NEG_INFINITY, larger, |max, _| max),
        Pooling::Mean => fold(s, axes, frame, pool, 0.0, add, |sum, _| sum / area),
        Pooling::MeanUnpadded => fold(s, axes, frame, pool, 0.0, add, |sum, count| sum / count.max(1) as f32),
        _ => Err(super::no_kernel(pooling)),
    }
}

/// Combines the values under each window, and has `finish` make a result of that and their count.
///
/// The rows under a row of windows are combined first, whole and in vectors, which leaves one row to slide along.
fn fold<S: Simd>(
    s: S,
    [across, down]: [Axis; 2],
    frame: &mut Frame<'_>,
    pool: &mut Pool,
    empty: f32,
    combine: impl Fn(f32, f32) -> f32 + Sync,
    finish: impl Fn(f32, usize) -> f32 + Sync,
) -> Result<()> {
    let x = frame.input(0)?;
    frame.fill_rows(s, pool, across.len * down.size.min(down.len), |[p1, channel, image], output, scratch| {
        let (rows, combined) = (down.taps(p1), scratch.get(across.len)?);
        combined.fill(empty);
        for (_, i1) in rows.clone() {
            update(s, combined, x.row([i1, channel, image])?, &combine);
        }
        for (p0, output) in output.iter_mut().enumerate() {
            let columns = across.taps(p0);
            let count = columns.len() * rows.len();
            *output = finish(columns.fold(empty, |so_far, (_, i0)| combine(so_far, combined[i0])), count);
        }
        Ok(())
    })
}
