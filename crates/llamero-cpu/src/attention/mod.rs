//! Attention over paged state.
//!
//! A sequence is cut into spans at fixed positions. Each span yields a partial result for each query, and these are
//! merged in order. A task can take one span, which spreads a single token over many threads, or all of them, which
//! needs no shared memory; the bits are the same. All the queries that share a key-value head go together, so state is
//! read once for each of those, not once for each query head. A window only hides positions, and whole spans and pages
//! that it hides are skipped.

mod pages;
mod product;
mod span;

use std::ops::Range;

use llamero_tensor::{PAGE_TOKENS, Result};

use crate::arena::{Frame, Source};
use crate::ops::checked_index;
use crate::program::Workers;
use crate::simd::Simd;
use pages::State;
use span::{Head, Partial, SPAN_TOKENS, Workspace};

/// Queries in one task: enough to pay for converting the state, few enough for their scores to stay in cache.
const TASK_QUERIES: usize = 96;

/// Neighbouring tokens of one sequence.
struct Run<'a> {
    tokens: Range<usize>,
    /// The sequence's list. Only the pages that hold `seen` are valid.
    pages: &'a [i32],
    /// The positions that any of its tokens attends to.
    seen: Range<usize>,
}

struct Job<'a> {
    queries: Source<'a>,
    keys: Source<'a>,
    values: Source<'a>,
    positions: &'a [i32],
    scale: f32,
    /// The most positions that a token attends to.
    window: usize,
    /// Query heads for each key-value head.
    group: usize,
}

pub(crate) fn run<S: Simd>(
    s: S,
    scale: f32,
    window: Option<usize>,
    frame: &mut Frame<'_>,
    workers: &mut Workers,
) -> Result<()> {
    let (queries, keys, values) = (frame.input(0)?, frame.input(1)?, frame.input(2)?);
    let ([_, cells, kv_heads, _], positions) = (keys.layout.shape, frame.input(3)?.row([0; 3])?);
    let (window, group) = (window.unwrap_or(usize::MAX), queries.layout.shape[1] / kv_heads);
    let job = Job { queries, keys, values, positions, scale, window, group };
    let sinks = (frame.input_count() > 6).then(|| frame.input(6)?.row::<f32>([0; 3])).transpose()?;
    let (starts, pages) = (frame.input(4)?.row([0; 3])?, frame.input(5)?.row([0; 3])?);
    let runs = job.cut_runs(starts, pages, cells / PAGE_TOKENS)?;

    let Workers { pool, shared, .. } = workers;
    let spans = runs.iter().map(|run| run.spans().len()).max().unwrap_or(1);
    let most_queries = runs.iter().map(|run| run.tokens.len()).max().unwrap_or(1) * job.group;
    let partial_len = Partial::len(most_queries, values.layout.shape[0]);
    let by_span = spans > 1 && pool.threads() > 1 && runs.len() * kv_heads < 4 * pool.threads();
    let mut stored: &[f32] = &[];
    if by_span {
        let partials = shared.get(runs.len() * kv_heads * spans * partial_len)?;
        pool.run_on_chunks(partials, partial_len, |task, partial, scratch| {
            let (run, head) = (&runs[task / spans / kv_heads], task / spans % kv_heads);
            if let Some(span) = run.spans().nth(task % spans) {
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
        for (index, span) in run.spans().enumerate() {
            let into = if index == 0 { &mut *total } else { &mut *next };
            if by_span {
                into.copy_from_slice(
                    &stored[((block.run * kv_heads + head) * spans + index) * partial_len..][..into.len()],
                );
            } else {
                workspace.attend(s, job.head(run, head), span, &mut job.partial(run, into))?;
            }
            if index > 0 {
                job.partial(run, total).merge(s, &job.partial(run, next));
            }
        }
        let total = job.partial(run, total);
        let sink = |query: usize| sinks.map(|sinks| sinks[head * group + query % group]);
        block.for_each_row(|query, output| total.finish(s, query, sink(query), output))
    })
}

/// The bytes of state that a step must read at least once, and its multiplications and additions.
pub(crate) fn work(window: Option<usize>, frame: &Frame<'_>) -> Result<[u64; 2]> {
    let [queries, keys, values] = [frame.input(0)?.layout, frame.input(1)?.layout, frame.input(2)?.layout];
    let (positions, starts) = (frame.input(3)?.row::<i32>([0; 3])?, frame.input(4)?.row::<i32>([0; 3])?);
    let (mut cells, mut pairs) = (0, 0);
    for (token, &position) in positions.iter().enumerate() {
        let seen = (position as usize + 1).min(window.unwrap_or(usize::MAX)) as u64;
        cells += if token > 0 && starts[token] == starts[token - 1] { 1 } else { seen };
        pairs += seen;
    }
    let cell_bytes = (keys.row_bytes() + values.row_bytes()) * keys.shape[2];
    Ok([cells * cell_bytes as u64, pairs * (2 * (keys.shape[0] + values.shape[0]) * queries.shape[1]) as u64])
}

impl Run<'_> {
    fn spans(&self) -> Range<usize> {
        self.seen.start / SPAN_TOKENS..self.seen.end.div_ceil(SPAN_TOKENS)
    }
}

impl<'a> Job<'a> {
    fn head(&self, run: &Run<'a>, index: usize) -> Head<'a> {
        let positions = &self.positions[run.tokens.clone()];
        let Self { keys, values, window, group, .. } = *self;
        Head {
            keys: State::of(keys, index),
            values: State::of(values, index),
            pages: &run.pages[..span::pages_of(&run.seen).end],
            positions,
            window,
            group,
        }
    }

    fn partial<'b>(&self, run: &Run<'_>, memory: &'b mut [f32]) -> Partial<'b> {
        Partial::over(memory, run.tokens.len() * self.group, self.values.layout.shape[0])
    }

    /// Cuts the batch into runs that each fit a task, and checks every index that they will follow.
    fn cut_runs(&self, starts: &[i32], lists: &'a [i32], page_count: usize) -> Result<Vec<Run<'a>>> {
        let (mut runs, limit) = (Vec::<Run<'a>>::new(), (TASK_QUERIES / self.group).max(1));
        for (token, (&start, &position)) in starts.iter().zip(self.positions).enumerate() {
            let pages = &lists[checked_index(start, lists.len(), "page list start")?..];
            let end = checked_index(position, pages.len() * PAGE_TOKENS, "position")? + 1;
            let seen = end.saturating_sub(self.window)..end;
            // The pages between two windows that do not meet may be gone.
            let continues = |run: &&mut Run<'_>| {
                let meet = seen.start <= run.seen.end && run.seen.start <= seen.end;
                starts[run.tokens.start] == start && run.tokens.len() < limit && meet
            };
            match runs.last_mut().filter(continues) {
                Some(run) => {
                    run.tokens.end += 1;
                    run.seen = run.seen.start.min(seen.start)..run.seen.end.max(seen.end);
                }
                None => runs.push(Run { tokens: token..token + 1, pages, seen }),
            }
        }
        for run in &runs {
            let pages = &run.pages[span::pages_of(&run.seen)];
            pages.iter().try_for_each(|&page| checked_index(page, page_count, "page").map(drop))?;
        }
        Ok(runs)
    }
}
