//! A reply that a service is computing.

use std::fmt;
use std::task::{Context, Poll, ready};

use llamero_engine::serving::{Event, Outcome};

use super::ticket::{Ticket, block_on};
use crate::reply::text_of;
use crate::{FinishReason, ReplyStats, Result};

/// A reply from a [`Service`](crate::Service): pieces of text, none of them empty. It ends after an error.
///
/// A thread iterates it, and a task [polls](ReplyStream::poll_next) it. Dropping it ends the work.
#[must_use = "dropping a reply cancels it"]
pub struct ReplyStream {
    /// `None` once it is over.
    ticket: Option<Ticket>,
    tokens: Vec<u32>,
    stats: ReplyStats,
    seed: u64,
    reason: Option<FinishReason>,
}

impl ReplyStream {
    pub(super) fn new(ticket: Ticket, prompt_tokens: usize, seed: u64) -> Self {
        let stats = ReplyStats { prompt_tokens, ..ReplyStats::default() };
        Self { ticket: Some(ticket), tokens: Vec::new(), stats, seed, reason: None }
    }

    /// [`Iterator::next`] without blocking. The waker is called on the engine's thread, and must not block that.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<String>>> {
        while let Some(ticket) = &self.ticket {
            let text = match ready!(ticket.poll(context)) {
                Ok(Some(Event::Token(written))) => {
                    self.tokens.push(written.token);
                    text_of(written.events)
                }
                Ok(Some(Event::Done(outcome))) => self.conclude(outcome),
                Ok(Some(_)) => continue,
                Ok(None) => {
                    (self.ticket, self.reason) = (None, Some(FinishReason::Cancelled));
                    break;
                }
                Err(error) => {
                    self.ticket = None;
                    return Poll::Ready(Some(Err(error)));
                }
            };
            if !text.is_empty() {
                return Poll::Ready(Some(Ok(text)));
            }
        }
        Poll::Ready(None)
    }

    /// Why the reply ended. `None` until it has been read to its end, and after an error.
    pub fn finish_reason(&self) -> Option<&FinishReason> {
        self.reason.as_ref()
    }

    /// The lengths of the prompt and of what has been read. The rest is known once the reply ends, unless it is
    /// cancelled. Times are those of the shared batches, and include sampling.
    pub fn stats(&self) -> ReplyStats {
        ReplyStats { generated_tokens: self.tokens.len(), ..self.stats }
    }

    /// The tokens that have been read.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The seed that repeats this reply: the one given, or the one picked in its place.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Returns the text that was held back.
    fn conclude(&mut self, Outcome { end, events, usage }: Outcome) -> String {
        (self.ticket, self.reason) = (None, Some(FinishReason::of(end)));
        self.stats = ReplyStats {
            reused_tokens: usage.cached_tokens,
            prompt_evaluated: usage.prompt_tokens - usage.cached_tokens,
            prompt_time: usage.prompt_time,
            generated_evaluated: usage.generated_tokens.saturating_sub(1),
            generation_time: usage.generation_time,
            ..self.stats
        };
        text_of(events)
    }
}

impl Iterator for ReplyStream {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        block_on(|context| self.poll_next(context))
    }
}

impl std::iter::FusedIterator for ReplyStream {}

impl fmt::Debug for ReplyStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyStream")
            .field("stats", &self.stats())
            .field("reason", &self.reason)
            .finish_non_exhaustive()
    }
}
