//! Text that cannot steer a terminal.

/// `text` with U+FFFD for each control character but tabs and line feeds.
pub(crate) fn inert(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\t' | '\n'), "\u{fffd}")
}
