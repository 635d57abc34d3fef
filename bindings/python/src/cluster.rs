//! What `llamero.cluster` needs: the server, and the stages of its model.

use std::ffi::OsString;
use std::fmt::Display;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use llamero::stages::Transport;
use llamero::{ErrorKind, cli};
use pyo3::prelude::*;

use crate::error::{Failure, Result, invalid, vanished};
use crate::locked::Locked;

type Reply = std::result::Result<Vec<u8>, String>;

/// The flags of `llamero serve`.
#[pyclass(frozen, module = "llamero._native")]
pub struct Deployment {
    flags: cli::Deployment,
    server: Locked<Option<JoinHandle<llamero::Result<()>>>>,
}

#[derive(IntoPyObject)]
pub struct Settings {
    host: String,
    port: u16,
    keys: Vec<String>,
    threads: Option<usize>,
    default_threads: usize,
    slots: usize,
    max_body: usize,
    max_requests: usize,
    timeout: f64,
}

#[pymethods]
impl Deployment {
    #[new]
    fn new(flags: Vec<OsString>) -> Result<Self> {
        Ok(Self {
            flags: cli::Deployment::parse(flags).map_err(invalid)?,
            server: Locked::new("server", None),
        })
    }

    fn check(&self, stages: usize) -> Result<()> {
        self.flags.check(stages).map_err(invalid)
    }

    fn settings(&self) -> Result<Settings> {
        let Self { flags, .. } = self;
        let ((host, port), limits) = (flags.address(), flags.limits().map_err(invalid)?);
        Ok(Settings {
            host: host.to_owned(),
            port,
            keys: flags.keys().map_err(invalid)?,
            threads: flags.threads(),
            default_threads: llamero::system::default_threads(),
            slots: flags.slots(),
            max_body: limits.body_bytes,
            max_requests: limits.requests,
            timeout: limits.timeout.as_secs_f64(),
        })
    }

    fn cut(&self, py: Python<'_>, memory: Vec<u64>) -> Result<Vec<(usize, usize)>> {
        let stages = py.detach(|| self.flags.cut(&memory)).map_err(invalid)?;
        Ok(stages.into_iter().map(|blocks| (blocks.start, blocks.end)).collect())
    }

    fn stage(&self, py: Python<'_>, blocks: (usize, usize)) -> Result<Stage> {
        let stage = py.detach(|| self.flags.stage(blocks.0..blocks.1)).map_err(invalid)?;
        Ok(Stage(Locked::new("stage", stage)))
    }

    /// Serves on a loopback port for as long as the process lives, and returns the port.
    #[pyo3(signature = (last=None))]
    fn serve(&self, py: Python<'_>, last: Option<((usize, usize), Py<Relay>)>) -> Result<u16> {
        let last = last.as_ref().map(|((start, end), relay)| (*start..*end, relay.get()));
        py.detach(|| {
            let server = match last {
                Some((blocks, relay)) => self.flags.server_after(blocks, relay.take_far_end()?),
                None => self.flags.server(),
            };
            let server = server.map_err(invalid)?;
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(no_port)?;
            let port = listener.local_addr().map_err(no_port)?.port();
            let thread = thread::Builder::new().spawn(|| server.run(listener, &AtomicBool::new(false)))?;
            self.server.with(|server| Ok(server.replace(thread)))?;
            Ok(port)
        })
    }

    /// Raises what has ended the server, if anything has.
    fn check_server(&self) -> Result<()> {
        match self.server.with(|server| Ok(server.take_if(|thread| thread.is_finished())))? {
            Some(thread) => Ok(thread.join().map_err(|_| vanished())??),
            None => Ok(()),
        }
    }
}

fn no_port(cause: impl Display) -> Failure {
    Failure::Library(ErrorKind::Io, format!("cannot listen on a loopback port: {cause}"))
}

#[pyclass(frozen, module = "llamero._native")]
pub struct Stage(Locked<llamero::stages::Stage>);

#[pymethods]
impl Stage {
    fn run(&self, py: Python<'_>, message: &[u8]) -> Result<Vec<u8>> {
        py.detach(|| self.0.with(|stage| Ok(stage.run(message)?)))
    }
}

/// Hands the engine's messages to a thread of Python's, and the replies back, so the engine never needs the GIL.
#[pyclass(frozen, module = "llamero._native")]
pub struct Relay {
    messages: Locked<Receiver<Vec<u8>>>,
    replies: Sender<Reply>,
    far_end: Locked<FarEnd>,
}

struct FarEnd {
    messages: Sender<Vec<u8>>,
    replies: Receiver<Reply>,
}

#[pymethods]
impl Relay {
    #[new]
    fn new() -> Self {
        let ((outbox, messages), (replies, inbox)) = (mpsc::channel(), mpsc::channel());
        let far_end = Locked::new("relay", FarEnd { messages: outbox, replies: inbox });
        Self { messages: Locked::new("relay", messages), replies, far_end }
    }

    /// Waits for the next message. There is none once the engine is gone.
    fn take(&self, py: Python<'_>) -> Result<Option<Vec<u8>>> {
        py.detach(|| self.messages.with(|messages| Ok(messages.recv().ok())))
    }

    fn reply(&self, message: &[u8]) {
        // An engine that is gone needs none.
        let _ = self.replies.send(Ok(message.to_vec()));
    }

    fn fail(&self, reason: String) {
        let _ = self.replies.send(Err(reason));
    }
}

impl Relay {
    fn take_far_end(&self) -> Result<FarEnd> {
        self.far_end.close().ok_or_else(|| invalid("the relay is in use"))
    }
}

impl Transport for FarEnd {
    fn send(&mut self, message: Vec<u8>) {
        // If nobody takes it, `receive` says so.
        let _ = self.messages.send(message);
    }

    fn receive(&mut self) -> Reply {
        self.replies.recv().map_err(|_| "the relay is gone".to_owned())?
    }
}
