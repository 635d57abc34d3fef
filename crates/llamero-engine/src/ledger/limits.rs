//! The kinds of state, and how much of each a model needs for the worst case.

use std::ops::{Index, IndexMut, Range};

use llamero_models::{Spec, StateShape};
use llamero_tensor::PAGE_TOKENS;

use crate::Options;

/// Checkpoints that lie within this many tokens of each other outlive a reply of any length.
pub const CHECKPOINT_SPREAD: usize = 256;

/// A pool of state. All layers of a kind use the same units of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Pages of layers that attend to every position.
    Full,
    /// Pages of layers with a sliding window.
    Window,
    /// Slots of recurrent layers.
    Slot,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Full, Self::Window, Self::Slot];

    pub fn of(layer: &StateShape) -> Option<Self> {
        match layer {
            StateShape::Borrowed(_) => None,
            StateShape::Attention(shape) => Some(shape.window.map_or(Self::Full, |_| Self::Window)),
            StateShape::Recurrent(_) => Some(Self::Slot),
        }
    }

    /// The rows of a state tensor that one unit has.
    pub fn rows(self) -> usize {
        if self == Self::Slot { 1 } else { PAGE_TOKENS }
    }
}

/// A value for each [`Kind`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ByKind<T>([T; 3]);

impl<T> ByKind<T> {
    pub fn new(value: impl FnMut(Kind) -> T) -> Self {
        Self(Kind::ALL.map(value))
    }
}

impl<T> Index<Kind> for ByKind<T> {
    type Output = T;

    fn index(&self, kind: Kind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> IndexMut<Kind> for ByKind<T> {
    fn index_mut(&mut self, kind: Kind) -> &mut T {
        &mut self.0[kind as usize]
    }
}

/// The widest window among a model's layers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window(usize);

impl Window {
    pub fn widest<'a>(layers: impl Iterator<Item = &'a StateShape>) -> Option<Self> {
        let windows = layers.filter_map(|layer| match layer {
            StateShape::Attention(shape) => shape.window,
            _ => None,
        });
        windows.max().map(|window| Self(window.clamp(1, Options::MAX_CONTEXT)))
    }

    /// The numbers of the pages that a sequence of `len` tokens needs in order to go on.
    pub fn pages(self, len: usize) -> Range<usize> {
        len.saturating_sub(self.0 - 1) / PAGE_TOKENS..len.div_ceil(PAGE_TOKENS)
    }

    /// The same and one more, so that a sequence can go back a few tokens without a checkpoint.
    pub fn pages_with_slack(self, len: usize) -> Range<usize> {
        let pages = self.pages(len);
        pages.start.saturating_sub(1)..pages.end
    }

    /// The most that [`Window::pages_with_slack`] gives.
    pub fn span(self) -> usize {
        (self.0 - 1).div_ceil(PAGE_TOKENS) + 2
    }
}

/// What [`Options`] come to for one model.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub options: Options,
    /// The most tokens in one sequence.
    pub longest: usize,
    pub window: Option<Window>,
    pub is_recurrent: bool,
}

impl Limits {
    pub fn new(spec: &Spec, mut options: Options) -> Self {
        options.context = options.context.min(options.longest_context(spec));
        let longest =
            options.context.min(if spec.has_fixed_context { spec.trained_context } else { usize::MAX });
        let least_batch = if spec.is_causal { 1 } else { longest };
        options.max_batch = options.max_batch.min(options.pages() * PAGE_TOKENS).max(least_batch);
        let is_recurrent = spec.layers.iter().any(|layer| Kind::of(layer) == Some(Kind::Slot));
        Self { options, longest, window: Window::widest(spec.layers.iter()), is_recurrent }
    }

    /// Whether a sequence can lose state that a rewind would need.
    pub fn forgets(&self) -> bool {
        self.is_recurrent
            || (self.window.is_some() && self.longest.div_ceil(PAGE_TOKENS) > self.window_share())
    }

    /// The most windowed pages that a sequence holds between steps: a window at its end, and one for its checkpoints.
    pub fn window_share(&self) -> usize {
        let span = self.window.map_or(0, Window::span);
        if self.options.checkpoints == 0 { span } else { 2 * span + CHECKPOINT_SPREAD / PAGE_TOKENS }
    }

    /// The units in a pool. Only [`Kind::Full`] can run out.
    pub fn capacity(&self, kind: Kind) -> usize {
        let Options { max_sequences, max_batch, checkpoints, .. } = self.options;
        match kind {
            Kind::Full => self.options.pages(),
            // A growing sequence keeps its share in case it fails. It also has a new window, a copy of a shared
            // page, and its part of the pass. And each of these pages has a full page of its own.
            Kind::Window => self.window.map_or(0, |window| {
                let each = self.window_share() + window.span() + 2;
                (max_sequences * each + max_batch.div_ceil(PAGE_TOKENS)).min(self.options.pages())
            }),
            // A step writes another slot than it reads, so that a failure loses nothing.
            Kind::Slot => usize::from(self.is_recurrent) * max_sequences * (checkpoints + 2),
        }
    }
}
