//! Ctrl-C and other signals. Each ends the process at once, unless a command has asked to wind down by itself.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use signal_hook::consts::SIGTERM;

use crate::cli::failure::{Failure, Result};

/// Wrappers such as `timeout` deliver one interrupt twice. Within this time, a second is not impatience.
const ECHO: Duration = Duration::from_millis(250);

static DEFERRED: OnceLock<Arc<AtomicBool>> = OnceLock::new();
static HELD: AtomicBool = AtomicBool::new(false);

pub fn install() {
    let mut first = None::<Instant>;
    let installed = ctrlc::set_handler(move || {
        let Some(flag) = DEFERRED.get() else { std::process::exit(Failure::Interrupted.status().into()) };
        if !flag.swap(true, Ordering::Relaxed) {
            first = Some(Instant::now());
        } else if !HELD.load(Ordering::Relaxed) && first.is_none_or(|first| first.elapsed() >= ECHO) {
            std::process::exit(Failure::Interrupted.status().into());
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
    on_signal(SIGTERM, defer())
}

/// From now on, none of Ctrl-C, SIGTERM and SIGHUP ends the process. It is for work in steps that has a file to remove.
pub fn hold() -> Held {
    HELD.store(true, Ordering::Relaxed);
    Held { interrupted: defer(), terminated: on_signal(SIGTERM, Arc::default()), hung_up: on_hangup() }
}

fn on_signal(signal: c_int, flag: Arc<AtomicBool>) -> Arc<AtomicBool> {
    if let Err(error) = signal_hook::flag::register(signal, flag.clone()) {
        tracing::warn!("signal {signal} will end the process without winding down: {error}");
    }
    flag
}

/// A handler would undo `nohup`, which has the signal ignored.
#[cfg(unix)]
fn on_hangup() -> Arc<AtomicBool> {
    use std::io::IsTerminal;

    use signal_hook::consts::SIGHUP;

    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    // Only Linux says what is ignored. Elsewhere, `nohup` shows in that it takes the output off the terminal.
    let may_be_ignored =
        ignored.map_or(!std::io::stderr().is_terminal(), |mask| mask & (1 << (SIGHUP - 1)) != 0);
    if may_be_ignored { Arc::default() } else { on_signal(SIGHUP, Arc::default()) }
}

#[cfg(not(unix))]
fn on_hangup() -> Arc<AtomicBool> {
    Arc::default()
}

/// The signals that have arrived since [`hold`].
pub struct Held {
    interrupted: Arc<AtomicBool>,
    terminated: Arc<AtomicBool>,
    hung_up: Arc<AtomicBool>,
}

impl Held {
    pub fn check(&self) -> Result<()> {
        match [&self.interrupted, &self.terminated, &self.hung_up].map(|flag| flag.load(Ordering::Relaxed)) {
            [true, _, _] => Err(Failure::Interrupted),
            [_, true, _] => Err(Failure::Terminated),
            [_, _, true] => Err(Failure::HungUp),
            _ => Ok(()),
        }
    }
}
