//! Holding a reply to a form.

use llamero_text::{Constraint, Matcher};

use crate::error::Internal;
use crate::{Error, ErrorKind, Model, Result};

/// What a reply must look like. One that does not compile is an error when the reply starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grammar(Constraint);

impl Grammar {
    /// JSON that is valid under this JSON Schema.
    pub fn json_schema(schema: &str) -> Result<Self> {
        let malformed =
            |cause| Error::new(ErrorKind::InvalidInput, format_args!("the schema is not JSON: {cause}"));
        serde_json::from_str(schema).map(|schema| Self(Constraint::JsonSchema(schema))).map_err(malformed)
    }

    /// Text that this regular expression matches as a whole.
    pub fn regex(pattern: impl Into<String>) -> Self {
        Self(Constraint::Regex(pattern.into()))
    }

    /// Text of this grammar in GBNF, llama.cpp's language, which starts at `root`.
    pub fn gbnf(grammar: impl Into<String>) -> Self {
        Self(Constraint::Gbnf(grammar.into()))
    }

    pub(crate) fn compile(&self, model: &Model) -> Result<Matcher> {
        model.0.grammars.compile(&self.0).map_err(Internal::public)
    }
}
