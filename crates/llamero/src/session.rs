//! Sequences, and evaluating them in batches.

use std::fmt;
use std::sync::Arc;

use llamero_engine::placement::Site;
use llamero_engine::placement::host::{fitting_context, mebibytes};
use llamero_engine::{Engine, Options, SequenceId};
use llamero_tensor::Backend;

use crate::error::Internal;
use crate::speculation::Guesser;
use crate::{DType, Error, ErrorKind, Model, Reply, ReplyOptions, Result, Statistics, backends, platform};

/// The sizes that a [`Session`] reserves memory for, and its threads.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SessionOptions {
    context: Option<usize>,
    batch_size: Option<usize>,
    max_sequences: Option<usize>,
    checkpoints: Option<usize>,
    threads: Option<usize>,
    key_type: Option<DType>,
    value_type: Option<DType>,
}

impl SessionOptions {
    /// The defaults that each method describes, unless the model was [planned for](crate::ModelOptions::plan_for)
    /// others.
    pub fn new() -> Self {
        Self::default()
    }

    /// The tokens that all sequences together can hold. One sequence may use them all.
    ///
    /// The default is the model's trained length, reduced with a warning if that would not fit in memory. A context
    /// that is set here is reduced only to what a model with a fixed number of positions can use.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// The most tokens in one pass through the model: 512 by default. On the CPU it changes no result. A model
    /// that reads a text whole, as BERT does, takes the longest text that it can in one pass.
    pub fn batch_size(self, tokens: usize) -> Self {
        Self { batch_size: Some(tokens), ..self }
    }

    /// How many sequences can exist at once: 1 by default.
    pub fn max_sequences(self, sequences: usize) -> Self {
        Self { max_sequences: Some(sequences), ..self }
    }

    /// How many [checkpoints](Session::checkpoint) each sequence keeps: 4 by default. Only a model with recurrent
    /// layers or sliding windows reserves memory for them.
    pub fn checkpoints(self, checkpoints: usize) -> Self {
        Self { checkpoints: Some(checkpoints), ..self }
    }

    /// The threads that compute: [one for each core](crate::system::default_threads) by default. It changes no
    /// result.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The type that attention's keys are stored in: `F16` by default. `Q8_0` takes about half the memory, and
    /// `Q4_0` about a quarter, at some cost in accuracy.
    pub fn key_type(self, dtype: DType) -> Self {
        Self { key_type: Some(dtype), ..self }
    }

    /// Like [`SessionOptions::key_type`], for attention's values.
    pub fn value_type(self, dtype: DType) -> Self {
        Self { value_type: Some(dtype), ..self }
    }

    pub(crate) fn has_context(&self) -> bool {
        self.context.is_some()
    }

    pub(crate) fn given_context(&self) -> Option<usize> {
        self.context
    }

    pub(crate) fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(platform::default_threads)
    }

    /// The engine's options, with this `context` if none is set.
    pub(crate) fn for_engine(&self, context: usize) -> Options {
        let defaults = Options::new(context);
        Options {
            context: self.context.unwrap_or(context),
            max_batch: self.batch_size.unwrap_or(defaults.max_batch),
            max_sequences: self.max_sequences.unwrap_or(defaults.max_sequences),
            checkpoints: self.checkpoints.unwrap_or(defaults.checkpoints),
            key_type: self.key_type.unwrap_or(defaults.key_type),
            value_type: self.value_type.unwrap_or(defaults.value_type),
        }
    }

    /// These options, with what they leave unset taken from `defaults`.
    fn or(&self, defaults: &Self) -> Self {
        Self {
            context: self.context.or(defaults.context),
            batch_size: self.batch_size.or(defaults.batch_size),
            max_sequences: self.max_sequences.or(defaults.max_sequences),
            checkpoints: self.checkpoints.or(defaults.checkpoints),
            threads: self.threads.or(defaults.threads),
            key_type: self.key_type.or(defaults.key_type),
            value_type: self.value_type.or(defaults.value_type),
        }
    }

    /// Reserves these sizes for `model`, whose part on the CPU runs on `host`.
    pub(crate) fn open_engine(&self, model: &Model, host: Arc<dyn Backend>) -> Result<Engine> {
        let (placed, options) = (&model.0.placed, self.resolve(model)?);
        let (context, trained) = (options.context, model.trained_context());
        let mut backends = placed.gpus.clone();
        backends.insert(Site::Host, host);
        let engine = Engine::spread(placed.network.clone(), backends, &placed.assignment, options).map_err(
            |error| match error.class() {
                kind @ ErrorKind::OutOfMemory => Error::new(
                    kind,
                    format_args!("a context of {context} tokens does not fit in memory: {error}"),
                ),
                _ => error.public(),
            },
        )?;
        if context > trained.saturating_mul(options.max_sequences) {
            tracing::warn!(
                "the context of {context} tokens is longer than the {trained} that the model knows"
            );
        }
        Ok(engine)
    }

    fn resolve(&self, model: &Model) -> Result<Options> {
        let (placed, trained) = (&model.0.placed, model.trained_context());
        let mut options = self.for_engine(trained);
        let spec = placed.network.spec();
        if self.has_context() {
            let longest = options.longest_context(spec);
            if spec.has_fixed_context && (1..options.context).contains(&longest) {
                tracing::warn!(
                    "the context is reduced to {longest} tokens: the model has only {trained} positions"
                );
                options.context = longest;
            }
            return Ok(options);
        }
        let (wanted, longest) = (options, trained.min(Options::MAX_CONTEXT));
        let state_bytes = |context| Options { context, ..wanted }.state_bytes(spec, |_| true);
        let host_room = [placed.memory_left, platform::available_memory()].into_iter().flatten().min();
        let shortage;
        (options.context, shortage) = match host_room {
            _ if !placed.gpus.is_empty() => {
                (placed.placement.context, "which do not fit beside the layers".to_owned())
            }
            Some(room) => (
                fitting_context(longest, room, state_bytes).map_err(Internal::public)?,
                format!("and {} are spare", mebibytes(room)),
            ),
            None => return Ok(options),
        };
        if options.context < trained {
            tracing::warn!(
                "the context is reduced to {} tokens: the trained {trained} need {}, {shortage}",
                options.context,
                mebibytes(state_bytes(longest).map_err(Internal::public)?),
            );
        }
        Ok(options)
    }
}

/// Names one run of tokens in a [`Session`], whose state the session holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sequence(pub(crate) SequenceId);

/// Which tokens of a [`Chunk`] get a row of logits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Logits {
    /// None of them.
    None,
    /// The last.
    Last,
    /// Every one.
    All,
}

/// Tokens to append to one sequence.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a>(llamero_engine::Chunk<'a>);

impl<'a> Chunk<'a> {
    /// `tokens` for `sequence`, of which `logits` says which are wanted.
    pub fn new(sequence: Sequence, tokens: &'a [u32], logits: Logits) -> Self {
        let logits = match logits {
            Logits::None => llamero_engine::Logits::None,
            Logits::Last => llamero_engine::Logits::Last,
            Logits::All => llamero_engine::Logits::All,
        };
        Self(llamero_engine::Chunk { sequence: sequence.0, tokens, logits })
    }
}

/// The state of some sequences of one model, and the threads that advance them.
pub struct Session {
    model: Model,
    pub(crate) engine: Engine,
    pub(crate) host: Arc<backends::Cpu>,
    pub(crate) guesser: Guesser,
    threads: usize,
    kernels: String,
}

impl Session {
    /// A session with room for one sequence, and none in it yet.
    pub fn new(model: &Model) -> Result<Self> {
        Self::with_options(model, &SessionOptions::new())
    }

    /// Like [`Session::new`], with options.
    pub fn with_options(model: &Model, options: &SessionOptions) -> Result<Self> {
        let (placed, options) = (&model.0.placed, options.or(&model.0.planned_session));
        let threads = options.thread_count();
        // The threads come first, because their stacks count against a limit on address space.
        let backends::Compute { backend, kernels } = backends::cpu(threads, placed.keep_packed)?;
        let engine = options.open_engine(model, backend.clone())?;
        Ok(Self {
            model: model.clone(),
            engine,
            host: backend,
            guesser: Guesser::default(),
            threads,
            kernels,
        })
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The tokens that all sequences together can hold.
    pub fn context(&self) -> usize {
        self.engine.options().context
    }

    /// The most tokens in one sequence: the context, unless the model has fewer positions.
    pub fn longest_sequence(&self) -> usize {
        self.engine.longest_sequence()
    }

    /// The most tokens in one pass through the model.
    pub fn batch_size(&self) -> usize {
        self.engine.options().max_batch
    }

    /// The threads that compute.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The name of the CPU kernels in use, such as `avx2`.
    pub fn cpu_kernels(&self) -> &str {
        &self.kernels
    }

    /// The running totals of each GPU in use, and last of the CPU.
    pub fn statistics(&self) -> Vec<Statistics> {
        let describe = |(backend, operations): (&Arc<dyn Backend>, u64)| {
            let totals = backend.statistics();
            Statistics {
                device: backend.device().name.clone(),
                operations,
                allocated_bytes: totals.allocated_bytes,
                dispatches: totals.dispatches,
                barriers: totals.barriers,
                submissions: totals.submissions,
                waits: totals.waits,
            }
        };
        self.engine.operations().map(describe).collect()
    }

    /// Every sequence, oldest first.
    pub fn sequences(&self) -> Vec<Sequence> {
        self.engine.sequences().into_iter().map(Sequence).collect()
    }

    /// Starts an empty sequence.
    pub fn add_sequence(&mut self) -> Result<Sequence> {
        self.engine.add_sequence().map(Sequence).map_err(Internal::public)
    }

    /// Starts a sequence with the tokens of `parent`. The two share that state.
    pub fn fork(&mut self, parent: Sequence) -> Result<Sequence> {
        self.engine.fork(parent.0).map(Sequence).map_err(Internal::public)
    }

    /// Ends a sequence and frees its part of the context.
    pub fn remove(&mut self, sequence: Sequence) -> Result<()> {
        self.engine.remove(sequence.0).map_err(Internal::public)
    }

    /// Lets later [rewinds](Session::rewind) reach the sequence's present length. Nothing is copied, and forks and
    /// saved states inherit it. The earliest checkpoints give way when there are [too
    /// many](SessionOptions::checkpoints), or when their windows take too much room.
    pub fn checkpoint(&mut self, sequence: Sequence) -> Result<()> {
        self.engine.checkpoint(sequence.0).map_err(Internal::public)
    }

    /// The length that [`Session::rewind`] would reach.
    pub fn reachable(&self, sequence: Sequence, len: usize) -> Result<usize> {
        self.engine.reachable(sequence.0, len).map_err(Internal::public)
    }

    /// Shortens a sequence to at most `len` tokens, and returns the length that it really reached.
    ///
    /// That can be less than `len`: recurrent layers go back only to a [checkpoint](Session::checkpoint), and layers
    /// with a sliding window only to where the window is still held. Evaluate the missing tokens again.
    pub fn rewind(&mut self, sequence: Sequence, len: usize) -> Result<usize> {
        self.engine.rewind(sequence.0, len).map_err(Internal::public)
    }

    /// The tokens whose state a sequence holds.
    pub fn tokens(&self, sequence: Sequence) -> Result<&[u32]> {
        self.engine.tokens(sequence.0).map_err(Internal::public)
    }

    /// Appends each chunk to its sequence, in as few passes as the batch size allows.
    ///
    /// `receive` gets each wanted row of logits, in order, after the index of its chunk. A sequence may be named
    /// once. On failure no sequence has grown.
    pub fn evaluate(&mut self, chunks: &[Chunk<'_>], receive: impl FnMut(usize, &[f32])) -> Result<()> {
        let chunks: Vec<_> = chunks.iter().map(|chunk| chunk.0).collect();
        self.engine.evaluate(&chunks, receive).map_err(Internal::public)
    }

    /// Starts the model's reply to `prompt`. The work is done as the reply is iterated.
    ///
    /// `prompt` is the whole text so far. What the sequence already holds of its start is reused and the rest is
    /// dropped, so the next turn of a conversation computes only its new tokens. For a model that needs them, the
    /// reply leaves [checkpoints](Session::checkpoint) where the next prompt is likely to part from this one.
    pub fn reply(&mut self, sequence: Sequence, prompt: &[u32], options: &ReplyOptions) -> Result<Reply<'_>> {
        Reply::start(self, sequence, prompt, options)
    }

    /// The model, and the engine with no sequence left in it, for a scheduler of requests.
    pub(crate) fn into_parts(mut self) -> Result<(Model, Engine)> {
        if self.guesser.is_on() {
            tracing::warn!("speculation is ignored where requests share a session");
        }
        self.sequences().into_iter().try_for_each(|sequence| self.remove(sequence))?;
        Ok((self.model, self.engine))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("model", &self.model)
            .field("context", &self.context())
            .field("threads", &self.threads)
            .finish_non_exhaustive()
    }
}
