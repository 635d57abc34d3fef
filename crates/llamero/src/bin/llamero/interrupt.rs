//! Ctrl-C. It ends the process at once, unless a command has asked to wind down by itself.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// What shells report for a process that SIGINT ended.
pub const EXIT_STATUS: u8 = 130;
/// Wrappers such as `timeout` deliver one interrupt twice. Within this time, a second is not impatience.
const ECHO: Duration = Duration::from_millis(250);

static DEFERRED: OnceLock<Arc<AtomicBool>> = OnceLock::new();

pub fn install() {
    let mut first = None;
    let installed = ctrlc::set_handler(move || match DEFERRED.get() {
        Some(flag) if first.get_or_insert_with(Instant::now).elapsed() < ECHO => {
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
