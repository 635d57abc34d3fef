//! Counting a device's memory against the user's limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use llamero_tensor::{Error, ErrorKind, Result};

/// What a check may take beyond the limit, for a moment. A plan can fill the limit exactly.
const OVERDRAFT: u64 = 8 << 20;

pub(crate) struct Allowance {
    taken: AtomicU64,
    limit: u64,
    checks: AtomicU64,
}

/// Bytes that count until this is dropped.
pub(crate) struct Share {
    bytes: u64,
    allowance: Arc<Allowance>,
}

impl Allowance {
    pub fn new(limit: Option<u64>) -> Arc<Self> {
        Arc::new(Self {
            taken: AtomicU64::new(0),
            limit: limit.unwrap_or(u64::MAX),
            checks: AtomicU64::new(0),
        })
    }

    pub fn taken(&self) -> u64 {
        self.taken.load(Relaxed)
    }

    /// Runs a check of the device, which frees what it allocates.
    pub fn overdrawn<T>(&self, check: impl FnOnce() -> T) -> T {
        self.checks.fetch_add(1, Relaxed);
        let outcome = check();
        self.checks.fetch_sub(1, Relaxed);
        outcome
    }

    pub fn take(self: &Arc<Self>, bytes: u64) -> Result<Share> {
        let (limit, overdraft) = (self.limit, OVERDRAFT * self.checks.load(Relaxed));
        let within_limit =
            |total: u64| total.checked_add(bytes).filter(|&total| total <= limit.saturating_add(overdraft));
        self.taken.fetch_update(Relaxed, Relaxed, within_limit).map_err(|total| {
            let message =
                format!("{bytes} more bytes of GPU memory, after {total}, would pass the limit of {limit}");
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        Ok(Share { bytes, allowance: self.clone() })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.allowance.taken.fetch_sub(self.bytes, Relaxed);
    }
}
