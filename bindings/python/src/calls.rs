//! The ways to call the library. None holds the GIL, and those that can take long notice Ctrl-C.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use pyo3::prelude::*;

use crate::error::{Result, vanished};
use crate::{bell, warnings};

/// How long a signal can go unnoticed.
const PATIENCE: Duration = Duration::from_millis(50);

/// Runs `work` on this thread.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    warnings::collect();
    let outcome = py.detach(work);
    warnings::log(py)?;
    outcome
}

/// Runs `work`, which may wait for a thread, in the `drop` of an object that Python owned.
pub fn while_dropping(work: impl FnOnce() + Send) {
    Python::attach(|py| py.detach(work));
}

/// Runs `step` until it gives a value, and Python's signal handlers in between.
fn in_steps<T: Send>(py: Python<'_>, mut step: impl FnMut() -> Result<Option<T>> + Send) -> Result<T> {
    loop {
        match detached(py, &mut step)? {
            Some(value) => return Ok(value),
            None => py.check_signals()?,
        }
    }
}

/// Polls for something that another thread computes.
///
/// With no `bell` this waits until it is ready. Otherwise it gives `None` at once, and rings that bell later.
pub fn poll<T: Send>(
    py: Python<'_>,
    bell: Option<u64>,
    mut poll: impl FnMut(&mut Context<'_>) -> Result<Poll<T>> + Send,
) -> Result<Option<T>> {
    let waker = bell.map_or_else(this_thread, bell::waker);
    let mut attempt = || {
        poll(&mut Context::from_waker(&waker)).map(|polled| match polled {
            Poll::Ready(value) => Some(value),
            Poll::Pending => None,
        })
    };
    if bell.is_some() {
        return detached(py, attempt);
    }
    in_steps(py, || match attempt()? {
        None => {
            thread::park_timeout(PATIENCE);
            attempt()
        }
        ready => Ok(ready),
    })
    .map(Some)
}

/// Runs `work`, which cannot be stopped, on another thread. Ctrl-C leaves it to finish there.
pub fn abandonable<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    warnings::collect();
    let (sender, outcome) = channel();
    thread::Builder::new().name("llamero-call".to_owned()).spawn(move || drop(sender.send(work())))?;
    receive(py, outcome)
}

/// Waits for what another thread sends.
pub fn receive<T: Send>(py: Python<'_>, outcome: Receiver<Result<T>>) -> Result<T> {
    in_steps(py, move || match outcome.recv_timeout(PATIENCE) {
        Ok(outcome) => outcome.map(Some),
        Err(RecvTimeoutError::Timeout) => Ok(None),
        Err(RecvTimeoutError::Disconnected) => Err(vanished()),
    })
}

/// The same waker each time, so that a list of wakers can tell.
fn this_thread() -> Waker {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
    WAKER.with(Waker::clone)
}
