//! The operands of an innermost loop, and how it walks and prefetches them.

use std::iter::StepBy;
use std::ops::Range;

use super::PANELS;
use super::input::Input;
use crate::simd::Simd;

/// How far ahead in each panel to ask for weights. Four panels together then cover memory's latency.
const PREFETCH_BYTES: usize = 1536;

/// Some panels of a strip and some tokens, over the same blocks.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a, I> {
    /// A whole stored strip, panel after panel; or unpacked blocks, each with all its panels.
    pub weights: &'a [u8],
    pub first_panel: usize,
    /// Block after block, each with `tokens` tokens.
    pub inputs: &'a [I],
    pub tokens: usize,
    pub first_token: usize,
    /// Bytes from `inputs` to those of the next tile.
    pub next_inputs: usize,
}

/// One block of `V` panels and of some tokens.
#[derive(Clone, Copy)]
pub(super) struct Blocks<'a, I, const V: usize> {
    pub weights: [&'a [u8]; V],
    pub inputs: &'a [I],
    /// Bytes from here to what will be needed soon.
    ahead: usize,
}

impl<'a, I: Input> Tile<'a, I> {
    /// Calls `visit` with each block of `V` panels and `T` tokens. A block of one row has `row_bytes`.
    #[inline(always)]
    pub fn for_each_block<S: Simd, const UNPACKED: bool, const V: usize, const T: usize>(
        self,
        row_bytes: usize,
        mut visit: impl FnMut(Blocks<'a, I, V>),
    ) {
        assert!(self.first_panel <= PANELS - V && self.tokens >= T && self.first_token <= self.tokens - T);
        let (size, mut weights) = (row_bytes * S::LANES, [self.weights; V]);
        let inputs = self.inputs.chunks_exact(self.tokens).map(|block| &block[self.first_token..][..T]);
        if const { UNPACKED } {
            for (block, inputs) in self.weights.chunks_exact(PANELS * size).zip(inputs) {
                for (v, weights) in weights.iter_mut().enumerate() {
                    *weights = &block[(self.first_panel + v) * size..][..size];
                }
                visit(Blocks { weights, inputs, ahead: self.next_inputs });
            }
            return;
        }
        let panel_bytes = self.weights.len() / PANELS;
        let mut panels = weights;
        for (v, panel) in panels.iter_mut().enumerate() {
            *panel = &self.weights[(self.first_panel + v) * panel_bytes..][..panel_bytes];
        }
        let distance = PREFETCH_BYTES.next_multiple_of(size);
        for (at, inputs) in (0..).step_by(size).zip(inputs) {
            for (weights, panel) in weights.iter_mut().zip(panels) {
                *weights = &panel[at..at + size];
            }
            // After a panel comes the same panel of the next strip.
            let skip = if at + distance < panel_bytes { 0 } else { (PANELS - 1) * panel_bytes };
            visit(Blocks { weights, inputs, ahead: distance + skip });
        }
    }
}

impl<I: Input, const V: usize> Blocks<'_, I, V> {
    /// Asks for part `index` of `parts` of whichever side comes from afar: stored weights stream from memory, and
    /// unpacked ones meet inputs from the outer caches. A whole block at once would stall on the miss queue, and then
    /// leave memory idle during the arithmetic.
    #[inline(always)]
    pub fn prefetch<S: Simd, const UNPACKED: bool>(&self, s: S, index: usize, parts: usize) {
        let lines = if UNPACKED { size_of_val(self.inputs) } else { self.weights[0].len() }.div_ceil(64);
        for line in lines * index / parts..lines * (index + 1) / parts {
            if UNPACKED {
                s.prefetch(self.inputs, self.ahead + 64 * line);
            } else {
                for weights in self.weights {
                    s.prefetch(weights, self.ahead + 64 * line);
                }
            }
        }
    }

    /// [`Blocks::prefetch`] beside unpacked weights, for an `index` that is not a constant: all parts are one size.
    #[inline(always)]
    pub fn prefetch_inputs<S: Simd>(&self, s: S, index: usize, parts: usize) {
        let bytes = size_of_val(self.inputs).div_ceil(parts);
        for line in 0..bytes.div_ceil(64) {
            s.prefetch(self.inputs, self.ahead + index * bytes + 64 * line);
        }
    }
}

/// The stored weights that are unpacked next. They are asked for in parts, between the tiles that keep the processor
/// busy meanwhile: all at once would stall it for as long as reading them does.
pub(super) struct Upcoming<'a> {
    strip: &'a [u8],
    /// Offsets in the first panel.
    lines: StepBy<Range<usize>>,
    lines_per_part: usize,
}

impl<'a> Upcoming<'a> {
    pub fn new(strip: &'a [u8], block_bytes: usize, first: usize, blocks: usize, parts: usize) -> Self {
        let (panel_bytes, start) = (strip.len() / PANELS, first * block_bytes);
        // After a panel comes the same panel of the next strip.
        let (start, end) =
            if start < panel_bytes { (start, panel_bytes) } else { (strip.len(), strip.len() + panel_bytes) };
        let lines = (start..end.min(start + blocks * block_bytes)).step_by(64);
        Self { strip, lines_per_part: lines.len().div_ceil(parts), lines }
    }

    #[inline(always)]
    pub fn ask<S: Simd>(&mut self, s: S) {
        for line in self.lines.by_ref().take(self.lines_per_part) {
            (0..PANELS).for_each(|panel| s.prefetch(self.strip, panel * (self.strip.len() / PANELS) + line));
        }
    }
}
