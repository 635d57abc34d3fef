//! One session, shared by many callers. This is the scheduler that the HTTP server runs.

mod embedding;
mod stream;
mod ticket;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use llamero_engine::serving::{Job, Scheduler, StoreOptions, Task};
use llamero_engine::{Pooler, check_prompt};

pub use self::embedding::PendingEmbedding;
pub use self::stream::ReplyStream;
use self::ticket::{Running, Ticket};
use crate::error::Internal;
use crate::{Model, Pooling, ReplyOptions, Result, Session, platform};

/// A [`Session`] on a thread of its own, where the requests of any threads and tasks share each batch.
///
/// As many run at once as the session has room for [sequences](crate::SessionOptions::max_sequences), and the rest
/// wait their turn. A prompt reuses what an earlier one left. On the CPU, neighbours never change a reply.
///
/// ```no_run
/// # use llamero::{Model, ReplyOptions, Service, Session, SessionOptions};
/// let model = Model::open("model.gguf")?;
/// let service = Service::new(Session::with_options(&model, &SessionOptions::new().max_sequences(4))?)?;
/// let ask = |text| service.reply(&model.tokenizer().encode(text), &ReplyOptions::new().max_tokens(50));
/// for reply in [ask("Once upon a time")?, ask("The sea")?] {
///     println!("{}", reply.collect::<Result<String, _>>()?);
/// }
/// # Ok::<(), llamero::Error>(())
/// ```
///
/// Clones share the thread. It ends with the last clone or unfinished request, whose drop waits for the batch in hand.
#[derive(Clone)]
pub struct Service {
    model: Model,
    running: Arc<Running>,
    longest_sequence: usize,
}

/// What a [`Service`] is doing, and its totals since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServiceStats {
    /// Requests that wait for room.
    pub queued: usize,
    /// Requests that are being computed.
    pub running: usize,
    /// Passes through the model.
    pub batches: u64,
    /// Tokens of prompts that were computed.
    pub prompt_tokens: u64,
    /// Tokens of prompts that were reused.
    pub reused_tokens: u64,
    /// Tokens that were chosen.
    pub generated_tokens: u64,
}

impl Service {
    /// Takes over `session`, and ends the sequences that it has.
    pub fn new(session: Session) -> Result<Self> {
        let longest_sequence = session.longest_sequence();
        let (model, engine) = session.into_parts()?;
        let store = StoreOptions { memory: usual_store_bytes(), disk: None };
        let running = Scheduler::new(engine, model.0.fingerprint, &store).and_then(Running::start);
        Ok(Self { model, running: Arc::new(running.map_err(Internal::public)?), longest_sequence })
    }

    /// Starts the reply to `prompt`. It is computed whether or not it is read, until the stream is dropped.
    pub fn reply(&self, prompt: &[u32], options: &ReplyOptions) -> Result<ReplyStream> {
        self.check(prompt)?;
        let writer = Box::new(options.writer(&self.model, prompt)?);
        let (seed, max_tokens) = (writer.seed(), options.max_tokens.unwrap_or(usize::MAX));
        let task = Task::Generate { writer, max_tokens, prompt_logprobs: None };
        Ok(ReplyStream::new(self.submit(prompt, task, options.cancel.clone()), prompt.len(), seed))
    }

    /// Starts the embedding of `text`. To embed many in one batch, start them all before waiting for any.
    pub fn embed(&self, text: &[u32], pooling: Pooling) -> Result<PendingEmbedding> {
        self.check(text)?;
        Ok(PendingEmbedding::new(self.submit(
            text,
            Task::Embed(Pooler::new(pooling.inner(), text.len())),
            None,
        )))
    }

    /// The state after the last batch.
    pub fn stats(&self) -> ServiceStats {
        let status = self.running.service.status();
        ServiceStats {
            queued: status.queued,
            running: status.running(),
            batches: status.batches,
            prompt_tokens: status.prompt_tokens,
            reused_tokens: status.cached_tokens,
            generated_tokens: status.generated_tokens,
        }
    }

    fn check(&self, tokens: &[u32]) -> Result<()> {
        check_prompt(tokens, self.longest_sequence, self.model.vocabulary_size()).map_err(Internal::public)
    }

    fn submit(&self, tokens: &[u32], task: Task, cancel: Option<Arc<AtomicBool>>) -> Ticket {
        let (ticket, sink) = Ticket::new(self.running.clone(), cancel);
        self.running.service.submit(vec![Job {
            tokens: tokens.to_vec(),
            task,
            slot: None,
            reuse: true,
            sink,
        }]);
        ticket
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").field("model", &self.model).finish_non_exhaustive()
    }
}

/// The memory for prefixes that have left the context: an eighth of what is available, up to 8 GiB.
pub(crate) fn usual_store_bytes() -> u64 {
    const MOST: u64 = 8 << 30;
    platform::available_memory().map_or(MOST, |bytes| MOST.min(bytes / 8))
}
