//! Continuous batching: many jobs on one engine, on a thread of its own.
//!
//! Each *slot* is a sequence. It runs one job at a time, and keeps the job's tokens afterwards, for a later job that
//! starts with them. All slots share the engine's pages. When those run out, idle slots move to the store, and then
//! the youngest job does, to go on later with the same bits.
//!
//! - `job`: a request, and how it takes in the engine's rows.
//! - `scheduler`: the loop.
//! - `batch`: what goes in each batch, and running it.
//! - `admission`: which job starts next, in which slot and from which prefix.
//! - `commands`: saving, restoring and erasing a slot.
//! - `store`, `disk`: prefixes that have left the cache.

mod admission;
mod batch;
mod commands;
mod disk;
mod job;
mod scheduler;
mod status;
mod store;

use std::path::PathBuf;
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

pub use self::commands::{SlotAction, SlotCommand, SlotOutcome};
pub use self::job::{Event, Job, Outcome, Sink, Task, Usage};
pub use self::scheduler::Scheduler;
pub use self::status::{SlotStatus, Status};
use crate::Error;

/// Where idle prefixes go when they must leave the cache.
#[derive(Clone, Debug, Default)]
pub struct StoreOptions {
    /// The most bytes in memory.
    pub memory: u64,
    /// A folder for a copy that outlives the process, and the most bytes there.
    pub disk: Option<(PathBuf, u64)>,
}

enum Message {
    Jobs(Vec<Job>),
    Slot(SlotCommand),
}

/// A [`Scheduler`] on its own thread. Dropping this lets it finish its work, store its slots and end.
pub struct Service {
    messages: Sender<Message>,
    status: Arc<Mutex<Status>>,
}

impl Service {
    /// Also returns the thread, which has freed the engine once it ends.
    pub fn start(mut scheduler: Scheduler) -> Result<(Self, JoinHandle<()>), Error> {
        let ((messages, inbox), status) = (mpsc::channel(), scheduler.shared_status());
        let obituary = Obituary(status.clone());
        let serve = move || {
            let _obituary = obituary;
            loop {
                match if scheduler.has_work() {
                    inbox.try_recv()
                } else {
                    inbox.recv().map_err(TryRecvError::from)
                } {
                    Ok(Message::Jobs(jobs)) => jobs.into_iter().for_each(|job| scheduler.submit(job)),
                    Ok(Message::Slot(command)) => scheduler.command(command),
                    Err(_) if scheduler.has_work() => scheduler.tick(),
                    Err(_) => return scheduler.close(),
                }
            }
        };
        let thread = thread::Builder::new().name("llamero-engine".to_owned()).spawn(serve);
        let thread = thread.map_err(|cause| Error::Unavailable(format!("cannot start a thread: {cause}")))?;
        Ok((Self { messages, status }, thread))
    }

    /// Queues jobs. If the thread has died, their sinks are dropped without an event.
    pub fn submit(&self, jobs: Vec<Job>) {
        lock(&self.status).queued += jobs.len();
        let _ = self.messages.send(Message::Jobs(jobs));
    }

    /// Queues a command, which waits until its slot is idle.
    pub fn command(&self, command: SlotCommand) {
        let _ = self.messages.send(Message::Slot(command));
    }

    /// The state after the last batch.
    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }
}

/// Marks the service as failed when its thread ends, however it does.
struct Obituary(Arc<Mutex<Status>>);

impl Drop for Obituary {
    fn drop(&mut self) {
        lock(&self.0).failure.get_or_insert_with(|| "the engine's thread has ended".to_owned());
    }
}

fn lock(status: &Mutex<Status>) -> MutexGuard<'_, Status> {
    status.lock().unwrap_or_else(PoisonError::into_inner)
}
