//! Warnings as plain lines, for a program that has no `tracing` subscriber.

use std::fmt::Debug;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::inert::inert;

/// Calls `receive` with each warning from now on, on whichever thread gave it. Each is safe to print.
///
/// This sets the process's [`tracing`] subscriber. If there is one already, it does nothing and returns `false`.
///
/// ```
/// assert!(llamero::on_warning(|warning| eprintln!("warning: {warning}")));
/// assert!(!llamero::on_warning(|_| ()));
/// ```
pub fn on_warning(receive: impl Fn(&str) + Send + Sync + 'static) -> bool {
    tracing::subscriber::set_global_default(Warnings(receive)).is_ok()
}

struct Warnings<F>(F);

impl<F: Fn(&str) + 'static> Subscriber for Warnings<F> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let mut parts = Vec::new();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => parts.push(format!("{value:?}")),
            name => parts.push(format!("{name}={value:?}")),
        });
        self.0(&inert(&parts.join(" ")));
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
