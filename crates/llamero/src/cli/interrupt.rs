//! Ctrl-C. It ends the process at once, unless a command has asked to wind down by itself.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::cli::failure::{Failure, Result};

/// What shells report for a process that SIGINT ended.
pub const EXIT_STATUS: u8 = 130;
/// The same for SIGTERM.
pub const TERMINATED_STATUS: u8 = 143;
/// Wrappers such as `timeout` deliver one interrupt twice. Within this time, a second is not impatience.
const ECHO: Duration = Duration::from_millis(250);

static DEFERRED: OnceLock<Arc<AtomicBool>> = OnceLock::new();
static HELD: AtomicBool = AtomicBool::new(false);

pub fn install() {
    let mut first = None::<Instant>;
    let installed = ctrlc::set_handler(move || {
        let Some(flag) = DEFERRED.get() else { std::process::exit(EXIT_STATUS.into()) };
        if !flag.swap(true, Ordering::Relaxed) {
            first = Some(Instant::now());
        } else if !HELD.load(Ordering::Relaxed) && first.is_none_or(|first| first.elapsed() >= ECHO) {
            std::process::exit(EXIT_STATUS.into());
        }
    });
    if let Err(error) = installed {
        tracing::warn!("Ctrl-C will end the process without winding down: {error}");
    }
}

/// From now on, the first Ctrl-C only sets the returned flag.
pub fn defer() -> Arc<AtomicBool> {
    DEFERRED.get_or_init(Arc::default).clone()
}

/// [`defer`], forgetting any earlier Ctrl-C.
pub fn defer_again() -> Arc<AtomicBool> {
    let flag = defer();
    flag.store(false, Ordering::Relaxed);
    flag
}

/// [`defer`], and SIGTERM sets the flag too.
pub fn defer_with_termination() -> Arc<AtomicBool> {
    on_termination(defer())
}

/// From now on, neither Ctrl-C nor SIGTERM ends the process. It is for work in short steps that has a file to remove.
pub fn hold() -> Held {
    HELD.store(true, Ordering::Relaxed);
    Held { interrupted: defer(), terminated: on_termination(Arc::default()) }
}

fn on_termination(flag: Arc<AtomicBool>) -> Arc<AtomicBool> {
    if let Err(error) = signal_hook::flag::register(signal_hook::consts::SIGTERM, flag.clone()) {
        tracing::warn!("SIGTERM will end the process without winding down: {error}");
    }
    flag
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
