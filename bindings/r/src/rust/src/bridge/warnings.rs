//! Collects the library's warnings, from any thread, until R comes for them.

use std::sync::{Mutex, MutexGuard, Once, PoisonError};

pub fn listen() {
    static LISTENING: Once = Once::new();
    // This library has its own copy of `tracing`, so nobody else can have set a subscriber.
    LISTENING.call_once(|| _ = llamero::on_warning(|line| waiting().push(line.to_owned())));
}

pub fn take() -> Vec<String> {
    std::mem::take(&mut waiting())
}

fn waiting() -> MutexGuard<'static, Vec<String>> {
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    LINES.lock().unwrap_or_else(PoisonError::into_inner)
}
