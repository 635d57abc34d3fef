//! Collects the library's warnings, from any thread, until R comes for them.

use std::fmt::Debug;
use std::sync::{Mutex, Once, PoisonError};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

static WAITING: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn listen() {
    static LISTENING: Once = Once::new();
    // This library has its own copy of `tracing`, so nobody else can have set a subscriber.
    LISTENING.call_once(|| _ = tracing::subscriber::set_global_default(Collector));
}

pub fn take() -> Vec<String> {
    std::mem::take(&mut WAITING.lock().unwrap_or_else(PoisonError::into_inner))
}

struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let mut parts = Vec::new();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => parts.push(format!("{value:?}")),
            name => parts.push(format!("{name}={value:?}")),
        });
        WAITING.lock().unwrap_or_else(PoisonError::into_inner).push(parts.join(" "));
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
