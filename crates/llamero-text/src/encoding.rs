//! Text files as editors and shells save them.

use crate::{Error, Result};

/// Reads UTF-8, or UTF-16 of either byte order that starts with a byte-order mark.
///
/// The mark is dropped. Line ends are left alone.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => Err(Error::Encoding("it is UTF-32".into())),
        [0xFF, 0xFE, rest @ ..] => decode_utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => decode_utf16(rest, u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Ok(text) => Ok(text.strip_prefix('\u{FEFF}').unwrap_or(text).to_owned()),
            Err(error) => Err(Error::Encoding(format!("invalid byte at offset {}", error.valid_up_to()))),
        },
    }
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, []) = bytes.as_chunks() else {
        return Err(Error::Encoding("it ends in the middle of a UTF-16 character".into()));
    };
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<_, _>>()
        .map_err(|error| Error::Encoding(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_supported_encoding_and_keeps_line_ends() {
        let files: [&[u8]; 4] = [
            b"\xC3\xA9\r\n\xF0\x9F\xA6\x99",
            b"\xEF\xBB\xBF\xC3\xA9\r\n\xF0\x9F\xA6\x99",
            b"\xFF\xFE\xE9\0\r\0\n\0\x3E\xD8\x99\xDD",
            b"\xFE\xFF\0\xE9\0\r\0\n\xD8\x3E\xDD\x99",
        ];
        for file in files {
            assert_eq!(decode_text(file).unwrap(), "é\r\n🦙");
        }
        assert_eq!(decode_text(b"").unwrap(), "");
    }

    #[test]
    fn says_why_bytes_are_not_text() {
        let cases: [(&[u8], &str); 4] = [
            (b"caf\xE9 noir", "offset 3"),
            (b"\xFF\xFEa\0b", "middle of a UTF-16 character"),
            (b"\xFF\xFE\x3E\xD8a\0", "surrogate"),
            (b"\xFF\xFE\0\0a\0\0\0", "UTF-32"),
        ];
        for (file, reason) in cases {
            let message = decode_text(file).unwrap_err().to_string();
            assert!(message.contains(reason), "{message}");
        }
    }
}
