//! Text from a flag, a file or a pipe.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use crate::cli::failure::{Failure, Result};

/// Far more than any context holds. It keeps an endless stream from filling memory.
const MAX_BYTES: u64 = 256 << 20;

/// Where the prompt comes from.
#[derive(clap::Args)]
#[command(next_help_heading = "Prompt")]
pub struct Prompt {
    /// The text. Without -p or -f, it is read from standard input
    #[arg(short, long, value_name = "TEXT", conflicts_with = "file")]
    prompt: Option<String>,
    /// A file with the text, in UTF-8 or UTF-16
    #[arg(short, long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Read \n, \r, \t, \', \", \\ and \xHH in text given as a flag (the default)
    #[arg(short, long)]
    escape: bool,
    /// Leave backslashes as they are
    #[arg(long, overrides_with = "escape")]
    no_escape: bool,
}

impl Prompt {
    /// Whether there is none, and someone could type one.
    pub fn is_interactive(&self) -> bool {
        self.prompt.is_none() && self.file.is_none() && io::stdin().is_terminal()
    }

    /// The exact text.
    pub fn text(&self) -> Result<String> {
        match (&self.prompt, &self.file) {
            (Some(text), _) => Ok(self.unescaped(text)),
            (None, Some(path)) => read_file(path),
            (None, None) if io::stdin().is_terminal() => {
                Err(Failure::new("give a prompt with -p or -f, or pipe one to standard input"))
            }
            (None, None) => {
                read(io::stdin()).map_err(|cause| Failure::new(format!("standard input: {cause}")))
            }
        }
    }

    /// The text, which is [tidied](tidy) if it is that of a file or a pipe.
    pub fn tidied_text(&self) -> Result<String> {
        let text = self.text()?;
        Ok(if self.prompt.is_some() { text } else { tidy(&text) })
    }

    /// The text that a flag's value stands for.
    pub fn unescaped(&self, value: &str) -> String {
        if self.no_escape { value.to_owned() } else { unescape(value) }
    }
}

pub fn read_file(path: &Path) -> Result<String> {
    File::open(path).and_then(read).map_err(|cause| Failure::at(path, cause))
}

/// The text of a flag, or else of the file that its companion names.
pub fn text_or_file(text: Option<&str>, path: Option<&Path>) -> Result<Option<String>> {
    let read = |path| Ok(read_file(path)?.replace("\r\n", "\n"));
    path.map(read).or(text.map(|text| Ok(text.to_owned()))).transpose()
}

/// `text` without what depends on how it was saved: CR before LF, and one final line end.
pub fn tidy(text: &str) -> String {
    text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).replace("\r\n", "\n")
}

fn read(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("the text is longer than {} MiB", MAX_BYTES >> 20)));
    }
    llamero_text::decode_text(&bytes).map_err(io::Error::other)
}

pub fn unescape(text: &str) -> String {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|value| value as u8);
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    loop {
        let (byte, len) = match *rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', quoted @ (b'\'' | b'"' | b'\\'), ..] => (quoted, 2),
            [b'\\', b'x', high, low, ..] => {
                digit(high).zip(digit(low)).map_or((b'\\', 1), |(high, low)| (high << 4 | low, 4))
            }
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[len..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_escapes_are_read_and_others_kept() {
        assert_eq!(unescape(r#"a\n\r\t\'\"\\n\x41\xc3\xa9"#), "a\n\r\t'\"\\nAé");
        assert_eq!(unescape(r"\d \xZZ \é \x4 \"), r"\d \xZZ \é \x4 \");
    }

    #[test]
    fn one_line_end_is_dropped() {
        for (text, expected) in [("a\r\nb\rc\r\n", "a\nb\rc"), ("a\n\n", "a\n"), ("a ", "a "), ("", "")] {
            assert_eq!(tidy(text), expected);
        }
    }
}
