//! A thread that owns a session and does what it is asked, in order. Waiting for it can be interrupted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use llamero::Session;
use pyo3::prelude::*;

use crate::calls;
use crate::error::{Result, vanished};
use crate::locked::Locked;

type Job = Box<dyn FnOnce(&mut Session) + Send>;

/// The last clone to be dropped waits for the thread.
#[derive(Clone)]
pub struct Worker(Arc<Locked<Line>>);

/// Dropping the sender asks the thread to end, so that field comes first.
struct Line {
    jobs: Sender<Job>,
    _thread: Joined,
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Worker {
    pub fn start(mut session: Session) -> Result<Self> {
        let (jobs, inbox) = mpsc::channel::<Job>();
        let work = move || inbox.into_iter().for_each(|job| job(&mut session));
        let thread = thread::Builder::new().name("llamero-session".to_owned()).spawn(work)?;
        Ok(Self(Arc::new(Locked::new("session", Line { jobs, _thread: Joined(Some(thread)) }))))
    }

    pub fn queue(&self, job: impl FnOnce(&mut Session) + Send + 'static) -> Result<()> {
        self.0.with(|line| line.jobs.send(Box::new(job)).map_err(|_| vanished()))
    }

    /// Waits for `job`. After Ctrl-C it does not start, and if it has started, its flag is set.
    pub fn ask<T: Send + 'static>(
        &self,
        py: Python<'_>,
        job: impl FnOnce(&mut Session, &AtomicBool) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ((sender, answer), abandoned) = (mpsc::channel(), Arc::<AtomicBool>::default());
        let flag = abandoned.clone();
        self.queue(move |session| {
            if !flag.load(Ordering::Relaxed) {
                let _ = sender.send(job(session, &flag));
            }
        })?;
        calls::receive(py, answer).inspect_err(|_| abandoned.store(true, Ordering::Relaxed))
    }
}
