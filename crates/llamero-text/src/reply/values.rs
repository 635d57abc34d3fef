//! Arguments in JSON or in Gemma's syntax, rewritten as JSON while they arrive.
//!
//! What has been written can always be completed by closing it: a key waits for its value to begin,
//! and a number or an escape for its end.

use serde::de::IgnoredAny;
use serde_json::Value as Json;

use super::cursor::{Cursor, Match, Miss, Symbol};
use super::format::{GEMMA_QUOTE, Syntax};
use super::pattern::Part::Text;

/// A reader that is inside the arguments' opening brace.
#[derive(Clone, Debug)]
pub(super) struct Values {
    is_gemma: bool,
    /// For each open object or array.
    closers: Vec<&'static str>,
    is_first: bool,
    is_in_string: bool,
}

impl Values {
    pub fn new(syntax: Syntax) -> Self {
        Self { is_gemma: syntax == Syntax::Gemma, closers: vec!["}"], is_first: true, is_in_string: false }
    }

    pub fn is_complete(&self) -> bool {
        self.closers.is_empty()
    }

    /// The JSON that completes what has been written.
    pub fn closing(&self) -> String {
        let quote = self.is_in_string.then_some("\"");
        quote.into_iter().chain(self.closers.iter().rev().copied()).collect()
    }

    /// Reads a little, and returns it as JSON. A miss changes nothing.
    pub fn step(&mut self, cursor: &mut Cursor) -> Match<String> {
        if self.is_in_string {
            let piece = self.string_piece(cursor)?;
            self.is_in_string = piece.is_some();
            return Ok(piece.map_or_else(|| "\"".to_owned(), |text| escape(&text)));
        }
        let closer = *self.closers.last().ok_or(Miss::Mismatch)?;
        cursor.skip_blanks()?;
        if cursor.eat(&[Text(closer)])? {
            self.closers.pop();
            self.is_first = false;
            return Ok(closer.to_owned());
        }
        let mut json = String::new();
        if !self.is_first {
            cursor.text(",")?;
            cursor.skip_blanks()?;
            json.push(',');
        }
        if closer == "}" {
            json += &format!("\"{}\":", escape(&self.key(cursor)?));
        }
        Ok(json + &self.value_start(cursor)?)
    }

    fn key(&self, cursor: &mut Cursor) -> Match<String> {
        let mut key = String::new();
        if cursor.eat(&[Text(self.quote())])? {
            while let Some(piece) = self.string_piece(cursor)? {
                key += &piece;
            }
        } else if self.is_gemma {
            key += cursor.take_while(usize::MAX, |c| !matches!(c, ':' | '}' | '\n'))?.trim_end();
        } else {
            return Err(Miss::Mismatch);
        }
        cursor.skip_blanks()?;
        cursor.text(":")?;
        cursor.skip_blanks()?;
        Ok(key)
    }

    fn value_start(&mut self, cursor: &mut Cursor) -> Match<String> {
        for (opener, closer) in [("{", "}"), ("[", "]")] {
            if cursor.eat(&[Text(opener)])? {
                self.closers.push(closer);
                self.is_first = true;
                return Ok(opener.to_owned());
            }
        }
        let is_string = cursor.eat(&[Text(self.quote())])?;
        let json = if is_string { "\"".to_owned() } else { scalar(cursor)? };
        (self.is_first, self.is_in_string) = (false, is_string);
        Ok(json)
    }

    /// The next character of a string, or nothing at its closing quote.
    fn string_piece(&self, cursor: &mut Cursor) -> Match<Option<String>> {
        if cursor.eat(&[Text(self.quote())])? {
            return Ok(None);
        }
        let escaped = if self.is_gemma { None } else { cursor.attempt(unescape)? };
        let mut text = String::new();
        escaped.map_or_else(|| cursor.symbol(), |c| Ok(Symbol::Character(c)))?.write_to(&mut text);
        Ok(Some(text))
    }

    fn quote(&self) -> &'static str {
        if self.is_gemma { GEMMA_QUOTE } else { "\"" }
    }
}

/// A number keeps its digits, however many they are.
fn scalar(cursor: &mut Cursor) -> Match<String> {
    let word = cursor.take_while(usize::MAX, |c| c.is_ascii_alphanumeric() || "+-.".contains(c))?;
    let word = from_python(&word);
    serde_json::from_str::<IgnoredAny>(word).map(|_| word.to_owned()).map_err(|_| Miss::Mismatch)
}

/// Templates print these as Python does, so models have learned to.
pub(super) const PYTHON_WORDS: [(&str, &str); 3] = [("True", "true"), ("False", "false"), ("None", "null")];

pub(super) fn from_python(word: &str) -> &str {
    PYTHON_WORDS.iter().find(|(python, _)| *python == word).map_or(word, |(_, json)| json)
}

/// `text` as the inside of a JSON string.
pub(super) fn escape(text: &str) -> String {
    let quoted = Json::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn unescape(cursor: &mut Cursor) -> Match<char> {
    if let Some(first) = cursor.attempt(utf16_unit)? {
        let pair = |ahead: &mut Cursor| match char::decode_utf16([first, utf16_unit(ahead)?]).next() {
            Some(Ok(character)) => Ok(character),
            _ => Err(Miss::Mismatch),
        };
        return match char::from_u32(first.into()) {
            Some(character) => Ok(character),
            None => Ok(cursor.attempt(pair)?.unwrap_or(char::REPLACEMENT_CHARACTER)),
        };
    }
    cursor.text("\\")?;
    Ok(match cursor.character(|c| r#""\/bfnrt"#.contains(c))? {
        'b' => '\x08',
        'f' => '\x0C',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        itself => itself,
    })
}

fn utf16_unit(cursor: &mut Cursor) -> Match<u16> {
    cursor.text("\\u")?;
    let digits = cursor.take_while(4, |c| c.is_ascii_hexdigit())?;
    u16::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 4).ok_or(Miss::Mismatch)
}
