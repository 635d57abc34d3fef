//! Cutting the state and the outputs of a recurrent op between threads.

use std::ops::Range;

use llamero_tensor::{Error, ErrorKind, Result};

use super::fill::misaligned;
use super::{Frame, Source, Target};
use crate::ops::checked_index;
use crate::pool::Pool;
use crate::scratch::Scratch;
use crate::simd::Simd;

/// Neighbouring pieces of a run that are neighbours as tasks too, since they share pages and inputs. Beyond that the
/// runs take turns, or the first thread to claim tasks would get all of one long run.
const BAND: usize = 4;

struct Run {
    tokens: Range<usize>,
    source: Option<usize>,
    target: usize,
}

/// The runs of a batch. None writes a slot that another uses. The memory is reused from batch to batch.
#[derive(Default)]
pub(crate) struct Runs {
    runs: Vec<Run>,
    /// For each slot, whether a run writes it.
    written: Vec<bool>,
}

impl Runs {
    pub fn count(&self) -> usize {
        self.runs.len()
    }

    pub fn cut(&mut self, sources: &[i32], targets: &[i32], slots: usize) -> Result<()> {
        self.fill(sources, targets, slots).inspect_err(|_| self.runs.clear())
    }

    fn fill(&mut self, sources: &[i32], targets: &[i32], slots: usize) -> Result<()> {
        let shared = |slot: usize| {
            Error::new(ErrorKind::Overlap, format_args!("one run writes slot {slot}, which another uses"))
        };
        self.runs.clear();
        self.written.clear();
        self.written.resize(slots, false);
        let mut first = 0;
        for run in targets.chunk_by(PartialEq::eq) {
            let source =
                (sources[first] != -1).then(|| checked_index(sources[first], slots, "slot")).transpose()?;
            let target = checked_index(run[0], slots, "slot")?;
            if std::mem::replace(&mut self.written[target], true) {
                return Err(shared(target));
            }
            self.runs.push(Run { tokens: first..first + run.len(), source, target });
            first += run.len();
        }
        let mut foreign =
            self.runs.iter().filter_map(|run| run.source.filter(|&source| source != run.target));
        foreign.find(|&source| self.written[source]).map_or(Ok(()), |slot| Err(shared(slot)))
    }
}

/// A step with contiguous `f32` state of `[width, rows, heads, slots]` and outputs of `[width, heads, tokens]`.
#[derive(Clone, Copy)]
pub(crate) struct Scanned {
    pub width: usize,
    pub rows: usize,
    pub heads: usize,
    pub slots: usize,
    /// Whether it gives outputs. They are then the step's first.
    pub gives: bool,
    /// Whether it stores the state. That is then the step's last output, and else its last input.
    pub keeps: bool,
}

#[derive(Clone, Copy)]
enum State<'a> {
    Read(Source<'a>),
    Kept(Target<'a>),
}

impl Frame<'_> {
    /// Has `advance` take each piece through its run. A piece is `WIDTH` columns of one head.
    pub fn scan<const WIDTH: usize>(
        &mut self,
        pool: &mut Pool,
        shape: Scanned,
        Runs { runs, .. }: &Runs,
        advance: impl Fn(&mut Piece<'_, WIDTH>, &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let outputs = shape.gives.then(|| self.output(0));
        let state = match shape.keeps {
            true => State::Kept(self.output(usize::from(shape.gives))),
            false => State::Read(self.input(self.input_count() - 1)?),
        };
        let across = shape.width.div_ceil(WIDTH);
        let pieces = across * shape.heads;
        pool.run(pieces.next_multiple_of(BAND) * runs.len(), |task, scratch| {
            let (run, piece) =
                (&runs[task / BAND % runs.len()], task / BAND / runs.len() * BAND + task % BAND);
            if piece >= pieces {
                return Ok(());
            }
            let (head, first) = (piece / across, piece % across * WIDTH);
            let columns = first..shape.width.min(first + WIDTH);
            advance(&mut Piece { run, head, columns, shape, state, outputs }, scratch)
        })
    }
}

/// Some columns of one head during one run. One task has them to itself, in the outputs and in the run's target slot.
pub(crate) struct Piece<'a, const WIDTH: usize> {
    run: &'a Run,
    head: usize,
    columns: Range<usize>,
    shape: Scanned,
    state: State<'a>,
    outputs: Option<Target<'a>>,
}

impl<const WIDTH: usize> Piece<'_, WIDTH> {
    pub fn tokens(&self) -> Range<usize> {
        self.run.tokens.clone()
    }

    pub fn head(&self) -> usize {
        self.head
    }

    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// Copies out the rows of the state before the run. Columns beyond the last are zero.
    ///
    /// Memory is slow to deliver columns, so meanwhile the pieces of a head ask for the next head in its stored order,
    /// in the slot that is read and in the one that is written.
    #[inline(always)]
    pub fn load<S: Simd>(&self, s: S, rows: &mut [[f32; WIDTH]]) {
        let len = 4 * self.columns.len();
        if self.run.source.is_none() || len < 4 * WIDTH {
            rows.as_flattened_mut().fill(0.0);
        }
        let Some(slot) = self.run.source else { return };
        let head_bytes = 4 * self.shape.width * self.shape.rows;
        let mut ahead = [slot, self.run.target].map(|slot| {
            (slot * self.shape.heads + self.head + 1) * head_bytes + 4 * self.columns.start * self.shape.rows
        });
        for (offset, row) in self.offsets(slot).zip(rows) {
            let stored = match self.state {
                State::Read(source) => &source.bytes[offset..][..len],
                // SAFETY: no other run writes this slot, and no other piece of this run writes these columns.
                State::Kept(target) => unsafe { target.peek(offset, len) },
            };
            for ahead in ahead.iter_mut().filter(|_| self.head + 1 < self.shape.heads) {
                (0..4 * WIDTH)
                    .step_by(64)
                    .for_each(|line| s.prefetch(stored, (*ahead + line).wrapping_sub(offset)));
                *ahead += 4 * WIDTH;
            }
            copy_row::<WIDTH>(stored, bytemuck::cast_slice_mut(row));
        }
    }

    /// Stores the rows of the state after the run, if the step keeps it.
    #[inline(always)]
    pub fn store(&mut self, rows: &[[f32; WIDTH]]) {
        let State::Kept(target) = self.state else { return };
        for (offset, row) in self.offsets(self.run.target).zip(rows) {
            // SAFETY: no other run uses this slot, and no other piece of this run uses these columns.
            copy_row::<WIDTH>(bytemuck::cast_slice(row), unsafe {
                target.bytes(offset, 4 * self.columns.len())
            });
        }
    }

    /// The outputs for one of the run's tokens, if the step gives any.
    #[inline(always)]
    pub fn outputs(&mut self, token: usize) -> Result<Option<&mut [f32]>> {
        assert!(self.run.tokens.contains(&token), "a token leaves its run");
        let Some(target) = self.outputs else { return Ok(None) };
        let first = (token * self.shape.heads + self.head) * self.shape.width + self.columns.start;
        // SAFETY: pieces are disjoint, and this one is lent to one task, which holds one token of it at a time.
        let bytes = unsafe { target.bytes(4 * first, 4 * self.columns.len()) };
        bytemuck::try_cast_slice_mut(bytes).map(Some).map_err(|_| misaligned())
    }

    /// Where the piece starts in each row of a slot.
    #[inline(always)]
    fn offsets(&self, slot: usize) -> impl Iterator<Item = usize> + use<WIDTH> {
        let (Scanned { width, rows, heads, .. }, column) = (self.shape, self.columns.start);
        let top = (slot * heads + self.head) * rows;
        (top..top + rows).map(move |row| 4 * (row * width + column))
    }
}

/// Copies as many bytes as both sides have. A whole row has a constant size, so it needs no call.
#[inline(always)]
fn copy_row<const WIDTH: usize>(from: &[u8], to: &mut [u8]) {
    match from.len().min(to.len()) {
        len if len == 4 * WIDTH => {
            for (to, from) in to[..4 * WIDTH].as_chunks_mut::<32>().0.iter_mut().zip(from.as_chunks().0) {
                *to = *from;
            }
            const { assert!(WIDTH.is_multiple_of(8)) };
        }
        len => to[..len].copy_from_slice(&from[..len]),
    }
}
