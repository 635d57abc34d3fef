//! A request, and how it takes in the engine's rows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use llamero_text::ReplyEvent;

use crate::sampling::Logprobs;
use crate::{End, Error, Pooler, Writer, Written};

/// One sequence to compute.
pub struct Job {
    /// The prompt.
    pub tokens: Vec<u32>,
    /// What is wanted of it.
    pub task: Task,
    /// The slot that it must run in.
    pub slot: Option<usize>,
    /// Whether it may start from the state of an earlier job.
    pub reuse: bool,
    /// Where its events go. The last is [`Event::Done`] or [`Event::Failed`].
    pub sink: Box<dyn Sink>,
}

/// What is wanted of a prompt.
pub enum Task {
    /// A reply.
    Generate {
        /// What chooses its tokens.
        writer: Box<Writer>,
        /// The most of them.
        max_tokens: usize,
        /// Whether to score the prompt too, and with how many likeliest tokens.
        prompt_logprobs: Option<usize>,
    },
    /// Its embedding.
    Embed(Pooler),
}

/// Whoever waits for a job.
pub trait Sink: Send {
    /// It must not block.
    fn send(&self, event: Event);

    /// Whether nobody waits any more. The job then ends before the next batch.
    fn is_closed(&self) -> bool;
}

/// What happens to a job.
#[derive(Debug)]
pub enum Event {
    /// The score of the next token of the prompt, from the second on.
    Scored(Logprobs),
    /// The next token of the reply.
    Token(Written),
    /// The embedding, or without pooling the next one.
    Embedding(Vec<f32>),
    /// It is over.
    Done(Outcome),
    /// It is over, and unfinished.
    Failed(Arc<Error>),
}

/// How a job ended.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// Why.
    pub end: End,
    /// The text that was held back until then.
    pub events: Vec<ReplyEvent>,
    /// What it took.
    pub usage: Usage,
}

/// The tokens and the time of one job.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The slot that it last ran in.
    pub slot: usize,
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// Those of its tokens that were reused.
    pub cached_tokens: usize,
    /// The length of the reply, with any token that ended the turn.
    pub generated_tokens: usize,
    /// Until it got a slot.
    pub queue_time: Duration,
    /// From then to the first token.
    pub prompt_time: Duration,
    /// From then to the last.
    pub generation_time: Duration,
}

/// A job that the scheduler has accepted. Its `tokens` grow by the reply.
pub(super) struct Active {
    pub job: Job,
    pub arrived: Instant,
    pub has_started: bool,
    /// Whether it waits for a prefix that another job computes.
    pub is_follower: bool,
    /// Whether a batch with its tokens is on its way through the stages. Its slot must stay as it is until then.
    pub is_in_flight: bool,
    /// Whether its last batch was not finite. Whose fault that was shows only when each job runs alone.
    pub is_suspect: bool,
    /// The position whose row it needs next. State can be reused up to there.
    pub next_row: usize,
    /// The lengths at which its sequence gets a checkpoint.
    pub checkpoints: Vec<usize>,
    pub usage: Usage,
    pub end: Option<Result<End, Arc<Error>>>,
}

impl Active {
    pub fn new(job: Job) -> Self {
        let next_row = match &job.task {
            Task::Generate { prompt_logprobs: Some(_), .. } => 0,
            Task::Generate { .. } => job.tokens.len().saturating_sub(1),
            Task::Embed(pooler) => pooler.first_row(),
        };
        let usage = Usage { prompt_tokens: job.tokens.len(), ..Usage::default() };
        Self {
            job,
            arrived: Instant::now(),
            has_started: false,
            is_follower: false,
            is_in_flight: false,
            is_suspect: false,
            next_row,
            checkpoints: Vec::new(),
            usage,
            end: None,
        }
    }

    pub fn is_embedding(&self) -> bool {
        matches!(self.job.task, Task::Embed(_))
    }

    /// Takes the row of position `next_row`. No sequence can be longer than `longest`.
    pub fn receive(&mut self, row: &[f32], longest: usize) {
        self.next_row += 1;
        if self.end.is_none() {
            self.end = self.advance(row, longest).map_err(Arc::new).transpose();
        }
        let since_start = self.arrived.elapsed().saturating_sub(self.usage.queue_time);
        if self.next_row <= self.usage.prompt_tokens {
            self.usage.prompt_time = since_start;
        }
        self.usage.generation_time = since_start.saturating_sub(self.usage.prompt_time);
    }

    fn advance(&mut self, row: &[f32], longest: usize) -> Result<Option<End>, Error> {
        let Job { tokens, task, sink, .. } = &mut self.job;
        let (writer, max_tokens) = match (task, tokens.get(self.next_row)) {
            (Task::Embed(pooler), next) => {
                pooler.push(row).into_iter().for_each(|embedding| sink.send(Event::Embedding(embedding)));
                return Ok(next.is_none().then_some(End::Length));
            }
            (Task::Generate { prompt_logprobs, .. }, Some(&next)) => {
                sink.send(Event::Scored(Logprobs::of(row, next, prompt_logprobs.unwrap_or(0))?));
                return Ok(None);
            }
            (Task::Generate { max_tokens: 0, .. }, None) => return Ok(Some(End::Length)),
            (Task::Generate { writer, max_tokens, .. }, None) => (writer, *max_tokens),
        };
        let written = writer.write(row)?;
        tokens.push(written.token);
        self.usage.generated_tokens += 1;
        sink.send(Event::Token(written));
        let at_limit = (self.usage.generated_tokens == max_tokens).then_some(End::Length);
        Ok(writer.end().cloned().or(at_limit).or((tokens.len() > longest).then_some(End::ContextFull)))
    }

    /// Sends the last event.
    pub fn conclude(mut self, end: Result<End, Arc<Error>>) {
        let done = |end| {
            let (events, own_end) = match &mut self.job.task {
                Task::Generate { writer, .. } => (writer.finish(), writer.end().cloned()),
                Task::Embed(_) => (Vec::new(), None),
            };
            Event::Done(Outcome { end: own_end.unwrap_or(end), events, usage: self.usage })
        };
        let event = end.map_or_else(Event::Failed, done);
        self.job.sink.send(event);
    }
}
