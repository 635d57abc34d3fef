//! Chat templates: from a conversation to the prompt that a model was trained on.

mod abilities;
mod adapt;
mod conversation;
mod dialect;
mod json;
mod namespace;
mod output;
mod prepare;
mod python;
mod rewrite;
mod shield;
mod stack;
mod turn;

use std::error::Error as _;
use std::sync::OnceLock;

use llamero_gguf::Metadata;
use minijinja::{Environment, ErrorKind, Value};
use serde_json::{Map, Value as Json, json};

use self::abilities::Abilities;
pub use self::conversation::{Conversation, ToolChoice};
use self::dialect::Rejection;
use self::output::Output;
pub use self::prepare::Prepared;
use self::stack::Stack;
use crate::{Error, Result, Tokenizer, keys};

const NAME: &str = "chat template";

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant`, or whatever else the template knows.
    pub role: String,
    /// What is said. It is always text, even where it spells a control token.
    pub content: String,
}

impl Message {
    /// A turn in which `role` says `content`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

/// A compiled Jinja chat template, which renders as it does in `transformers`.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    jinja: Environment<'static>,
    stack: Stack,
    source: String,
    /// Found on first use, since that takes several renderings.
    abilities: OnceLock<Abilities>,
}

impl ChatTemplate {
    /// The model's own template, if it has one.
    pub fn from_metadata(metadata: &Metadata, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let source = metadata.optional::<&str>(keys::CHAT_TEMPLATE)?.filter(|source| !source.is_empty());
        source.map(|source| Self::new(source, tokenizer)).transpose()
    }

    /// Compiles `source`, with `bos_token` and `eos_token` taken from `tokenizer`.
    pub fn new(source: &str, tokenizer: &Tokenizer) -> Result<Self> {
        let (mut jinja, stack) = dialect::compile(NAME, source)?;
        for (name, id) in [("bos_token", tokenizer.bos()), ("eos_token", tokenizer.eos())] {
            let piece = id.map_or(&[][..], |id| tokenizer.piece(id));
            jinja.add_global(name, String::from_utf8_lossy(piece));
        }
        jinja.add_global("tools", ());
        jinja.add_global("documents", ());
        Ok(Self { jinja, stack, source: source.to_owned(), abilities: OnceLock::new() })
    }

    /// The Jinja that it was compiled from.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The prompt as text, for people to read. Models get theirs from [`Self::encode`], since the
    /// text does not show which control tokens are the template's.
    pub fn render(&self, messages: &[Message], add_generation_prompt: bool) -> Result<String> {
        self.render_variables(&variables(messages, add_generation_prompt))
    }

    /// The prompt as ids. It starts with one BOS if the template or the vocabulary asks for it,
    /// and all of its control tokens are the template's own.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        add_generation_prompt: bool,
    ) -> Result<Vec<u32>> {
        self.encode_variables(tokenizer, &variables(messages, add_generation_prompt))
    }

    /// Like [`Self::render`], given all of the template's variables: `messages` of any shape,
    /// `add_generation_prompt`, `tools` and whatever else it reads.
    pub fn render_variables(&self, variables: &Map<String, Json>) -> Result<String> {
        self.run(variables, &str::to_owned)
    }

    /// Like [`Self::encode`], given all of the template's variables. Every string in them is text.
    pub fn encode_variables(&self, tokenizer: &Tokenizer, variables: &Map<String, Json>) -> Result<Vec<u32>> {
        let marked = self.run(variables, &|text| shield::mark(tokenizer, text))?;
        Ok(encode_marked(tokenizer, &marked).1)
    }

    fn run(&self, variables: &Map<String, Json>, text: &impl Fn(&str) -> String) -> Result<String> {
        let mut jinja = self.jinja.clone();
        jinja.set_fuel(Some(fuel(variables.get("messages").and_then(Json::as_array).map_or(0, Vec::len))));
        let (mut output, variables) = (Output::for_variables(variables), convert_map(variables, text));
        let outcome = self.stack.run(|| {
            let template = jinja.get_template(NAME).map_err(template_error)?;
            template.render_captured_to(variables, &mut output).map(drop).map_err(template_error)
        });
        // Where the output was cut, that is why the rendering failed.
        output.finish().and_then(|prompt| outcome.map(|()| prompt))
    }
}

/// The text and the ids of a prompt whose messages went through [`shield::mark`].
fn encode_marked(tokenizer: &Tokenizer, marked: &str) -> (String, Vec<u32>) {
    let (prompt, shielded) = shield::unmark(marked);
    let mut ids = tokenizer.encode_with(&prompt, |token| !shield::covers(&shielded, token));
    tokenizer.ensure_bos(&mut ids);
    (prompt, ids)
}

/// Bounds the work of one rendering, since a template comes with a downloaded file. Some real ones
/// scan the whole conversation for each message.
fn fuel(messages: usize) -> u64 {
    let counted = messages.min(4096) as u64;
    10_000_000 + 32 * counted * counted
}

fn variables(messages: &[Message], add_generation_prompt: bool) -> Map<String, Json> {
    let messages = messages.iter().map(|message| json!({"role": message.role, "content": message.content}));
    Map::from_iter([
        ("messages".to_owned(), messages.collect()),
        ("add_generation_prompt".to_owned(), add_generation_prompt.into()),
    ])
}

/// JSON as a template value, with each string and key passed through `text`.
fn convert(json: &Json, text: &impl Fn(&str) -> String) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number.as_i128().map_or_else(|| number.as_f64().into(), Value::from),
        Json::String(string) => text(string).into(),
        Json::Array(items) => items.iter().map(|item| convert(item, text)).collect(),
        Json::Object(map) => convert_map(map, text),
    }
}

fn convert_map(map: &Map<String, Json>, text: &impl Fn(&str) -> String) -> Value {
    Value::from_pairs(map.iter().map(|(key, value)| (text(key), convert(value, text))))
}

fn template_error(error: minijinja::Error) -> Error {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    match causes.find_map(|cause| cause.downcast_ref()) {
        Some(Rejection(reason)) => Error::Rejected(shield::unmark(reason).0),
        None if error.kind() == ErrorKind::OutOfFuel => {
            Error::Template("it takes more steps or memory than a template may; it may loop forever".into())
        }
        None => Error::Template(error.to_string()),
    }
}
