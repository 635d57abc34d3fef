//! A reply that another thread computes: the service's, or one that runs a session.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use llamero::{FinishReason, Reply, ReplyOptions, ReplyStats, ReplyStream, Service};
use pyo3::prelude::*;

use crate::calls;
use crate::error::{Result, invalid, vanished};
use crate::locked::Locked;
use crate::worker::Worker;

#[pyclass(frozen, module = "llamero._native")]
pub struct Stream {
    reading: Locked<Reading>,
    readers: Arc<Readers>,
    cancel: Arc<AtomicBool>,
}

struct Reading {
    source: Source,
    text: String,
}

enum Source {
    Service(ReplyStream),
    Session {
        posts: Receiver<Result<Post>>,
        _worker: Worker,
    },
    /// A failure is raised again for whoever asks for the outcome.
    Over(Result<Outcome>),
}

enum Post {
    Piece(String),
    End(Outcome),
}

#[derive(Clone, IntoPyObject)]
struct Outcome {
    finish_reason: &'static str,
    stop: Option<String>,
    tokens: Vec<u32>,
    seed: u64,
    prompt_tokens: usize,
    reused_tokens: usize,
    prompt_seconds: f64,
    generation_seconds: f64,
}

impl Outcome {
    fn new(reason: Option<&FinishReason>, tokens: &[u32], seed: u64, stats: ReplyStats) -> Self {
        let (finish_reason, stop) = match reason {
            Some(FinishReason::EndOfTurn) => ("end_of_turn", None),
            Some(FinishReason::Length) => ("length", None),
            Some(FinishReason::Stop(stop)) => ("stop", Some(stop.clone())),
            Some(FinishReason::ContextFull) => ("context_full", None),
            _ => ("cancelled", None),
        };
        Self {
            finish_reason,
            stop,
            tokens: tokens.to_vec(),
            seed,
            prompt_tokens: stats.prompt_tokens,
            reused_tokens: stats.reused_tokens,
            prompt_seconds: stats.prompt_time.as_secs_f64(),
            generation_seconds: (stats.generation_time + stats.sampling_time).as_secs_f64(),
        }
    }
}

/// Every thread and task that waits for the next piece.
#[derive(Default)]
struct Readers(Mutex<Vec<Waker>>);

impl Readers {
    fn list(&self) -> MutexGuard<'_, Vec<Waker>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, waker: &Waker) {
        let mut list = self.list();
        if !list.iter().any(|listed| listed.will_wake(waker)) {
            list.push(waker.clone());
        }
    }
}

impl Wake for Readers {
    fn wake(self: Arc<Self>) {
        self.list().drain(..).for_each(Waker::wake);
    }
}

/// The end of a [`Stream`] that a session's thread holds.
pub struct Feed {
    posts: Sender<Result<Post>>,
    readers: Arc<Readers>,
    pub cancel: Arc<AtomicBool>,
}

impl Feed {
    pub fn pour(&self, reply: llamero::Result<Reply<'_>>) {
        let mut reply = match reply {
            Ok(reply) => reply,
            Err(error) => return self.post(Err(error.into())),
        };
        for piece in reply.by_ref() {
            self.post(piece.map(Post::Piece).map_err(Into::into));
        }
        self.post(Ok(Post::End(Outcome::new(
            reply.finish_reason(),
            reply.tokens(),
            reply.seed(),
            reply.stats(),
        ))));
    }

    fn post(&self, post: Result<Post>) {
        let _ = self.posts.send(post);
        self.readers.wake_by_ref();
    }
}

impl Drop for Feed {
    /// Readers get this far only if the reply has no end.
    fn drop(&mut self) {
        self.post(Err(vanished()));
    }
}

impl Stream {
    pub fn from_service(service: &Service, prompt: &[u32], options: ReplyOptions) -> Result<Self> {
        let cancel = Arc::<AtomicBool>::default();
        Ok(Self::new(Source::Service(service.reply(prompt, &options.cancel_flag(cancel.clone()))?), cancel))
    }

    pub fn fed_by(worker: Worker) -> (Self, Feed) {
        let (posts, receiver) = mpsc::channel();
        let stream = Self::new(Source::Session { posts: receiver, _worker: worker }, Arc::default());
        let feed = Feed { posts, readers: stream.readers.clone(), cancel: stream.cancel.clone() };
        (stream, feed)
    }

    fn new(source: Source, cancel: Arc<AtomicBool>) -> Self {
        let reading = Locked::new("reply", Reading { source, text: String::new() });
        Self { reading, readers: Arc::default(), cancel }
    }
}

impl Reading {
    /// The next piece, which is empty at the end.
    fn poll(&mut self, context: &mut Context<'_>) -> Result<Poll<String>> {
        let post = match &mut self.source {
            Source::Over(outcome) => {
                return outcome.as_ref().map(|_| Poll::Ready(String::new())).map_err(Clone::clone);
            }
            Source::Service(reply) => match reply.poll_next(context) {
                Poll::Pending => return Ok(Poll::Pending),
                Poll::Ready(Some(piece)) => piece.map(Post::Piece).map_err(Into::into),
                Poll::Ready(None) => Ok(Post::End(Outcome::new(
                    reply.finish_reason(),
                    reply.tokens(),
                    reply.seed(),
                    reply.stats(),
                ))),
            },
            Source::Session { posts, .. } => match posts.try_recv() {
                Err(TryRecvError::Empty) => return Ok(Poll::Pending),
                received => received.unwrap_or_else(|_| Err(vanished())),
            },
        };
        self.source = Source::Over(match post {
            Ok(Post::Piece(piece)) => {
                self.text += &piece;
                return Ok(Poll::Ready(piece));
            }
            Ok(Post::End(outcome)) => Ok(outcome),
            Err(failure) => Err(failure),
        });
        self.poll(context)
    }
}

#[pymethods]
impl Stream {
    fn poll(&self, py: Python<'_>, bell: Option<u64>) -> Result<Option<String>> {
        let readers = Waker::from(self.readers.clone());
        calls::poll(py, bell, |context| {
            self.reading.with(|reading| {
                self.readers.add(context.waker());
                reading.poll(&mut Context::from_waker(&readers))
            })
        })
    }

    fn outcome(&self, py: Python<'_>) -> Result<(String, Outcome)> {
        calls::detached(py, || {
            self.reading.with(|Reading { source, text }| match source {
                Source::Over(outcome) => Ok((text.clone(), outcome.clone()?)),
                _ => Err(invalid("the reply has not ended")),
            })
        })
    }

    fn cancel(&self) {
        self.cancel.store(true, Ordering::Relaxed);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.cancel();
        calls::while_dropping(|| drop(self.reading.close()));
    }
}
