//! The library's warnings. Any thread queues them, and the next call from Python to return hands them to `logging`.

use std::fmt::Debug;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

/// This is not done on import, because the command line has a subscriber of its own.
pub fn collect() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| drop(tracing::subscriber::set_global_default(Queue)));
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

struct Queue;

impl Subscriber for Queue {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let mut parts = Vec::new();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => parts.push(format!("{value:?}")),
            name => parts.push(format!("{name}={value:?}")),
        });
        queue().push(parts.join(" "));
    }

    // No span is enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
