//! A chat model's reply: its reasoning, its answer and its tool calls.
//!
//! Each family's way of writing these is described once, in `format`. The parser and the grammar are
//! both made from that description, so they agree.

mod constraint;
mod cursor;
mod events;
pub(crate) mod format;
mod parser;
mod pattern;
mod schema;
mod values;
mod xml;

use serde_json::Value as Json;

pub(crate) use self::constraint::Demands;
pub use self::events::ReplyEvent;
use self::format::{Calls, Format};
pub use self::parser::ReplyParser;
use self::pattern::Controls;
use crate::Tokenizer;

/// A function that the model may call.
#[derive(Clone, Debug)]
pub(crate) struct Tool {
    pub name: String,
    pub parameters: Json,
}

impl Tool {
    /// Any other character could end a name in one of the formats.
    pub fn is_name_character(character: char) -> bool {
        !character.is_whitespace() && !character.is_control() && !r#""\<>[]{}"#.contains(character)
    }
}

/// How far into the reply the prompt already is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Start,
    /// The reasoning block is open and empty.
    OpenReasoning,
    MidReasoning,
    AfterReasoning,
    MidAnswer,
}

/// What one reply may hold.
#[derive(Debug)]
pub(crate) struct Plan {
    format: Format,
    controls: Controls,
    stage: Stage,
    /// Those that may be called.
    tools: Vec<Tool>,
    may_reason: bool,
    /// A constrained answer may hold a marker's text, which then starts no call.
    may_call_mid_answer: bool,
    closing_tokens: Vec<u32>,
}

impl Plan {
    pub fn new(
        tokenizer: &Tokenizer,
        format: Format,
        stage: Stage,
        tools: Vec<Tool>,
        demands: &Demands,
    ) -> Self {
        let mut closing = format.reasoning.closing.to_owned();
        // With tools the model chooses the next channel, and the grammar allows no second analysis.
        if format.is_harmony && tools.is_empty() {
            closing += "<|channel|>final<|message|>";
        }
        Self {
            controls: Controls::new(tokenizer, &format),
            // Some models reason though their template does not say so. That must not evade a constraint.
            may_reason: format.knows_reasoning || !(demands.answer.is_some() || demands.must_call),
            may_call_mid_answer: demands.answer.is_none() || demands.must_call,
            closing_tokens: tokenizer.encode_with(&closing, |_| true),
            format,
            stage,
            tools,
        }
    }

    /// How calls are written, if there may be any.
    fn calls(&self) -> Option<&'static Calls> {
        self.format.calls.filter(|_| !self.tools.is_empty())
    }
}
