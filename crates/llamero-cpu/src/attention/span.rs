//! Some queries against one span of one key-value head.

use std::ops::Range;

use llamero_tensor::{PAGE_TOKENS, Result};

use super::product::{COLUMNS, Rows, add_product};
use super::{Job, Run};
use crate::arena::Source;
use crate::convert;
use crate::scratch::Scratch;
use crate::simd::{Simd, math};

pub(super) const SPAN_TOKENS: usize = 256;

/// One key-value head of one sequence, and the tokens that attend to it with `group` queries each.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub keys: Source<'a>,
    pub values: Source<'a>,
    pub index: usize,
    pub pages: &'a [i32],
    pub positions: &'a [i32],
    pub window: usize,
    pub group: usize,
}

impl Head<'_> {
    /// The keys that a token sees of the span that starts at `first`, counted from there.
    fn visible(&self, token: usize, first: usize) -> Range<usize> {
        let end = self.positions[token] as usize + 1;
        within(&(end.saturating_sub(self.window)..end), first, SPAN_TOKENS)
    }
}

/// The part of `range` that lies in the `len` places from `first` on, counted from there.
fn within(range: &Range<usize>, first: usize, len: usize) -> Range<usize> {
    range.start.saturating_sub(first).min(len)..range.end.saturating_sub(first).min(len)
}

/// The pages that hold these positions.
pub(super) fn pages_of(positions: &Range<usize>) -> Range<usize> {
    positions.start / PAGE_TOKENS..positions.end.div_ceil(PAGE_TOKENS)
}

/// For each query, a softmax that is not yet normalized.
pub(super) struct Partial<'a> {
    /// The weighted sums of the values, `stride` apart.
    mixes: &'a mut [f32],
    stride: usize,
    /// The largest score, and the sum of the weights relative to it. A sum of zero means that there was no key.
    statistics: &'a mut [[f32; 2]],
}

impl<'a> Partial<'a> {
    /// The memory that [`Partial::over`] needs, in whole cache lines.
    pub fn len(queries: usize, width: usize) -> usize {
        (queries * (width.next_multiple_of(COLUMNS) + 2)).next_multiple_of(16)
    }

    pub fn over(memory: &'a mut [f32], queries: usize, width: usize) -> Self {
        let stride = width.next_multiple_of(COLUMNS);
        let (mixes, statistics) = memory.split_at_mut(queries * stride);
        Self { mixes, stride, statistics: &mut statistics.as_chunks_mut().0[..queries] }
    }

    /// Folds in the span that comes next.
    pub fn merge<S: Simd>(&mut self, s: S, next: &Partial<'_>) {
        let mixes = self.mixes.chunks_mut(self.stride).zip(next.mixes.chunks(self.stride));
        for ((mix, next_mix), ([max, sum], &[next_max, next_sum])) in
            mixes.zip(self.statistics.iter_mut().zip(&*next.statistics))
        {
            if *sum == 0.0 {
                // The window starts later, and in another batch this span would be the first.
                (*max, *sum) = (next_max, next_sum);
                mix.copy_from_slice(next_mix);
            } else if next_sum != 0.0 {
                let top = max.max(next_max);
                let (old, new) = ((*max - top).exp(), (next_max - top).exp());
                (*max, *sum) = (top, *sum * old + next_sum * new);
                s.vectorize(
                    #[inline(always)]
                    || mix.iter_mut().zip(next_mix).for_each(|(mix, next)| *mix = *mix * old + next * new),
                );
            }
        }
    }

    pub fn finish<S: Simd>(&self, s: S, query: usize, sink: Option<f32>, output: &mut [f32]) {
        let (mix, [max, sum]) = (&self.mixes[query * self.stride..], self.statistics[query]);
        let scale = sink.map_or(sum, |sink| sum + (sink - max).exp()).recip();
        s.vectorize(
            #[inline(always)]
            || output.iter_mut().zip(mix).for_each(|(output, mix)| *output = mix * scale),
        );
    }
}

/// The memory of one task.
pub(super) struct Workspace<'a> {
    /// Already scaled.
    queries: &'a [f32],
    scores: &'a mut [f32],
    /// One page of keys or values as `f32`.
    page: &'a mut [f32],
    /// The same keys with tokens along the rows' lanes, so that a score needs no horizontal sum.
    transposed: &'a mut [f32],
}

impl<'a> Workspace<'a> {
    /// Also returns the memory of two [`Partial`]s.
    pub fn new(
        scratch: &'a mut Scratch,
        job: &Job<'_>,
        run: &Run<'_>,
        head: usize,
    ) -> Result<(Self, &'a mut [f32], &'a mut [f32])> {
        let (key_width, value_width) = (job.keys.layout.shape[0], job.values.layout.shape[0]);
        let (count, page) = (
            run.tokens.len() * job.group,
            key_width.max(value_width).next_multiple_of(COLUMNS) * PAGE_TOKENS,
        );
        let partial = Partial::len(count, value_width);
        let [queries, scores, page, transposed, total, next] =
            scratch.floats([count * key_width, count * SPAN_TOKENS, page, page, partial, partial])?;
        for (index, scaled) in queries.chunks_mut(key_width).enumerate() {
            let query = job.queries.row::<f32>([
                head * job.group + index % job.group,
                run.tokens.start + index / job.group,
                0,
            ])?;
            scaled.iter_mut().zip(query).for_each(|(scaled, value)| *scaled = value * job.scale);
        }
        Ok((Self { queries, scores, page, transposed }, total, next))
    }

    /// Sets `partial` to the attention of the queries to span number `span`.
    pub fn attend<S: Simd>(
        &mut self,
        s: S,
        head: Head<'_>,
        span: usize,
        partial: &mut Partial<'_>,
    ) -> Result<()> {
        let first = span * SPAN_TOKENS;
        let (pages, visible) = (&head.pages[first / PAGE_TOKENS..], |token| head.visible(token, first));
        let (tokens, queries, width) =
            (head.positions.len(), partial.statistics.len(), head.keys.layout.shape[0]);
        // What any token sees, and what all of them do.
        let (mut any, mut all) = (Range { start: SPAN_TOKENS, end: 0 }, 0..SPAN_TOKENS);
        for seen in (0..tokens).map(visible) {
            all = all.start.max(seen.start)..all.end.min(seen.end);
            if !seen.is_empty() {
                any = any.start.min(seen.start)..any.end.max(seen.end);
            }
        }
        let used = pages_of(&any);
        let in_page = |cells: &Range<usize>, page: usize| within(cells, page * PAGE_TOKENS, PAGE_TOKENS);

        for index in used.clone() {
            match index + 1 {
                next if next < used.end => prefetch_page(s, head.keys, head.index, pages[next]),
                _ => prefetch_page(s, head.values, head.index, pages[used.start]),
            }
            let stride =
                load_page(s, head.keys, head.index, pages[index], in_page(&any, index).end, self.page)?;
            transpose_page(s, self.page, stride, self.transposed);
            let (queries_in, keys) = (
                Rows { values: self.queries, stride: width },
                Rows { values: &*self.transposed, stride: PAGE_TOKENS },
            );
            let scores = Rows { values: &mut self.scores[index * PAGE_TOKENS..], stride: SPAN_TOKENS };
            add_product::<S, false>(s, queries_in, keys, scores, [queries, width, PAGE_TOKENS]);
        }
        for (query, scores) in self.scores.chunks_mut(SPAN_TOKENS).enumerate() {
            partial.statistics[query] = exponentiate(s, scores, visible(query / head.group));
        }

        partial.mixes.fill(0.0);
        for index in used.clone() {
            if index + 1 < used.end {
                prefetch_page(s, head.values, head.index, pages[index + 1]);
            }
            let stride =
                load_page(s, head.values, head.index, pages[index], in_page(&any, index).end, self.page)?;
            let mut mix = |query: usize, count: usize, cells: Range<usize>| {
                if !cells.is_empty() {
                    let weights = &self.scores[query * SPAN_TOKENS + index * PAGE_TOKENS + cells.start..];
                    let (weights, values) = (
                        Rows { values: weights, stride: SPAN_TOKENS },
                        Rows { values: &self.page[cells.start * stride..], stride },
                    );
                    let mixes = Rows { values: &mut partial.mixes[query * stride..], stride };
                    add_product::<S, true>(s, weights, values, mixes, [count, cells.len(), stride]);
                }
            };
            // What all tokens see goes in one product, and what lies before and after it token by token: a hidden
            // value must not even be multiplied by zero, since it could be anything.
            let common = Some(in_page(&all, index)).filter(|cells| !cells.is_empty()).unwrap_or(0..0);
            for token in 0..if common.start > 0 { tokens } else { 0 } {
                mix(token * head.group, head.group, in_page(&visible(token), index).start..common.start);
            }
            mix(0, queries, common.clone());
            for token in 0..if common.end < PAGE_TOKENS { tokens } else { 0 } {
                let own = in_page(&visible(token), index);
                mix(token * head.group, head.group, own.start.max(common.end)..own.end);
            }
        }
        Ok(())
    }
}

/// Converts the first `cells` rows of a page, and returns how far apart it put them.
fn load_page<S: Simd>(
    s: S,
    state: Source<'_>,
    head: usize,
    page: i32,
    cells: usize,
    rows: &mut [f32],
) -> Result<usize> {
    let (layout, first) = (&state.layout, page as usize * PAGE_TOKENS);
    let (width, stride) = (layout.shape[0], layout.shape[0].next_multiple_of(COLUMNS));
    if width == stride && layout.strides[1] == layout.row_bytes() {
        let bytes = &state.bytes[layout.row_offset([first, head, 0])..][..cells * layout.strides[1]];
        convert::decode(s, layout.dtype, bytes, &mut rows[..cells * width])?;
    } else {
        for (cell, row) in rows.chunks_mut(stride).take(cells).enumerate() {
            convert::decode(s, layout.dtype, state.row_bytes([first + cell, head, 0]), &mut row[..width])?;
            row[width..].fill(0.0);
        }
    }
    // Stale values would never reach a result, but subnormal ones would be slow.
    rows[cells * stride..PAGE_TOKENS * stride].fill(0.0);
    Ok(stride)
}

fn prefetch_page<S: Simd>(s: S, state: Source<'_>, head: usize, page: i32) {
    let start = state.layout.row_offset([page as usize * PAGE_TOKENS, head, 0]);
    for line in (0..PAGE_TOKENS * state.layout.row_bytes()).step_by(64) {
        s.prefetch(state.bytes, start + line);
    }
}

fn transpose_page<S: Simd>(s: S, page: &[f32], stride: usize, transposed: &mut [f32]) {
    s.vectorize(
        #[inline(always)]
        || {
            for (square, target) in
                transposed[..stride * PAGE_TOKENS].chunks_exact_mut(S::LANES * PAGE_TOKENS).enumerate()
            {
                for token in (0..PAGE_TOKENS).step_by(S::LANES) {
                    s.transpose(
                        &page[token * stride + square * S::LANES..],
                        stride,
                        &mut target[token..],
                        PAGE_TOKENS,
                    );
                }
            }
        },
    );
}

/// Turns the `visible` scores into weights relative to the largest. Returns that and the weights' sum.
fn exponentiate<S: Simd>(s: S, scores: &mut [f32], visible: Range<usize>) -> [f32; 2] {
    if visible.is_empty() {
        return [f32::NEG_INFINITY, 0.0];
    }
    let padded = visible.start / 32 * 32..visible.end.next_multiple_of(32);
    scores[padded.start..visible.start].fill(f32::NEG_INFINITY);
    scores[visible.end..padded.end].fill(f32::NEG_INFINITY);
    let scores = &mut scores[padded];
    s.vectorize(
        #[inline(always)]
        || {
            let mut max = s.splat(f32::NEG_INFINITY);
            for scores in scores.chunks_exact(S::LANES) {
                max = s.max(max, s.load(scores));
            }
            let max = math::max_lane(s, max);
            for scores in scores.chunks_exact_mut(S::LANES) {
                s.store(math::exp(s, s.sub(s.load(scores), s.splat(max))), scores);
            }
            [
                max,
                math::sum_with(
                    s,
                    scores,
                    #[inline(always)]
                    |weights, sums| s.add(weights, sums),
                ),
            ]
        },
    )
}
