//! The library's warnings. Any thread queues them, and the next call from Python to return hands them to `logging`.

use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use pyo3::prelude::*;

/// This is not done on import, because the command line has a subscriber of its own.
pub fn collect() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| _ = llamero::on_warning(|line| queue().push(line.to_owned())));
}

pub fn log(py: Python<'_>) -> PyResult<()> {
    let lines = std::mem::take(&mut *queue());
    for line in lines {
        py.import("logging")?.call_method1("getLogger", ("llamero",))?.call_method1("warning", (line,))?;
    }
    Ok(())
}

fn queue() -> MutexGuard<'static, Vec<String>> {
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    LINES.lock().unwrap_or_else(PoisonError::into_inner)
}
