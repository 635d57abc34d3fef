//! The engine: many sequences over one paged cache, advanced in flat, ragged batches.

use std::sync::Arc;

use llamero_models::{Model, Spec};
use llamero_tensor::{Backend, PAGE_TOKENS};

use crate::cache::Cache;
use crate::ledger::{Growth, Ledger, Sequence};
use crate::placement::{Assignment, Backends, Site};
use crate::runner::{Inputs, Runner};
use crate::state::Undo;
use crate::{Error, Options, SequenceId};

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
    /// Every one.
    All,
}

impl Chunk<'_> {
    fn rows(&self) -> usize {
        match self.logits {
            Logits::None => 0,
            Logits::Last => self.tokens.len().min(1),
            Logits::All => self.tokens.len(),
        }
    }
}

/// A model, and the state of the sequences that it is working on.
pub struct Engine {
    pub(crate) model: Arc<dyn Model>,
    pub(crate) options: Options,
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
        mut options: Options,
    ) -> Result<Self, Error> {
        options.validate(model.spec())?;
        options.max_batch = options.max_batch.min(options.cells());
        let cache = Cache::new(model.spec(), &options, &backends, assignment)?;
        let runner = Runner::new(model.clone(), backends, assignment, &cache, &options)?;
        Ok(Self { model, options, ledger: Ledger::new(options), cache, undo: Undo::default(), runner })
    }

    /// The model's sizes.
    pub fn spec(&self) -> &Spec {
        self.model.spec()
    }

    /// The sizes that it planned for.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Each back end, and the number of the model's ops that have run on it.
    pub fn operations(&self) -> impl Iterator<Item = (&Arc<dyn Backend>, u64)> {
        self.runner.operations()
    }

    /// Pages of the cache that no sequence holds.
    pub fn free_pages(&self) -> usize {
        self.ledger.free_pages()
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

    /// Shortens a sequence to at most `len` tokens, and returns the length that it really reached.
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
        let (total, limit) = (chunks.iter().map(|chunk| chunk.tokens.len()).sum(), self.options.max_batch);
        if !(1..=limit).contains(&total) {
            return Err(Error::Invalid(format!("a step takes 1 to {limit} tokens, not {total}")));
        }
        let growths = self.ledger.reserve(&self.growths(chunks)?)?;
        if let Err(error) = self.run(chunks, &growths) {
            growths.into_iter().for_each(|growth| self.ledger.cancel(growth));
            return Err(error);
        }
        growths.into_iter().zip(chunks).for_each(|(growth, chunk)| self.ledger.commit(growth, chunk.tokens));
        Ok(self.runner.logits())
    }

    /// Appends `chunks` of any length, in as many steps as they take. `receive` gets each wanted row of logits,
    /// in order, with the number of its chunk. On failure no sequence has grown.
    pub fn evaluate(
        &mut self,
        chunks: &[Chunk<'_>],
        mut receive: impl FnMut(usize, &[f32]),
    ) -> Result<(), Error> {
        self.ledger.check_room(&self.growths(chunks)?)?;
        let lengths: Vec<_> = chunks
            .iter()
            .map(|chunk| Ok(self.tokens(chunk.sequence)?.len()))
            .collect::<Result<_, Error>>()?;
        let vocabulary = self.spec().vocabulary;
        for (numbers, batch) in cut(chunks, self.options.max_batch) {
            match self.step(&batch) {
                Ok(logits) => {
                    let owners = numbers
                        .iter()
                        .zip(&batch)
                        .flat_map(|(&number, part)| std::iter::repeat_n(number, part.rows()));
                    owners.zip(logits.chunks(vocabulary)).for_each(|(number, row)| receive(number, row));
                }
                Err(error) => {
                    chunks
                        .iter()
                        .zip(lengths)
                        .try_for_each(|(chunk, len)| self.rewind(chunk.sequence, len).map(drop))?;
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// How much each sequence grows, once its tokens are known to be in the vocabulary.
    fn growths(&self, chunks: &[Chunk<'_>]) -> Result<Vec<(SequenceId, usize)>, Error> {
        chunks.iter().try_for_each(|chunk| self.check_tokens(chunk.tokens))?;
        Ok(chunks.iter().map(|chunk| (chunk.sequence, chunk.tokens.len())).collect())
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<(), Error> {
        let vocabulary = self.spec().vocabulary;
        match tokens.iter().find(|&&token| token as usize >= vocabulary) {
            Some(&token) => Err(Error::UnknownToken { token, vocabulary }),
            None => Ok(()),
        }
    }

    fn run(&mut self, chunks: &[Chunk<'_>], growths: &[Growth]) -> Result<(), Error> {
        self.undo.apply(&self.cache)?;
        self.cache.copy_pages(growths.iter().filter_map(|growth| growth.copy))?;
        let mut batch = Inputs::<Vec<i32>>::default();
        for (chunk, growth) in chunks.iter().zip(growths).filter(|(chunk, _)| !chunk.tokens.is_empty()) {
            for (position, &token) in (growth.start..).zip(chunk.tokens) {
                let page = growth.pages[position / PAGE_TOKENS] as usize;
                batch.tokens.push(token as i32);
                batch.positions.push(position as i32);
                batch.cells.push((page * PAGE_TOKENS + position % PAGE_TOKENS) as i32);
                batch.starts.push(batch.pages.len() as i32);
            }
            batch.pages.extend(growth.pages.iter().map(|&page| page as i32));
            batch
                .wanted
                .extend((batch.tokens.len() - chunk.rows()..batch.tokens.len()).map(|row| row as i32));
        }
        self.runner.run(&batch, &self.cache)?;
        // Without an early exit, the scan vectorizes.
        let finite = self.runner.logits().iter().fold(true, |finite, logit| finite & logit.is_finite());
        if finite { Ok(()) } else { Err(Error::NotFinite) }
    }
}

/// Cuts `chunks` into batches of at most `limit` tokens. Each comes with the numbers of the chunks it has parts of.
fn cut<'a>(chunks: &[Chunk<'a>], limit: usize) -> Vec<(Vec<usize>, Vec<Chunk<'a>>)> {
    let (mut batches, mut room) = (Vec::<(Vec<_>, Vec<_>)>::new(), 0);
    for (number, chunk) in chunks.iter().enumerate() {
        let mut rest = chunk.tokens;
        while !rest.is_empty() {
            if room == 0 {
                batches.push(Default::default());
                room = limit;
            }
            let (tokens, later) = rest.split_at(room.min(rest.len()));
            let logits =
                if chunk.logits == Logits::Last && !later.is_empty() { Logits::None } else { chunk.logits };
            if let Some((numbers, parts)) = batches.last_mut() {
                numbers.push(number);
                parts.push(Chunk { tokens, logits, ..*chunk });
            }
            (rest, room) = (later, room - tokens.len());
        }
    }
    batches
}
