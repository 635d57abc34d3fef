//! One model on several machines, each with a range of its blocks.
//!
//! Every process loads the same file with [`ModelOptions::stage`], and holds only its own blocks' weights and state,
//! on its own devices. The one with the last blocks opens a [`Session`] with [`Session::after_stages`]. Each of the
//! others opens a [`Stage`]. A [`Transport`] carries the session's messages through the stages in order, and back.
//!
//! The results have the bits that one process would give on the same kind of device. A [`Service`](crate::Service) or
//! a server keeps a batch under way for each stage, so that all of them work at once.
//!
//! ```no_run
//! use std::collections::VecDeque;
//!
//! use llamero::stages::{Stage, Transport, cut};
//! use llamero::{Model, ModelOptions, Session, SessionOptions};
//!
//! /// A real one would reach another machine.
//! struct Nearby(Stage, VecDeque<Vec<u8>>);
//!
//! impl Transport for Nearby {
//!     fn send(&mut self, message: Vec<u8>) {
//!         self.1.push_back(message);
//!     }
//!
//!     fn receive(&mut self) -> Result<Vec<u8>, String> {
//!         let message = self.1.pop_front().ok_or("nothing was sent")?;
//!         self.0.run(&message).map_err(|error| error.to_string())
//!     }
//! }
//!
//! let blocks = cut("model.gguf", &ModelOptions::new(), &[8 << 30, 16 << 30])?;
//! let load = |stage: usize| Model::open_with("model.gguf", &ModelOptions::new().stage(blocks[stage].clone()));
//! let first = Stage::new(&load(0)?, &SessionOptions::new())?;
//! let session = Session::after_stages(&load(1)?, &SessionOptions::new(), Nearby(first, VecDeque::new()))?;
//! # Ok::<(), llamero::Error>(())
//! ```

use std::fmt;
use std::ops::Range;
use std::path::Path;

pub use llamero_engine::stages::Transport;

#[cfg(doc)]
use crate::Session;
use crate::error::Internal;
use crate::{Model, ModelOptions, Result, SessionOptions, backends, session};

/// The blocks of each stage, given the bytes of `memory` that each has free. The fullest is as empty as it can be.
pub fn cut(path: impl AsRef<Path>, options: &ModelOptions, memory: &[u64]) -> Result<Vec<Range<usize>>> {
    llamero_engine::placement::cut(&options.checkpoint(path.as_ref())?, memory).map_err(Internal::public)
}

/// Blocks of a model other than its last, their state, and the threads that run them. It serves one session.
pub struct Stage(llamero_engine::stages::Stage);

impl Stage {
    /// Reserves memory as a session with these options would, for the blocks that `model` has.
    pub fn new(model: &Model, options: &SessionOptions) -> Result<Self> {
        let options = options.or(&model.0.planned_session);
        let host = backends::cpu(options.thread_count(), model.0.placed.keep_packed)?.backend;
        session::reserve(model, host, options.resolve(model)?, |network, backends, assignment, options| {
            llamero_engine::stages::Stage::new(network, model.0.fingerprint, backends, assignment, options)
        })
        .map(Self)
    }

    /// Takes a message from the session or the stage before, and gives that for the next.
    pub fn run(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        self.0.run(message).map_err(Internal::public)
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stage").finish_non_exhaustive()
    }
}
