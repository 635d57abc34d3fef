//! Pairs stored rows with cells of the cache, and turns the pairs into one batch of transfers.
//!
//! Stored state has the cache's order without its gaps: by layer, keys before values, by head, by row.

use std::ops::Range;

use llamero_tensor::{RangeCopy, Tensor, Transfer};

use crate::cache::Cache;

/// Consecutive rows that lie in consecutive cells.
#[derive(Clone, Copy)]
struct Run {
    row: usize,
    cell: usize,
    len: usize,
}

/// The same pairs hold for every head of every layer.
pub(super) struct RowMap {
    /// The rows stored for each head. Not all of them need a cell.
    pub rows: usize,
    runs: Vec<Run>,
}

impl RowMap {
    pub fn new(rows: usize) -> Self {
        Self { rows, runs: Vec::new() }
    }

    pub fn push(&mut self, row: usize, cell: usize, len: usize) {
        match self.runs.last_mut() {
            Some(last) if (last.row + last.len, last.cell + last.len) == (row, cell) => last.len += len,
            _ => self.runs.push(Run { row, cell, len }),
        }
    }

    /// The size of the stored state.
    pub fn bytes(&self, cache: &Cache) -> usize {
        cache.tensors().map(|tensor| tensor.shape()[2] * self.rows * tensor.strides()[1]).sum()
    }

    /// The transfers between the cache and a host slice that holds the bytes `window` of the stored state.
    pub fn transfers<'a>(&self, cache: &'a Cache, window: Range<usize>) -> Vec<Transfer<'a>> {
        let (mut transfers, mut head_end) = (Vec::new(), 0);
        for tensor in cache.tensors() {
            let [_, row_bytes, head_stride, _] = tensor.strides();
            for head in 0..tensor.shape()[2] {
                let head_start = head_end;
                head_end += self.rows * row_bytes;
                if head_end <= window.start || head_start >= window.end {
                    continue;
                }
                transfers.extend(self.runs.iter().filter_map(|run| {
                    let start = head_start + run.row * row_bytes;
                    let (from, to) = (start.max(window.start), (start + run.len * row_bytes).min(window.end));
                    (from < to).then(|| Transfer {
                        tensor,
                        offset: head * head_stride + run.cell * row_bytes + (from - start),
                        data_offset: from - window.start,
                        len: to - from,
                    })
                }));
            }
        }
        transfers
    }

    /// The copies from the cache into `stored`, which has a tensor of `[width, rows, heads]` for each of the cache's.
    pub fn copies<'a>(&self, cache: &'a Cache, stored: &'a [Tensor]) -> Vec<RangeCopy<'a>> {
        let mut copies = Vec::new();
        for (source, target) in cache.tensors().zip(stored) {
            let ([_, row_bytes, source_stride, _], target_stride) = (source.strides(), target.strides()[2]);
            for head in 0..source.shape()[2] {
                copies.extend(self.runs.iter().map(|run| RangeCopy {
                    source,
                    source_offset: head * source_stride + run.cell * row_bytes,
                    target,
                    target_offset: head * target_stride + run.row * row_bytes,
                    len: run.len * row_bytes,
                }));
            }
        }
        copies
    }
}
