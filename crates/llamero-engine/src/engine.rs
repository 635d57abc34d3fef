//! The engine: many sequences over one paged cache, advanced in flat, ragged batches.

use std::collections::BTreeSet;
use std::sync::Arc;

use llamero_models::{Model, Spec};
use llamero_tensor::{Backend, PAGE_TOKENS};

use crate::cache::Cache;
use crate::ledger::{Growth, Ledger, Limits, Sequence};
use crate::placement::{Assignment, Backends, Site};
use crate::runner::{Inputs, Output, Runner};
use crate::state::Undo;
use crate::{Error, Options, SequenceId};

/// The most guesses in one [`Engine::verify`]. A sliding window can always go back this far.
pub const MAX_GUESSES: usize = PAGE_TOKENS;

/// Tokens to append to one sequence: a piece of a prompt, or one sampled token.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    /// The sequence. A batch names each at most once.
    pub sequence: SequenceId,
    /// The tokens.
    pub tokens: &'a [u32],
    /// Which of them need logits.
    pub logits: Logits,
}

/// Which tokens of a [`Chunk`] need logits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logits {
    /// None of them.
    None,
    /// The last.
    Last,
    /// This many at the end.
    Tail(usize),
    /// Every one.
    All,
}

impl Chunk<'_> {
    fn rows(&self) -> usize {
        match self.logits {
            Logits::None => 0,
            Logits::Last => self.tokens.len().min(1),
            Logits::Tail(count) => self.tokens.len().min(count),
            Logits::All => self.tokens.len(),
        }
    }
}

/// A model, and the state of the sequences that it is working on.
pub struct Engine {
    pub(crate) model: Arc<dyn Model>,
    pub(crate) ledger: Ledger,
    pub(crate) cache: Cache,
    pub(crate) undo: Undo,
    runner: Runner,
}

impl Engine {
    /// Reserves the memory that `options` call for on `backend`, which holds the model's weights.
    pub fn new(model: Arc<dyn Model>, backend: Arc<dyn Backend>, options: Options) -> Result<Self, Error> {
        let assignment = Assignment::new(model.spec().layers.len(), &[]);
        Self::spread(model, [(Site::Host, backend)].into(), &assignment, options)
    }

    /// Like [`Engine::new`], for a model whose weights are on `backends` as `assignment` says.
    ///
    /// No later step allocates memory on a GPU: a batch that would need more than is reserved runs in parts.
    pub fn spread(
        model: Arc<dyn Model>,
        backends: Backends,
        assignment: &Assignment,
        options: Options,
    ) -> Result<Self, Error> {
        options.validate(model.spec())?;
        let limits = Limits::new(model.spec(), options);
        let cache = Cache::new(model.spec(), &limits, &backends, assignment)?;
        let runner = Runner::new(model.clone(), backends, assignment, &cache, &limits)?;
        Ok(Self { model, ledger: Ledger::new(limits), cache, undo: Undo::default(), runner })
    }

    /// The model's sizes.
    pub fn spec(&self) -> &Spec {
        self.model.spec()
    }

    /// The sizes that it planned for.
    pub fn options(&self) -> &Options {
        &self.ledger.limits.options
    }

    /// The most tokens in one sequence.
    pub fn longest_sequence(&self) -> usize {
        self.ledger.limits.longest
    }

    /// How many checkpoints a sequence can make use of. It is zero if every rewind is exact without them.
    pub fn useful_checkpoints(&self) -> usize {
        if self.ledger.limits.forgets() { self.options().checkpoints } else { 0 }
    }

    /// Each back end, and the number of the model's ops that have run on it.
    pub fn operations(&self) -> impl Iterator<Item = (&Arc<dyn Backend>, u64)> {
        self.runner.operations()
    }

    /// Pages of the cache that no sequence holds.
    pub fn free_pages(&self) -> usize {
        self.ledger.free_pages()
    }

    /// The pages that any of `sequences` holds.
    pub fn pages_held(&self, sequences: &[SequenceId]) -> usize {
        let known = sequences.iter().filter_map(|&id| self.ledger.get(id).ok());
        BTreeSet::from_iter(known.flat_map(|sequence| &sequence.holdings.pages)).len()
    }

    /// Every sequence, oldest first.
    pub fn sequences(&self) -> Vec<SequenceId> {
        self.ledger.ids().collect()
    }

    /// Starts an empty sequence.
    pub fn add_sequence(&mut self) -> Result<SequenceId, Error> {
        self.ledger.add(Sequence::default())
    }

    /// Starts a sequence with the tokens of `parent`. They share its pages until one of them writes there.
    pub fn fork(&mut self, parent: SequenceId) -> Result<SequenceId, Error> {
        self.ledger.add(self.ledger.get(parent)?.clone())
    }

    /// Ends a sequence and frees its pages.
    pub fn remove(&mut self, sequence: SequenceId) -> Result<(), Error> {
        self.ledger.remove(sequence)
    }

    /// Lets later rewinds reach the sequence's present length. Nothing is copied. Its earliest checkpoints give way
    /// when it has too many, or their windows take too much room.
    pub fn checkpoint(&mut self, sequence: SequenceId) -> Result<(), Error> {
        self.ledger.checkpoint(sequence)
    }

    /// The length that [`Engine::rewind`] would reach.
    pub fn reachable(&self, sequence: SequenceId, len: usize) -> Result<usize, Error> {
        self.ledger.reachable(sequence, len)
    }

    /// Shortens a sequence to at most `len` tokens, and returns the length that it really reached: that of a
    /// checkpoint if the model is recurrent, and one whose window is still held if it has windows.
    pub fn rewind(&mut self, sequence: SequenceId, len: usize) -> Result<usize, Error> {
        self.ledger.rewind(sequence, len)
    }

    /// The tokens whose state a sequence holds.
    pub fn tokens(&self, sequence: SequenceId) -> Result<&[u32], Error> {
        Ok(&self.ledger.get(sequence)?.tokens)
    }

    /// Appends `chunks`, of at most [`Options::max_batch`] tokens in all, in one pass. Returns the wanted rows of
    /// logits, in order.
    pub fn step(&mut self, chunks: &[Chunk<'_>]) -> Result<&[f32], Error> {
        let (total, limit) = (chunks.iter().map(|chunk| chunk.tokens.len()).sum(), self.options().max_batch);
        if !(1..=limit).contains(&total) {
            return Err(Error::Invalid(format!("a step takes 1 to {limit} tokens, not {total}")));
        }
        self.evaluate(chunks, |_, _| ())?;
        Ok(self.runner.rows())
    }

    /// Appends `chunks` of any length, in as many passes as they take. `receive` gets each wanted row of logits,
    /// in order, with the number of its chunk. On failure every sequence is as it was.
    pub fn evaluate(
        &mut self,
        chunks: &[Chunk<'_>],
        receive: impl FnMut(usize, &[f32]),
    ) -> Result<(), Error> {
        self.check_logits()?;
        let growths = self.grow(chunks, Output::Logits, receive)?;
        self.commit(growths, chunks);
        Ok(())
    }

    /// Appends `tokens`, of which the last `guesses` may be wrong. `choose` gets the logits after the last sure token,
    /// and after each guess for as long as it chooses that guess. Returns how many guesses were right.
    ///
    /// No wrong guess stays. If recurrent state has taken one in, the sequence does not grow at all.
    pub fn verify(
        &mut self,
        sequence: SequenceId,
        tokens: &[u32],
        guesses: usize,
        mut choose: impl FnMut(&[f32]) -> Option<u32>,
    ) -> Result<usize, Error> {
        self.check_logits()?;
        if guesses >= tokens.len() || guesses > MAX_GUESSES {
            return Err(Error::Invalid(format!("{guesses} of {} tokens cannot be guesses", tokens.len())));
        }
        let (chunks, sure) =
            ([Chunk { sequence, tokens, logits: Logits::Tail(guesses + 1) }], tokens.len() - guesses);
        let (start, mut right, mut is_following) = (self.tokens(sequence)?.len(), 0, true);
        let growths = self.grow(&chunks, Output::Logits, |_, row| {
            is_following =
                is_following && choose(row).is_some_and(|token| tokens.get(sure + right) == Some(&token));
            right += usize::from(is_following);
        })?;
        if right < guesses && self.ledger.limits.is_recurrent {
            growths.into_iter().for_each(|growth| self.ledger.cancel(growth));
            return Ok(right);
        }
        self.commit(growths, &chunks);
        if right < guesses {
            self.rewind(sequence, start + sure + right)?;
        }
        Ok(right)
    }

    /// Like [`Engine::evaluate`], with last hidden states in place of logits. For a model that is not causal, each
    /// chunk is a whole sequence.
    pub fn embed(&mut self, chunks: &[Chunk<'_>], receive: impl FnMut(usize, &[f32])) -> Result<(), Error> {
        let growths = self.grow(chunks, Output::Hidden, receive)?;
        self.commit(growths, chunks);
        Ok(())
    }

    /// Refuses a model that has no logits.
    pub fn check_logits(&self) -> Result<(), Error> {
        if self.spec().is_causal { Ok(()) } else { Err(Error::NoLogits) }
    }

    /// Refuses a prompt that cannot be evaluated.
    pub fn check_prompt(&self, prompt: &[u32]) -> Result<(), Error> {
        check_prompt(prompt, self.longest_sequence(), self.spec().vocabulary)
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<(), Error> {
        check_tokens(tokens, self.spec().vocabulary)
    }

    /// Computes the state of `chunks`. The caller must commit or cancel the result.
    fn grow(
        &mut self,
        chunks: &[Chunk<'_>],
        output: Output,
        mut receive: impl FnMut(usize, &[f32]),
    ) -> Result<Vec<Growth>, Error> {
        for chunk in chunks {
            self.check_tokens(chunk.tokens)?;
            if !self.spec().is_causal && !self.tokens(chunk.sequence)?.is_empty() {
                return Err(Error::Invalid(
                    "this model reads a sequence whole, so none can be continued".to_owned(),
                ));
            }
        }
        let added = Vec::from_iter(chunks.iter().map(|chunk| (chunk.sequence, chunk.tokens.len())));
        let mut growths = self.ledger.reserve(&added)?;
        if let Err(error) = self.run(chunks, &mut growths, output, &mut receive) {
            growths.into_iter().for_each(|growth| self.ledger.cancel(growth));
            return Err(error);
        }
        Ok(growths)
    }

    fn commit(&mut self, growths: Vec<Growth>, chunks: &[Chunk<'_>]) {
        growths.into_iter().zip(chunks).for_each(|(growth, chunk)| self.ledger.commit(growth, chunk.tokens));
    }

    fn run(
        &mut self,
        chunks: &[Chunk<'_>],
        growths: &mut [Growth],
        output: Output,
        receive: &mut dyn FnMut(usize, &[f32]),
    ) -> Result<(), Error> {
        self.undo.apply(&self.cache)?;
        self.cache.copy_units(growths.iter().flat_map(|growth| &growth.copies).copied())?;
        let (is_causal, width) = (self.spec().is_causal, output.width(self.spec()));
        for parts in cut(chunks, self.options().max_batch, is_causal) {
            let mut batch = Inputs::default();
            for (number, part) in &parts {
                self.ledger.begin_pass(&mut growths[*number], part.tokens.len());
                batch.push(&growths[*number], part.tokens, part.rows(), is_causal);
            }
            self.runner.run(&batch, output, &self.cache)?;
            parts.iter().for_each(|(number, _)| self.ledger.end_pass(&mut growths[*number]));
            // Without an early exit, the scan vectorizes.
            if !self.runner.rows().iter().fold(true, |finite, value| finite & value.is_finite()) {
                return Err(Error::NotFinite);
            }
            let owners = parts.iter().flat_map(|(number, part)| std::iter::repeat_n(*number, part.rows()));
            owners.zip(self.runner.rows().chunks(width)).for_each(|(number, row)| receive(number, row));
        }
        Ok(())
    }
}

/// [`Engine::check_prompt`], for a caller on another thread than the engine.
pub fn check_prompt(prompt: &[u32], context: usize, vocabulary: usize) -> Result<(), Error> {
    match prompt.len() {
        0 => Err(Error::Invalid("the prompt is empty".to_owned())),
        tokens if tokens > context => Err(Error::PromptTooLong { tokens, context }),
        _ => check_tokens(prompt, vocabulary),
    }
}

fn check_tokens(tokens: &[u32], vocabulary: usize) -> Result<(), Error> {
    match tokens.iter().find(|&&token| token as usize >= vocabulary) {
        Some(&token) => Err(Error::UnknownToken { token, vocabulary }),
        None => Ok(()),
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
