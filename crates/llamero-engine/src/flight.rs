//! A batch from its launch to its landing. In between, any earlier stages of the model work on it.
//!
//! Launching is bookkeeping, and landing computes. Every stage runs the same passes in the same order, so one ledger
//! serves them all, and several batches can be under way as long as they land in the order of their launches.

use crate::ledger::{Growth, Kind};
use crate::runner::{Inputs, Output};
use crate::{Chunk, Engine, Error, Logits};

/// What every stage does for one pass.
#[derive(Default)]
pub(crate) struct Order {
    /// Units of state to copy first.
    pub copies: Vec<(Kind, u32, u32)>,
    pub inputs: Inputs<Vec<i32>>,
}

/// Chunks that have state set aside. Their sequences must not change until it is committed or cancelled.
pub(crate) struct Flight {
    growths: Vec<(Growth, Vec<u32>)>,
    /// Each with the number of the chunk that each wanted row belongs to.
    passes: Vec<(Order, Vec<usize>)>,
    output: Output,
}

impl Engine {
    /// The stages of the model, this one included.
    pub fn stages(&self) -> usize {
        1 + self.link.as_ref().map_or(0, |link| link.stages())
    }

    /// Sets state aside for `chunks`, and sends their passes to any earlier stages.
    pub(crate) fn launch(&mut self, chunks: &[Chunk<'_>], output: Output) -> Result<Flight, Error> {
        let is_causal = self.spec().is_causal;
        for chunk in chunks {
            self.check_tokens(chunk.tokens)?;
            if !is_causal && !self.tokens(chunk.sequence)?.is_empty() {
                return Err(Error::Invalid(
                    "this model reads a sequence whole, so none can be continued".to_owned(),
                ));
            }
        }
        let added = Vec::from_iter(chunks.iter().map(|chunk| (chunk.sequence, chunk.tokens.len())));
        let mut growths = self.ledger.reserve(&added)?;
        let mut copies = Vec::from_iter(growths.iter().flat_map(|growth| &growth.copies).copied());
        let mut passes = Vec::new();
        // Shorter passes let the stages overlap within one prompt.
        for parts in cut(chunks, self.options().max_batch.div_ceil(self.stages()), is_causal) {
            let mut order = Order { copies: std::mem::take(&mut copies), ..Order::default() };
            for (number, part) in &parts {
                self.ledger.begin_pass(&mut growths[*number], part.tokens.len());
                order.inputs.push(&growths[*number], part.tokens, part.rows(), is_causal);
            }
            parts.iter().for_each(|(number, _)| self.ledger.end_pass(&mut growths[*number]));
            self.link.iter_mut().for_each(|link| link.send(&order));
            let owners = parts.iter().flat_map(|(number, part)| std::iter::repeat_n(*number, part.rows()));
            passes.push((order, owners.collect()));
        }
        let growths = growths.into_iter().zip(chunks.iter().map(|chunk| chunk.tokens.to_vec())).collect();
        Ok(Flight { growths, passes, output })
    }

    /// Computes the oldest flight, and makes its tokens part of their sequences.
    pub(crate) fn land(&mut self, flight: Flight, receive: impl FnMut(usize, &[f32])) -> Result<(), Error> {
        self.compute(flight, receive).map(|flight| self.commit(flight))
    }

    /// Computes the oldest flight. The caller must commit or cancel the result.
    pub(crate) fn compute(
        &mut self,
        flight: Flight,
        mut receive: impl FnMut(usize, &[f32]),
    ) -> Result<Flight, Error> {
        let (width, mut outcome) = (self.spec().width, self.undo.apply(&self.cache));
        for (order, owners) in &flight.passes {
            // Each pass is taken off the link even after a failure, or later flights would get its stream.
            let stream = self.link.as_mut().map_or(Ok(Vec::new()), |link| link.receive(order, width));
            outcome = stream.and_then(|stream| {
                outcome?;
                let rows = self.run(order, &stream, flight.output)?;
                owners.iter().zip(rows).for_each(|(&number, row)| receive(number, row));
                Ok(())
            });
        }
        match outcome {
            Ok(()) => Ok(flight),
            Err(error) => {
                self.cancel(flight);
                Err(error)
            }
        }
    }

    pub(crate) fn commit(&mut self, flight: Flight) {
        flight.growths.into_iter().for_each(|(growth, tokens)| self.ledger.commit(growth, &tokens));
    }

    pub(crate) fn cancel(&mut self, flight: Flight) {
        flight.growths.into_iter().for_each(|(growth, _)| self.ledger.cancel(growth));
    }

    fn run(
        &mut self,
        order: &Order,
        stream: &[f32],
        output: Output,
    ) -> Result<std::slice::Chunks<'_, f32>, Error> {
        self.cache.copy_units(order.copies.iter().copied())?;
        self.runner.run(&order.inputs, stream, output, &self.cache)?;
        // Without an early exit, the scan vectorizes.
        match self.runner.rows().iter().fold(true, |finite, value| finite & value.is_finite()) {
            true => Ok(self.runner.rows().chunks(output.width(self.spec()))),
            false => Err(Error::NotFinite),
        }
    }
}

/// Groups `chunks` into batches of at most `limit` tokens. Each part comes with the number of its chunk.
fn cut<'a>(chunks: &[Chunk<'a>], limit: usize, may_split: bool) -> Vec<Vec<(usize, Chunk<'a>)>> {
    let (mut batches, mut room) = (Vec::<Vec<_>>::new(), 0);
    for (number, chunk) in chunks.iter().enumerate() {
        let mut rest = chunk.tokens;
        while !rest.is_empty() {
            if room == 0 || (room < rest.len() && !may_split) {
                batches.push(Vec::new());
                room = limit;
            }
            let (tokens, later) = rest.split_at(room.min(rest.len()));
            let logits = Logits::Tail(chunk.rows().saturating_sub(later.len()));
            if let Some(parts) = batches.last_mut() {
                parts.push((number, Chunk { tokens, logits, ..*chunk }));
            }
            (rest, room) = (later, room - tokens.len());
        }
    }
    batches
}
