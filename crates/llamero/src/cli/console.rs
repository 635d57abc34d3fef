//! Standard output and standard error. Nothing written here can panic, or steer a terminal.

use std::fmt::{Debug, Display};
use std::io::{self, Write};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::cli::failure::{Failure, Result};

/// Writes a command's result to standard output, at once.
pub fn print(text: impl Display) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(inert(&text.to_string()).as_bytes()).and_then(|()| stdout.flush());
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => Failure::new(format_args!("cannot write to standard output: {error}")),
    })
}

/// Writes a line to standard error. If that fails there is nowhere to say so, and the command goes on.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all(inert(&format!("{line}\n")).as_bytes());
}

/// `text` with U+FFFD for each control character but tabs and line ends. A pipe gets no more trust than a
/// terminal, since it often leads to one.
pub fn inert(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\t' | '\n' | '\r'), "\u{fffd}")
}

/// Sends the library's warnings, and the commands' own, to standard error.
pub fn show_warnings() {
    let _ = tracing::subscriber::set_global_default(Warnings);
}

struct Warnings;

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::from("warning:");
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => line += &format!(" {value:?}"),
            name => line += &format!(" {name}={value:?}"),
        });
        note(line);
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
