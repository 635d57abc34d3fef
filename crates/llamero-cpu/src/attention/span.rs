//! Some queries against one span of one key-value head.

use std::ops::Range;

use llamero_tensor::{PAGE_TOKENS, Result};

use super::pages::State;
use super::product::{COLUMNS, Rows, add_product};
use super::{Job, Run};
use crate::scratch::Scratch;
use crate::simd::{Simd, math};

pub(super) const SPAN_TOKENS: usize = 256;
/// The tokens that are converted at a time: as many as the widest tile of a product takes.
const BLOCK_TOKENS: usize = 2 * PAGE_TOKENS;

/// One key-value head of one sequence, and the tokens that attend to it with `group` queries each.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub keys: State<'a>,
    pub values: State<'a>,
    /// It ends with the last page that any of the tokens sees.
    pub pages: &'a [i32],
    pub positions: &'a [i32],
    pub window: usize,
    pub group: usize,
}

impl<'a> Head<'a> {
    /// The keys that a token sees of the span that starts at `first`, counted from there.
    fn visible(&self, token: usize, first: usize) -> Range<usize> {
        let end = self.positions[token] as usize + 1;
        within(&(end.saturating_sub(self.window)..end), first, SPAN_TOKENS)
    }
}

/// The two pages that are read next. A block asks for the first while it is converted, half with each of its own pages,
/// and for the second while it is multiplied, so that memory is never idle.
#[derive(Clone, Copy)]
struct Ahead<'a>([&'a [u8]; 2]);

impl<'a> Ahead<'a> {
    fn of(state: State<'a>, pages: &[i32]) -> Self {
        Self([0, 1].map(|index| pages.get(index).map_or(&[][..], |&page| state.page(page))))
    }

    fn while_loading(self, half: usize) -> &'a [u8] {
        &self.0[0][half * self.0[0].len() / 2..]
    }

    fn while_multiplying(self) -> &'a [u8] {
        self.0[1]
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
    /// One page of keys as `f32`.
    page: &'a mut [f32],
    /// One block of values, or of transposed keys.
    block: &'a mut [f32],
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
        let [queries, scores, page, block, total, next] =
            scratch.floats([count * key_width, count * SPAN_TOKENS, page, 2 * page, partial, partial])?;
        for (index, scaled) in queries.chunks_mut(key_width).enumerate() {
            let query = job.queries.row::<f32>([
                head * job.group + index % job.group,
                run.tokens.start + index / job.group,
                0,
            ])?;
            scaled.iter_mut().zip(query).for_each(|(scaled, value)| *scaled = value * job.scale);
        }
        Ok((Self { queries, scores, page, block }, total, next))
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
        // What any token sees, and what all of them do.
        let (mut any, mut all) = (Range { start: SPAN_TOKENS, end: 0 }, 0..SPAN_TOKENS);
        for seen in (0..head.positions.len()).map(visible) {
            all = all.start.max(seen.start)..all.end.min(seen.end);
            if !seen.is_empty() {
                any = any.start.min(seen.start)..any.end.max(seen.end);
            }
        }
        let used = pages_of(&any);
        let blocks = || used.clone().step_by(2).map(|start| start..used.end.min(start + 2));
        let cells = |index: usize| within(&any, index * PAGE_TOKENS, PAGE_TOKENS).end;

        let (queries, width) = (partial.statistics.len(), head.keys.width());
        for block in blocks() {
            let ahead = match block.end < used.end {
                true => Ahead::of(head.keys, &pages[block.end..]),
                false => Ahead::of(head.values, &pages[used.start..]),
            };
            for (half, index) in block.clone().enumerate() {
                let (page, target) =
                    ((pages[index], cells(index)), (bytemuck::cast_slice_mut(self.block), half));
                head.keys.load_transposed(s, page, ahead.while_loading(half), self.page, target)?;
            }
            let keys = Rows { values: &*self.block, stride: BLOCK_TOKENS };
            let scores = Rows { values: &mut self.scores[block.start * PAGE_TOKENS..], stride: SPAN_TOKENS };
            let sizes = [queries, width, block.len() * PAGE_TOKENS];
            let queries = Rows { values: self.queries, stride: width };
            add_product::<S, false>(s, queries, keys, scores, sizes, ahead.while_multiplying());
        }
        for (query, scores) in self.scores.chunks_mut(SPAN_TOKENS).enumerate() {
            partial.statistics[query] = exponentiate(s, scores, visible(query / head.group));
        }

        partial.mixes.fill(0.0);
        for block in blocks() {
            let ahead =
                Ahead::of(if block.end < used.end { head.values } else { head.keys }, &pages[block.end..]);
            let halves = block.clone().zip(self.block.chunks_mut(PAGE_TOKENS * partial.stride)).enumerate();
            for (half, (index, rows)) in halves {
                head.values.load(s, (pages[index], cells(index)), ahead.while_loading(half), rows)?;
            }
            let (start, len) = (block.start * PAGE_TOKENS, block.len() * PAGE_TOKENS);
            let own = |token| within(&visible(token), start, len);
            let common = (within(&all, start, len), ahead.while_multiplying());
            self.mix(s, start..start + len, common, head.group, own, partial);
        }
        Ok(())
    }

    /// Adds the block of values, which lies at `place` in the span. `common` is the part of it that all tokens see, and
    /// `own` gives each token's.
    fn mix<S: Simd>(
        &self,
        s: S,
        place: Range<usize>,
        (common, ahead): (Range<usize>, &[u8]),
        group: usize,
        own: impl Fn(usize) -> Range<usize>,
        partial: &mut Partial<'_>,
    ) {
        let (queries, stride) = (partial.statistics.len(), partial.stride);
        let mut mix = |query: usize, count: usize, cells: Range<usize>, ahead: &[u8]| {
            if !cells.is_empty() {
                let weights = &self.scores[query * SPAN_TOKENS + place.start + cells.start..];
                let weights = Rows { values: weights, stride: SPAN_TOKENS };
                let values = Rows { values: &self.block[cells.start * stride..], stride };
                let mixes = Rows { values: &mut partial.mixes[query * stride..], stride };
                add_product::<S, true>(s, weights, values, mixes, [count, cells.len(), stride], ahead);
            }
        };
        // What all tokens see goes in one product, and what lies before and after it token by token: a hidden value
        // must not even be multiplied by zero, since it could be anything.
        let common = if common.is_empty() { 0..0 } else { common };
        for token in 0..if common.start > 0 { queries / group } else { 0 } {
            mix(token * group, group, own(token).start..common.start, &[]);
        }
        mix(0, queries, common.clone(), ahead);
        for token in 0..if common.end < place.len() { queries / group } else { 0 } {
            mix(token * group, group, own(token).start.max(common.end)..own(token).end, &[]);
        }
    }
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
