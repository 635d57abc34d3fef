//! Work that runs on a thread of its own while R waits for it in short steps, and so can be interrupted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use crate::bridge::{Args, Handle, Object, Value};
use crate::{Result, guarded, unknown};

/// How long an interrupt can go unnoticed.
const STEP: Duration = Duration::from_millis(100);
/// That of a main thread, since templates and grammars recurse.
const STACK_BYTES: usize = 8 << 20;

enum Event {
    Text(String),
    Note(String),
    /// Handles belong to R's thread, so the value is made there.
    Done(Result<Box<dyn FnOnce() -> Value + Send>>),
}

/// R's end. Dropping it cancels the work.
struct Job {
    events: Receiver<Event>,
    cancelled: Arc<AtomicBool>,
}

impl Object for Job {
    const KIND: &'static str = "job";
}

impl Drop for Job {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

/// The worker's end. What it sends after a cancellation is lost.
pub struct Link {
    events: Sender<Event>,
    pub cancelled: Arc<AtomicBool>,
}

impl Link {
    pub fn text(&self, text: String) {
        _ = self.events.send(Event::Text(text));
    }

    pub fn note(&self, note: String) {
        _ = self.events.send(Event::Note(note));
    }

    pub fn ensure_wanted(&self) -> Result<()> {
        ensure!(!self.cancelled.load(Ordering::Relaxed), "cancelled");
        Ok(())
    }
}

/// Starts `work`, and returns its job. `finish` turns its result into an R value.
pub fn start<T: Send + 'static>(
    work: impl FnOnce(&Link) -> Result<T> + Send + 'static,
    finish: impl FnOnce(T) -> Value + Send + 'static,
) -> Result<Value> {
    let ((sender, events), cancelled) = (channel(), Arc::<AtomicBool>::default());
    let link = Link { events: sender, cancelled: cancelled.clone() };
    std::thread::Builder::new().name("llamero-job".into()).stack_size(STACK_BYTES).spawn(move || {
        let outcome = guarded(|| work(&link));
        _ = link.events.send(Event::Done(outcome.map(|result| Box::new(|| finish(result)) as Box<_>)));
    })?;
    Ok(Handle::new(Job { events, cancelled }).into())
}

pub fn call(name: &str, args: &Args) -> Result<Value> {
    Ok(match name {
        "next_event" => match args.handle::<Job>("job")?.get()?.events.recv_timeout(STEP) {
            Ok(Event::Text(text)) => Value::record([("text", text.into())]),
            Ok(Event::Note(note)) => Value::record([("note", note.into())]),
            Ok(Event::Done(finish)) => Value::record([("done", true.into()), ("value", finish?())]),
            Err(RecvTimeoutError::Timeout) => Value::Null,
            Err(RecvTimeoutError::Disconnected) => bail!("the job has ended"),
        },
        "cancel_job" => args.get("job").free::<Job>()?.map(drop).into(),
        _ => return unknown(name),
    })
}
