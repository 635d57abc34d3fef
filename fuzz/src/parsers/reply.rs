//! Replies, with their reasoning and calls. An input is the number of a format and a vocabulary, and a text.

use std::sync::LazyLock;

use llamero_text::{ChatTemplate, Conversation, EncodeOptions, ReplyEvent, ReplyParser, Tokenizer};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::Verdict;
use crate::fixtures::{TOKENIZERS, list, template, tools};

const FORMATS: [(&str, &str); 8] = [
    (
        "hermes",
        r#"<think>a</think> é <tool_call>{"name":"f","arguments":{"s":"\ud83e\udd99\t"}}</tool_call> b"#,
    ),
    (
        "xml",
        "a</think>\n\n<tool_call>\n<function=f>\n<parameter=x>\n1\n</parameter>\n<parameter=s>\né\n</parameter>\n\
         <parameter=l>\n[{\"x\": 2}]\n</parameter>\n</function>\n</tool_call>",
    ),
    (
        "llama",
        r#"<|python_tag|>{"type": "function", "name": "f", "parameters": {"x": -1.5e3, "l": [{}, True]}}"#,
    ),
    (
        "mistral_array",
        r#"[TOOL_CALLS][{"name": "f", "arguments": {}, "id": "a1"}, {"name": "fn", "arguments": {}}]"#,
    ),
    ("mistral_named", r#"[THINK]a[/THINK][TOOL_CALLS]f[CALL_ID]abc123XYZ[ARGS]{"x": 1, "l": null}"#),
    (
        "gemma",
        "<|channel>thought\na<channel|><|tool_call>call:f{x:1,s:<|\"|>a\"<|\"|>,l:[{x:2}]}<tool_call|>",
    ),
    (
        "harmony",
        "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b<|end|>\
         <|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{\"x\":1}",
    ),
    ("phi", r#"<|tool_call|>functools[{"name": "f", "arguments": {"x": 1}}]<|/tool_call|>"#),
];

static PARSERS: LazyLock<Vec<(&Tokenizer, ReplyParser)>> = LazyLock::new(|| {
    let messages = vec![json!({"role": "user", "content": "a"})];
    let conversation = Conversation { messages, tools: list(&tools()).to_vec(), ..Conversation::default() };
    let parser = |format, tokenizer| {
        ChatTemplate::new(&template(format), tokenizer)
            .unwrap()
            .prepare(tokenizer, &conversation)
            .unwrap()
            .parser
    };
    let cases = TOKENIZERS.iter().flat_map(|tokenizer| FORMATS.map(|(format, _)| (format, &**tokenizer)));
    cases.map(|(format, tokenizer)| (tokenizer, parser(format, tokenizer))).collect()
});

/// The reply must not depend on how its text is cut, and each call's arguments must be JSON. One without a call is
/// refused.
pub fn check(input: &[u8]) -> Verdict {
    let (&number, text) = input.split_first().ok_or("no input")?;
    let (tokenizer, parser) = &PARSERS[usize::from(number) % PARSERS.len()];
    let [by_byte, whole] = [1, usize::MAX].map(|size| parse(tokenizer, parser.clone(), text, size));
    assert_eq!(by_byte, whole);
    let mut has_call = false;
    for event in &whole {
        if let ReplyEvent::CallArguments(arguments) = event {
            assert!(serde_json::from_str::<IgnoredAny>(arguments).is_ok(), "{arguments}");
            has_call = true;
        }
    }
    if has_call { Ok(()) } else { Err("no call".into()) }
}

/// Gives `parser` the control tokens of `text` as such, and the rest in pieces of `size` bytes. Events of one kind
/// that follow each other are joined.
fn parse(tokenizer: &Tokenizer, mut parser: ReplyParser, text: &[u8], size: usize) -> Vec<ReplyEvent> {
    use ReplyEvent::{CallArguments, Content, Reasoning};
    let mut events = Vec::new();
    for chunk in text.utf8_chunks() {
        let ids = tokenizer.encode(chunk.valid(), EncodeOptions { add_special: false, parse_special: true });
        for run in ids.chunk_by(|&a, &b| !tokenizer.is_control(a) && !tokenizer.is_control(b)) {
            if tokenizer.is_control(run[0]) {
                events.extend(parser.push(tokenizer, run[0]));
            } else {
                let bytes = Vec::from_iter(run.iter().flat_map(|&id| tokenizer.piece(id)).copied());
                events.extend(bytes.chunks(size).flat_map(|piece| parser.push_bytes(piece)));
            }
        }
        events.extend(parser.push_bytes(chunk.invalid()));
    }
    events.extend(parser.finish());
    events.dedup_by(|next, last| match (last, next) {
        (Reasoning(last), Reasoning(next))
        | (Content(last), Content(next))
        | (CallArguments(last), CallArguments(next)) => {
            last.push_str(next);
            true
        }
        _ => false,
    });
    events
}

/// A reply in each format, for each vocabulary.
pub fn seeds() -> Vec<Vec<u8>> {
    let replies = FORMATS.repeat(TOKENIZERS.len()).into_iter().zip(0..);
    replies.map(|((_, text), number)| [&[number], text.as_bytes()].concat()).collect()
}
