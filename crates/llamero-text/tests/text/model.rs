//! A vocabulary with every family's markers, and the means to feed it to parsers and matchers.

use llamero_text::{
    ChatTemplate, Constraint, Conversation, EncodeOptions, Grammars, Matcher, Prepared, ReplyEvent,
    ReplyParser, Result, Tokenizer,
};
use serde_json::{Value as Json, json};

use crate::fixtures::*;

const MARKERS: &str = r#"<think> </think> <tool_call> </tool_call> [THINK] [/THINK] [TOOL_CALLS] [ARGS] [CALL_ID]
    <|python_tag|> <|tool_call> <tool_call|> <|"|> <|channel> <channel|> <|tool_call|> <|/tool_call|>"#;
const ALWAYS_CONTROL: &str =
    "<|im_start|> <|im_end|> <|eot_id|> <turn|> <|tool_response> <|start|> <|end|> <|channel|>
    <|message|> <|constrain|> <|call|> <|return|>";
/// The logits beyond the vocabulary.
pub const PADDING: usize = 70;

/// How a vocabulary holds the markers. Files of one model differ in this.
#[derive(Clone, Copy, Debug)]
pub enum Markers {
    Control = 3,
    UserDefined = 4,
    Absent = 5,
}

pub struct Model {
    pub tokenizer: Tokenizer,
    pub grammars: Grammars,
}

impl Model {
    pub fn all() -> [Self; 3] {
        [Markers::Control, Markers::UserDefined, Markers::Absent].map(Self::new)
    }

    pub fn new(markers: Markers) -> Self {
        let mut tokens = strings(&VOCABULARIES["byte_level"]["tokens"]);
        let mut kinds = list(&VOCABULARIES["byte_level"]["token_type"]).to_vec();
        for (spellings, kind) in [(MARKERS, markers), (ALWAYS_CONTROL, Markers::Control)] {
            for spelling in spellings.split_whitespace() {
                let id = tokens.iter().position(|&token| token == spelling).unwrap_or_else(|| {
                    tokens.push(spelling);
                    kinds.push(Json::Null);
                    tokens.len() - 1
                });
                kinds[id] = (kind as i32).into();
            }
        }
        let tokenizer =
            tokenizer("byte_level", &json!({"pre": "qwen2", "tokens": tokens, "token_type": kinds}));
        let grammars = Grammars::new(&tokenizer, tokenizer.len() + PADDING).unwrap();
        Self { tokenizer, grammars }
    }

    pub fn encode(&self, text: &str) -> Vec<u32> {
        self.tokenizer.encode(text, EncodeOptions { add_special: false, parse_special: true })
    }

    pub fn compile(&self, constraint: &Constraint) -> Result<Matcher> {
        self.grammars.compile(&self.tokenizer, constraint)
    }

    /// With the small template of this name.
    pub fn prepare(&self, name: &str, conversation: &Conversation) -> Result<Prepared> {
        ChatTemplate::new(&template(name), &self.tokenizer)?.prepare(&self.tokenizer, conversation)
    }

    /// Whether `text` can be generated and then ended. The three ways to ask about a token must agree.
    pub fn accepts(&self, matcher: &Matcher, text: &str) -> bool {
        let mut matcher = matcher.clone();
        self.encode(text).into_iter().chain(self.tokenizer.eos()).all(|id| {
            let is_allowed = matcher.allows(id).unwrap();
            assert_eq!(allowed(&mut matcher).contains(&id), is_allowed, "{id} in {text:?}");
            assert_eq!(matcher.accept(id).is_ok(), is_allowed, "{id} in {text:?}");
            is_allowed
        })
    }

    pub fn reply_matcher(&self, prepared: &Prepared) -> Matcher {
        self.compile(prepared.constraint.as_ref().unwrap()).unwrap()
    }

    /// Parses `text` by token, by byte and whole, which must all give the same.
    pub fn parse(&self, parser: &ReplyParser, text: &str) -> Reply {
        let ids = self.encode(text);
        let by_token = self.parse_ids(parser, &ids);
        for size in [1, usize::MAX] {
            let (mut parser, mut events) = (parser.clone(), Vec::new());
            for run in ids.chunk_by(|&a, &b| !self.tokenizer.is_control(a) && !self.tokenizer.is_control(b)) {
                if self.tokenizer.is_control(run[0]) {
                    events.extend(parser.push(&self.tokenizer, run[0]));
                } else {
                    let bytes: Vec<u8> =
                        run.iter().flat_map(|&id| self.tokenizer.piece(id)).copied().collect();
                    events.extend(bytes.chunks(size).flat_map(|piece| parser.push_bytes(piece)));
                }
            }
            events.extend(parser.finish());
            assert_eq!(Reply::of(events), by_token, "{text:?}");
        }
        by_token
    }

    pub fn parse_ids(&self, parser: &ReplyParser, ids: &[u32]) -> Reply {
        let mut parser = parser.clone();
        let mut events: Vec<_> = ids.iter().flat_map(|&id| parser.push(&self.tokenizer, id)).collect();
        events.extend(parser.finish());
        Reply::of(events)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub reasoning: String,
    pub content: String,
    pub calls: Vec<(String, Json)>,
}

impl Reply {
    pub fn new(reasoning: &str, content: &str, calls: &[(&str, Json)]) -> Self {
        let calls = calls.iter().map(|(name, arguments)| (name.to_string(), arguments.clone())).collect();
        Self { reasoning: reasoning.into(), content: content.into(), calls }
    }

    /// Fails unless all arguments are JSON.
    fn of(events: Vec<ReplyEvent>) -> Self {
        let (mut reply, mut calls) = (Self::default(), Vec::<(String, String)>::new());
        for event in events {
            match event {
                ReplyEvent::Reasoning(text) => reply.reasoning += &text,
                ReplyEvent::Content(text) => reply.content += &text,
                ReplyEvent::CallStart { name } => calls.push((name, String::new())),
                ReplyEvent::CallArguments(text) => calls.last_mut().unwrap().1 += &text,
            }
        }
        let parse = |(name, text): (String, String)| (name, serde_json::from_str(&text).expect(&text));
        Self { calls: calls.into_iter().map(parse).collect(), ..reply }
    }
}

pub const TEMPLATES: [&str; 8] =
    ["hermes", "xml", "llama", "mistral_array", "mistral_named", "gemma", "harmony", "phi"];

pub fn template(name: &str) -> String {
    std::fs::read_to_string(path(&format!("templates/{name}.jinja"))).unwrap()
}

pub fn allowed(matcher: &mut Matcher) -> Vec<u32> {
    let mask = matcher.mask().unwrap();
    (0..mask.len() as u32 * 32).filter(|id| mask[*id as usize / 32] >> (id % 32) & 1 == 1).collect()
}

pub fn turn(role: &str, content: &str) -> Json {
    json!({"role": role, "content": content})
}

pub fn tool(name: &str, parameters: Json) -> Json {
    json!({"type": "function", "function": {"name": name, "description": "Does it", "parameters": parameters}})
}

/// A question, and tools of which one's name starts with the other's.
pub fn with_tools() -> Conversation {
    let parameters =
        json!({"type": "object", "properties": {"x": {"type": "integer"}, "s": {"type": "string"}}});
    let tools = vec![tool("f", parameters), json!({"type": "function", "function": {"name": "fn"}})];
    Conversation { messages: vec![turn("user", "Q")], tools, ..Conversation::default() }
}
