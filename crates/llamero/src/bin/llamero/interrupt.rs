//! Ctrl-C. It ends the process at once, unless a command has asked to wind down by itself.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::failure::{Failure, Result};

/// What shells report for a process that SIGINT ended.
pub const EXIT_STATUS: u8 = 130;
/// The same for SIGTERM.
pub const TERMINATED_STATUS: u8 = 143;
/// Wrappers such as `timeout` deliver one interrupt twice. Within this time, a second is not impatience.
const ECHO: Duration = Duration::from_millis(250);

static DEFERRED: OnceLock<Arc<AtomicBool>> = OnceLock::new();
static HELD: AtomicBool = AtomicBool::new(false);

pub fn install() {
    let mut first = None;
    let installed = ctrlc::set_handler(move || match DEFERRED.get() {
        Some(flag)
            if HELD.load(Ordering::Relaxed) || first.get_or_insert_with(Instant::now).elapsed() < ECHO =>
        {
            flag.store(true, Ordering::Relaxed)
        }
        _ => std::process::exit(EXIT_STATUS.into()),
    });
    if let Err(error) = installed {
        tracing::warn!("Ctrl-C will end the process without winding down: {error}");
    }
}

/// From now on, the first Ctrl-C only sets the returned flag.
pub fn defer() -> Arc<AtomicBool> {
    DEFERRED.get_or_init(Arc::default).clone()
}

/// From now on, neither Ctrl-C nor SIGTERM ends the process. It is for work in short steps that has a file to remove.
pub fn hold() -> Held {
    HELD.store(true, Ordering::Relaxed);
    let held = Held { interrupted: defer(), terminated: Arc::default() };
    if let Err(error) = signal_hook::flag::register(signal_hook::consts::SIGTERM, held.terminated.clone()) {
        tracing::warn!("SIGTERM will end the process without winding down: {error}");
    }
    held
}

/// The signals that have arrived since [`hold`].
pub struct Held {
    interrupted: Arc<AtomicBool>,
    terminated: Arc<AtomicBool>,
}

impl Held {
    pub fn check(&self) -> Result<()> {
        match [&self.interrupted, &self.terminated].map(|flag| flag.load(Ordering::Relaxed)) {
            [true, _] => Err(Failure::Interrupted),
            [_, true] => Err(Failure::Terminated),
            _ => Ok(()),
        }
    }
}
