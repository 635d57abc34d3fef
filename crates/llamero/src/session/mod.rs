//! Sequences, and evaluating them in batches.

mod options;

use std::fmt;
use std::sync::Arc;

use llamero_engine::stages::Transport;
use llamero_engine::{Engine, SequenceId};
use llamero_tensor::Backend;

pub use self::options::SessionOptions;
pub(crate) use self::options::reserve;
use crate::error::Internal;
use crate::speculation::Guesser;
use crate::{DeviceStats, Model, Reply, ReplyOptions, Result, backends};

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
        Self::open(model, options, None)
    }

    /// A session for the last of a model's [stages](crate::stages), once the `earlier` ones have answered.
    ///
    /// Its sizes are the smallest that any stage has. Its state cannot be saved or restored.
    pub fn after_stages(
        model: &Model,
        options: &SessionOptions,
        earlier: impl Transport + 'static,
    ) -> Result<Self> {
        Self::open(model, options, Some(Box::new(earlier)))
    }

    fn open(model: &Model, options: &SessionOptions, earlier: Option<Box<dyn Transport>>) -> Result<Self> {
        let (placed, options) = (&model.0.placed, options.or(&model.0.planned_session));
        let threads = options.thread_count();
        // The threads come first, because their stacks count against a limit on address space.
        let backends::Compute { backend, kernels } = backends::cpu(threads, placed.keep_packed)?;
        let engine = match earlier {
            Some(earlier) => options.open_last_stage(model, backend.clone(), earlier)?,
            None => options.open_engine(model, backend.clone())?,
        };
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
    pub fn device_stats(&self) -> Vec<DeviceStats> {
        let describe = |(backend, operations): (&Arc<dyn Backend>, u64)| {
            let totals = backend.statistics();
            DeviceStats {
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
