//! What the mock remembers: its counts, and the trouble that it was told to make.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::MockOptions;
use crate::Result;
use crate::backend::{Node, Span};
use crate::error::error;

/// A kind of call that a device gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Call {
    /// A new buffer. It fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory), the others with
    /// [`Device`](crate::ErrorKind::Device).
    Allocate,
    /// A batch from the host.
    Upload,
    /// A batch to the host.
    Download,
    /// A batch between buffers.
    Copy,
    /// Preparing a split.
    Compile,
    /// Running a split.
    Run,
}

/// The calls that a mock has had, failed ones included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Batches from the host.
    pub uploads: Tally,
    /// Batches to the host.
    pub downloads: Tally,
    /// Batches between buffers that it accepted.
    pub copies: Tally,
    /// Batches between buffers that it declined.
    pub declined: Tally,
    /// New buffers.
    pub allocations: usize,
    /// Splits prepared.
    pub compiles: usize,
    /// Splits run.
    pub runs: usize,
}

impl Counts {
    /// The uploads, downloads and accepted copies together.
    pub fn transfers(&self) -> usize {
        self.uploads.calls + self.downloads.calls + self.copies.calls
    }
}

/// Batches of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// The number of batches.
    pub calls: usize,
    /// The regions in them. A 2-D copy is one region.
    pub regions: usize,
    /// The bytes in them.
    pub bytes: usize,
}

impl Tally {
    pub(super) fn add(&mut self, spans: impl Iterator<Item = Span>) {
        self.calls += 1;
        for span in spans {
            self.regions += 1;
            self.bytes += span.len * span.rows;
        }
    }
}

pub(super) struct State {
    pub options: MockOptions,
    ledger: Mutex<Ledger>,
}

type Refusal = Arc<dyn Fn(&Node) -> bool + Send + Sync>;

#[derive(Default)]
pub(super) struct Ledger {
    pub counts: Counts,
    pub allocated: usize,
    pub declines_copies: bool,
    pub refused: Option<Refusal>,
    /// How many more calls of each kind succeed before one fails.
    pub failures: HashMap<Call, usize>,
}

impl State {
    pub fn new(options: MockOptions) -> Self {
        Self { options, ledger: Mutex::default() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a call, and fails it if its turn has come.
    pub fn begin(&self, call: Call, count: impl FnOnce(&mut Counts)) -> Result<()> {
        let (mut ledger, name) = (self.lock(), &self.options.name);
        count(&mut ledger.counts);
        match ledger.failures.remove(&call) {
            Some(0) if call == Call::Allocate => {
                return Err(error!(OutOfMemory, "{name} was told to run out"));
            }
            Some(0) => return Err(error!(Device, "{name} was told to fail at {call:?}")),
            Some(left) => drop(ledger.failures.insert(call, left - 1)),
            None => {}
        }
        Ok(())
    }
}
