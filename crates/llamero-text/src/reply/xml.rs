//! Arguments in Qwen's XML, rewritten as JSON while they arrive. Only the schema tells `1` from `"1"`.

use serde_json::Value as Json;

use super::cursor::{Cursor, Match};
use super::pattern::Part::{Optional, Text};
use super::schema::{self, Kind, Variant};
use super::values::{escape, from_python};

pub(super) const PARAMETER: &str = "<parameter=";
pub(super) const PARAMETER_END: &str = "</parameter>";
pub(super) const FUNCTION_END: &str = "</function>";

/// A reader that is past the function's name.
#[derive(Clone, Debug)]
pub(super) struct Xml {
    parameters: Json,
    is_first: bool,
    state: State,
}

#[derive(Clone, Debug)]
enum State {
    Between,
    /// A value that can only be a string is passed on as it comes.
    InString,
    /// Any other waits for its end.
    InValue {
        kinds: Vec<Kind>,
        text: String,
    },
    Complete,
}

impl Xml {
    pub fn new(parameters: &Json) -> Self {
        Self { parameters: parameters.clone(), is_first: true, state: State::Between }
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.state, State::Complete)
    }

    /// The JSON that completes what has been written.
    pub fn closing(&self) -> String {
        self.value_end() + "}"
    }

    /// Reads a little, and returns it as JSON. A miss changes nothing.
    pub fn step(&mut self, cursor: &mut Cursor) -> Match<String> {
        if matches!(self.state, State::Between) {
            return self.tag(cursor);
        }
        if cursor.eat(&[Optional(&[Text("\n")]), Text(PARAMETER_END)])? {
            let json = self.value_end();
            self.state = State::Between;
            return Ok(json);
        }
        let (symbol, mut passed) = (cursor.symbol()?, String::new());
        symbol.write_to(if let State::InValue { text, .. } = &mut self.state { text } else { &mut passed });
        Ok(escape(&passed))
    }

    fn tag(&mut self, cursor: &mut Cursor) -> Match<String> {
        cursor.skip_blanks()?;
        if cursor.eat(&[Text(FUNCTION_END)])? {
            self.state = State::Complete;
            return Ok("}".to_owned());
        }
        cursor.text(PARAMETER)?;
        let key = cursor.take_while(usize::MAX, |c| !matches!(c, '>' | '\n'))?;
        cursor.expect(&[Text(">"), Optional(&[Text("\n")])])?;

        let kinds = self.kinds_of(&key);
        let is_string = !kinds.is_empty() && kinds.iter().all(|&kind| kind == Kind::String);
        self.state = if is_string { State::InString } else { State::InValue { kinds, text: String::new() } };
        let comma = if std::mem::take(&mut self.is_first) { "" } else { "," };
        Ok(format!("{comma}\"{}\":{}", escape(&key), if is_string { "\"" } else { "" }))
    }

    /// Empty if the schema does not say.
    fn kinds_of(&self, key: &str) -> Vec<Kind> {
        let root = &self.parameters;
        let object = schema::arguments(root).unwrap_or(root);
        let property = object["properties"].get(key).unwrap_or(&object["additionalProperties"]);
        let variants = schema::variants(root, property).unwrap_or_default();
        variants.iter().map(Variant::kind).collect()
    }

    fn value_end(&self) -> String {
        match &self.state {
            State::InString => "\"".to_owned(),
            State::InValue { kinds, text } => typed(text, kinds),
            State::Between | State::Complete => String::new(),
        }
    }
}

/// `text` as the JSON that it spells, or as a string if that suits the schema better.
fn typed(text: &str, kinds: &[Kind]) -> String {
    let spelled = from_python(text.trim());
    let is_wanted = |kind| {
        let is_listed = kinds.contains(&kind) || kind == Kind::Integer && kinds.contains(&Kind::Number);
        kind != Kind::String && (is_listed || !kinds.contains(&Kind::String))
    };
    match serde_json::from_str(spelled) {
        Ok(value) if is_wanted(Kind::of(&value)) => spelled.to_owned(),
        _ => Json::from(text).to_string(),
    }
}
