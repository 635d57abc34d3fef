//! The definitions of the ops that slide a window.

use super::array::Array;
use super::rows::reduce;
use crate::{Pooling, Reduction, Result, Sliding};

pub(super) fn unfold(x: &Array, size: [usize; 2], sliding: [Sliding; 2], shape: [usize; 4]) -> Result<Array> {
    Array::from_fn(shape, |[tap, p0, p1, image]| {
        let (t0, t1, channel) = (tap % size[0], tap / size[0] % size[1], tap / size[0] / size[1]);
        match (source(sliding[0], p0, t0, x.shape[0]), source(sliding[1], p1, t1, x.shape[1])) {
            (Some(i0), Some(i1)) => x.at([i0, i1, channel, image]),
            _ => 0.0,
        }
    })
}

pub(super) fn pool(
    x: &Array,
    pooling: Pooling,
    size: [usize; 2],
    sliding: [Sliding; 2],
    shape: [usize; 4],
) -> Result<Array> {
    let sources = |dim: usize, position: usize| {
        (0..size[dim]).filter_map(move |tap| source(sliding[dim], position, tap, x.shape[dim]))
    };
    Array::from_fn(shape, |[p0, p1, channel, image]| {
        let row = |i1| sources(0, p0).map(move |i0| x.at([i0, i1, channel, image]));
        let under: Vec<_> = sources(1, p1).flat_map(row).collect();
        match pooling {
            Pooling::Max => reduce(Reduction::Max, &under),
            Pooling::Mean => reduce(Reduction::Sum, &under) / (size[0] as f64 * size[1] as f64),
            Pooling::MeanUnpadded => reduce(Reduction::Sum, &under) / under.len().max(1) as f64,
        }
    })
}

/// The index, below `len`, that `tap` of the window at `position` reads, unless it reads padding.
fn source(sliding: Sliding, position: usize, tap: usize, len: usize) -> Option<usize> {
    (position * sliding.stride + tap * sliding.dilation).checked_sub(sliding.padding).filter(|&at| at < len)
}
