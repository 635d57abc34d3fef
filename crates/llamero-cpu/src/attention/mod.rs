//! Attention over paged state.
//!
//! A sequence is cut into spans at fixed positions. Each span yields a partial result for each query, and these are
//! merged in order. A task can take one span, which spreads a single token over many threads, or all of them, which
//! needs no shared memory; the bits are the same. All the queries that share a key-value head go together, so state is
//! read once for each of those, not once for each query head.

mod product;
mod span;

use std::ops::Range;

use llamero_tensor::{PAGE_TOKENS, Result};

use crate::arena::{Frame, Source};
use crate::ops::checked_index;
use crate::program::Workers;
use crate::simd::Simd;
use span::{Head, Partial, SPAN_TOKENS, Workspace};

/// Queries in one task: enough to pay for converting the state, few enough for their scores to stay in cache.
const TASK_QUERIES: usize = 96;

/// Neighbouring tokens of one sequence.
struct Run<'a> {
    tokens: Range<usize>,
    /// As many as its furthest token needs.
    pages: &'a [i32],
}

struct Job<'a> {
    queries: Source<'a>,
    keys: Source<'a>,
    values: Source<'a>,
    positions: &'a [i32],
    scale: f32,
    /// Query heads for each key-value head.
    group: usize,
}

pub(crate) fn run<S: Simd>(s: S, scale: f32, frame: &mut Frame<'_>, workers: &mut Workers) -> Result<()> {
    let (queries, keys, values) = (frame.input(0)?, frame.input(1)?, frame.input(2)?);
    let ([_, cells, kv_heads, _], positions) = (keys.layout.shape, frame.input(3)?.row([0; 3])?);
    let job = Job { queries, keys, values, positions, scale, group: queries.layout.shape[1] / kv_heads };
    let (starts, pages) = (frame.input(4)?.row([0; 3])?, frame.input(5)?.row([0; 3])?);
    let runs = cut_runs(positions, starts, pages, cells / PAGE_TOKENS, (TASK_QUERIES / job.group).max(1))?;

    let Workers { pool, shared } = workers;
    let spans = runs.iter().map(Run::spans).max().unwrap_or(1);
    let most_queries = runs.iter().map(|run| run.tokens.len()).max().unwrap_or(1) * job.group;
    let partial_len = Partial::len(most_queries, values.layout.shape[0]);
    let by_span = spans > 1 && pool.threads() > 1 && runs.len() * kv_heads < 4 * pool.threads();
    let mut stored: &[f32] = &[];
    if by_span {
        let partials = shared.get(runs.len() * kv_heads * spans * partial_len)?;
        pool.run_on_chunks(partials, partial_len, |task, partial, scratch| {
            let (run, head, span) = (&runs[task / spans / kv_heads], task / spans % kv_heads, task % spans);
            if span < run.spans() {
                let (mut workspace, ..) = Workspace::new(scratch, &job, run, head)?;
                workspace.attend(s, job.head(run, head), span, &mut job.partial(run, partial))?;
            }
            Ok(())
        })?;
        stored = partials;
    }

    frame.fill_blocks(pool, runs.iter().map(|run| run.tokens.clone()), job.group, |block, scratch| {
        let (run, head) = (&runs[block.run], block.group);
        let (mut workspace, total, next) = Workspace::new(scratch, &job, run, head)?;
        for span in 0..run.spans() {
            let into = if span == 0 { &mut *total } else { &mut *next };
            if by_span {
                into.copy_from_slice(
                    &stored[((block.run * kv_heads + head) * spans + span) * partial_len..][..into.len()],
                );
            } else {
                workspace.attend(s, job.head(run, head), span, &mut job.partial(run, into))?;
            }
            if span > 0 {
                job.partial(run, total).merge(s, &job.partial(run, next));
            }
        }
        let total = job.partial(run, total);
        block.for_each_row(|query, output| total.finish(s, query, output))
    })
}

impl Run<'_> {
    fn spans(&self) -> usize {
        self.pages.len().div_ceil(SPAN_TOKENS / PAGE_TOKENS)
    }
}

impl<'a> Job<'a> {
    fn head(&self, run: &Run<'a>, index: usize) -> Head<'a> {
        let positions = &self.positions[run.tokens.clone()];
        Head { keys: self.keys, values: self.values, index, pages: run.pages, positions, group: self.group }
    }

    fn partial<'b>(&self, run: &Run<'_>, memory: &'b mut [f32]) -> Partial<'b> {
        Partial::over(memory, run.tokens.len() * self.group, self.values.layout.shape[0])
    }
}

/// Cuts the batch into runs of at most `limit` tokens, and checks every index that they will follow.
fn cut_runs<'a>(
    positions: &[i32],
    starts: &[i32],
    lists: &'a [i32],
    page_count: usize,
    limit: usize,
) -> Result<Vec<Run<'a>>> {
    let (mut runs, mut first) = (Vec::new(), 0);
    for starts in starts.chunk_by(PartialEq::eq).flat_map(|sequence| sequence.chunks(limit)) {
        let tokens = first..first + starts.len();
        first = tokens.end;
        let list = &lists[checked_index(starts[0], lists.len(), "page list start")?..];
        let mut furthest = 0;
        for &position in &positions[tokens.clone()] {
            furthest = checked_index(position, list.len() * PAGE_TOKENS, "position")?.max(furthest);
        }
        let pages = &list[..=furthest / PAGE_TOKENS];
        pages.iter().try_for_each(|&page| checked_index(page, page_count, "page").map(drop))?;
        runs.push(Run { tokens, pages });
    }
    Ok(runs)
}
