//! Standard output and standard error. Nothing written here can panic, or steer a terminal, even through a pipe.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use crate::cli::failure::{Failure, Result};
use crate::inert::inert;

/// Writes a command's result to standard output, at once.
pub fn print(text: impl Display) -> Result<()> {
    let mut stdout = io::stdout().lock();
    // A carriage return lets later text cover earlier on a terminal, and is part of the result in a file.
    let between = if stdout.is_terminal() { "" } else { "\r" };
    let text = Vec::from_iter(text.to_string().split('\r').map(inert)).join(between);
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => Failure::new(format_args!("cannot write to standard output: {error}")),
    })
}

/// [`print`] for JSON, which loses nothing: the control characters that JSON leaves bare in a string are escaped.
pub fn print_json(json: impl Display) -> Result<()> {
    let mut escaped = String::new();
    for c in json.to_string().chars() {
        match c {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(c)),
            _ => escaped.push(c),
        }
    }
    print(escaped)
}

/// Writes a line to standard error. If that fails there is nowhere to say so, and the command goes on.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all(inert(&format!("{line}\n")).as_bytes());
}

/// Sends the library's warnings, and the commands' own, to standard error.
pub fn show_warnings() {
    llamero::on_warning(|line| note(format_args!("warning: {line}")));
}
