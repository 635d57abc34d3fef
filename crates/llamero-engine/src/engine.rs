//! The engine: many sequences over one paged cache, advanced in flat, ragged batches.

use std::collections::BTreeSet;
use std::sync::Arc;

use llamero_models::{Model, Spec};
use llamero_tensor::{Backend, PAGE_TOKENS};

use crate::cache::Cache;
use crate::ledger::{Ledger, Limits, Sequence};
use crate::placement::{Assignment, Backends, Site};
use crate::runner::{Output, Runner};
use crate::stages::Link;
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
    pub(crate) fn rows(&self) -> usize {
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
    pub(crate) runner: Runner,
    /// The earlier stages, if the model is the last of several.
    pub(crate) link: Option<Link>,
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
        Ok(Self { model, ledger: Ledger::new(limits), cache, undo: Undo::default(), runner, link: None })
    }

    /// Lets `link` run the blocks before the model's. The options must be those that it has agreed to.
    pub fn behind(self, link: Link) -> Self {
        Self { link: Some(link), ..self }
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
        self.check_whole("a step of one pass")?;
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
        let flight = self.launch(chunks, Output::Logits)?;
        self.land(flight, receive)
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
        let flight = self.launch(&chunks, Output::Logits)?;
        let flight = self.compute(flight, |_, row| {
            is_following =
                is_following && choose(row).is_some_and(|token| tokens.get(sure + right) == Some(&token));
            right += usize::from(is_following);
        })?;
        if right < guesses && self.ledger.limits.is_recurrent {
            self.cancel(flight);
            return Ok(right);
        }
        self.commit(flight);
        if right < guesses {
            self.rewind(sequence, start + sure + right)?;
        }
        Ok(right)
    }

    /// Like [`Engine::evaluate`], with last hidden states in place of logits. For a model that is not causal, each
    /// chunk is a whole sequence.
    pub fn embed(&mut self, chunks: &[Chunk<'_>], receive: impl FnMut(usize, &[f32])) -> Result<(), Error> {
        let flight = self.launch(chunks, Output::Hidden)?;
        self.land(flight, receive)
    }

    /// Refuses a model that has no logits.
    pub fn check_logits(&self) -> Result<(), Error> {
        if self.spec().is_causal && self.spec().has_head() { Ok(()) } else { Err(Error::NoLogits) }
    }

    /// Refuses `what`, if other stages hold some of the model and of its state.
    pub(crate) fn check_whole(&self, what: &str) -> Result<(), Error> {
        match self.spec().is_whole() {
            true => Ok(()),
            false => {
                Err(Error::Invalid(format!("{what} needs the whole model, and this one runs in stages")))
            }
        }
    }

    /// Refuses a prompt that cannot be evaluated.
    pub fn check_prompt(&self, prompt: &[u32]) -> Result<(), Error> {
        check_prompt(prompt, self.longest_sequence(), self.spec().vocabulary)
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<(), Error> {
        check_tokens(tokens, self.spec().vocabulary)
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
