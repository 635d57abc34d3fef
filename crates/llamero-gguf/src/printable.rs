//! Makes text from a file safe to show.

use std::path::Path;

const MAX_CHARS: usize = 120;

/// `text` as one short line that cannot steer a terminal: control and invisible characters are
/// escaped, and the end of a long text is dropped. Use it on all file content that enters a message.
pub fn printable(text: &str) -> String {
    let mut chars = text.chars();
    let mut shown = String::new();
    for c in chars.by_ref().take(MAX_CHARS) {
        match c {
            '"' | '\'' | '\\' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    if chars.next().is_some() {
        shown.push_str("...");
    }
    shown
}

/// A path in full, without control characters: a file's name can come from another file's content.
pub fn printable_path(path: &Path) -> String {
    path.to_string_lossy().replace(char::is_control, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn escapes_controls_and_keeps_letters() {
        assert_eq!(printable("é模\"\x1b[2J\u{9b}\u{202e}\n"), r#"é模"\u{1b}[2J\u{9b}\u{202e}\n"#);
    }

    #[test]
    fn shortens_long_text() {
        assert_eq!(printable(&"é".repeat(500)), "é".repeat(120) + "...");
    }
}
