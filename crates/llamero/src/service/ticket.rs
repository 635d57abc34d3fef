//! The line from the engine's thread to one caller, who can wait on it with any executor or with none.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle, Thread};

use llamero_engine::serving::{Event, Scheduler, Service, Sink};

use crate::error::Internal;
use crate::{Error, ErrorKind, Result};

/// The engine's thread. Dropping the service asks it to end, so that field comes first.
pub(super) struct Running {
    pub service: Service,
    _thread: Joined,
}

impl Running {
    pub fn start(scheduler: Scheduler) -> Result<Self, llamero_engine::Error> {
        Service::start(scheduler).map(|(service, thread)| Self { service, _thread: Joined(Some(thread)) })
    }
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        // A waker can drop its task, and so the last request, on the engine's own thread.
        if let Some(engine) = self.0.take().filter(|engine| engine.thread().id() != thread::current().id()) {
            let _ = engine.join();
        }
    }
}

/// The context bounds what a slow caller can leave unread.
#[derive(Default)]
struct Mailbox {
    events: VecDeque<Event>,
    is_over: bool,
    waker: Option<Waker>,
}

/// The caller's end. Dropping it ends the job, before the thread is waited for.
pub(super) struct Ticket {
    mailbox: Arc<Mutex<Mailbox>>,
    cancel: Option<Arc<AtomicBool>>,
    _running: Arc<Running>,
}

impl Ticket {
    pub fn new(running: Arc<Running>, cancel: Option<Arc<AtomicBool>>) -> (Self, Box<dyn Sink>) {
        let mailbox = Arc::default();
        let sender = Sender { mailbox: Arc::downgrade(&mailbox), cancel: cancel.clone() };
        (Self { mailbox, cancel, _running: running }, Box::new(sender))
    }

    /// The job's next event, or `None` if it was cancelled.
    pub fn poll(&self, context: &Context<'_>) -> Poll<Result<Option<Event>>> {
        let mut mailbox = lock(&self.mailbox);
        Poll::Ready(match mailbox.events.pop_front() {
            Some(Event::Failed(error)) => Err(Error::new(error.class(), error)),
            Some(event) => Ok(Some(event)),
            None if !mailbox.is_over => {
                mailbox.waker = Some(context.waker().clone());
                return Poll::Pending;
            }
            None if is_set(self.cancel.as_deref()) => Ok(None),
            None => Err(Error::new(ErrorKind::Device, "the engine's thread has ended")),
        })
    }
}

struct Sender {
    mailbox: Weak<Mutex<Mailbox>>,
    cancel: Option<Arc<AtomicBool>>,
}

impl Sender {
    fn post(&self, change: impl FnOnce(&mut Mailbox)) {
        let waker = self.mailbox.upgrade().and_then(|mailbox| {
            let mut mailbox = lock(&mailbox);
            change(&mut mailbox);
            mailbox.waker.take()
        });
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Sink for Sender {
    fn send(&self, event: Event) {
        self.post(|mailbox| mailbox.events.push_back(event));
    }

    fn is_closed(&self) -> bool {
        self.mailbox.strong_count() == 0 || is_set(self.cancel.as_deref())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.post(|mailbox| mailbox.is_over = true);
    }
}

/// Sleeps until `poll` is ready.
pub(super) fn block_on<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        match poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}

fn is_set(flag: Option<&AtomicBool>) -> bool {
    flag.is_some_and(|flag| flag.load(Ordering::Relaxed))
}

fn lock(mailbox: &Mutex<Mailbox>) -> MutexGuard<'_, Mailbox> {
    mailbox.lock().unwrap_or_else(PoisonError::into_inner)
}
