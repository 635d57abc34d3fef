//! Pairs stored rows with cells of the cache, and turns the pairs into one batch of transfers.
//!
//! Stored state has the cache's order without its gaps: by layer, by tensor, by head, by row.

use std::ops::Range;

use llamero_tensor::{RangeCopy, Tensor, Transfer};

use crate::cache::{Cache, Sheet};
use crate::ledger::{ByKind, Kind};

/// Consecutive rows that lie in consecutive cells.
#[derive(Clone, Copy)]
struct Run {
    row: usize,
    cell: usize,
    len: usize,
}

/// The same pairs hold for every head of every layer of a kind.
#[derive(Default)]
pub(super) struct RowMap {
    /// The rows stored for each head. Not all of them need a cell.
    pub rows: ByKind<usize>,
    runs: ByKind<Vec<Run>>,
}

impl RowMap {
    pub fn new(rows: ByKind<usize>) -> Self {
        Self { rows, runs: ByKind::default() }
    }

    pub fn push(&mut self, kind: Kind, row: usize, cell: usize, len: usize) {
        match self.runs[kind].last_mut() {
            Some(last) if (last.row + last.len, last.cell + last.len) == (row, cell) => last.len += len,
            _ => self.runs[kind].push(Run { row, cell, len }),
        }
    }

    /// Adds rows for the first `len` cells of a `unit`.
    pub fn append(&mut self, kind: Kind, unit: u32, len: usize) {
        self.push(kind, self.rows[kind], unit as usize * kind.rows(), len);
        self.rows[kind] += len;
    }

    /// The size of the stored state.
    pub fn bytes(&self, cache: &Cache) -> usize {
        let bytes =
            |Sheet { tensor, kind, .. }: &Sheet| tensor.shape()[2] * self.rows[*kind] * tensor.strides()[1];
        cache.sheets.iter().map(bytes).sum()
    }

    /// The transfers between the cache and a host slice that holds the bytes `window` of the stored state.
    pub fn transfers<'a>(&self, cache: &'a Cache, window: Range<usize>) -> Vec<Transfer<'a>> {
        let (mut transfers, mut head_end) = (Vec::new(), 0);
        for &Sheet { ref tensor, kind, .. } in &cache.sheets {
            let [_, row_bytes, head_stride, _] = tensor.strides();
            for head in 0..tensor.shape()[2] {
                let head_start = head_end;
                head_end += self.rows[kind] * row_bytes;
                if head_end <= window.start || head_start >= window.end {
                    continue;
                }
                transfers.extend(self.runs[kind].iter().filter_map(|run| {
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
        for (Sheet { tensor: source, kind, .. }, target) in cache.sheets.iter().zip(stored) {
            let ([_, row_bytes, source_stride, _], target_stride) = (source.strides(), target.strides()[2]);
            for head in 0..source.shape()[2] {
                copies.extend(self.runs[*kind].iter().map(|run| RangeCopy {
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
