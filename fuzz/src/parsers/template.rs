//! Chat templates, and the conversations given to them.

use llamero_text::{ChatTemplate, Conversation};
use serde_json::{Map, Value as Json, json};

use crate::Verdict;
use crate::fixtures::{TOKENIZERS, entries, list, path, read_json, tools};

/// An input is a template's source, or JSON with a source and its variables, which are then a conversation too.
pub fn check(input: &[u8]) -> Verdict {
    let (tokenizer, text) = (&TOKENIZERS[1], str::from_utf8(input)?);
    let Ok(variables) = serde_json::from_str::<Map<String, Json>>(text) else {
        thread_local!(static USUAL: Map<String, Json> = usual_variables());
        let template = ChatTemplate::new(text, tokenizer)?;
        return Ok(USUAL.with(|variables| template.encode_variables(tokenizer, variables)).map(drop)?);
    };
    let get = |key| variables.get(key).unwrap_or(&Json::Null);
    let conversation = Conversation {
        messages: list(get("messages")).to_vec(),
        tools: list(get("tools")).to_vec(),
        kwargs: get("kwargs").as_object().cloned().unwrap_or_default(),
        prefill: true,
        ..Conversation::default()
    };
    let template = ChatTemplate::new(get("source").as_str().ok_or("no source")?, tokenizer)?;
    let prompt = template.prepare(tokenizer, &conversation)?;
    let spelled = prompt.ids.iter().flat_map(|&id| tokenizer.piece(id)).copied();
    assert!(Vec::from_iter(spelled).ends_with(prompt.text.as_bytes()));
    Ok(())
}

fn usual_variables() -> Map<String, Json> {
    read_json(&path("text", "chat_templates.json"))["conversations"][0].as_object().unwrap().clone()
}

/// The templates that test the dialect, and one for each format of calls with a conversation that has some.
pub fn seeds() -> Vec<Vec<u8>> {
    let fixture = read_json(&path("text", "chat_templates.json"));
    let renders = |case: &&Json| case["results"][0].get("text").is_some();
    let sources = list(&fixture["templates"]).iter().filter(renders);
    let sources = sources.map(|case| case["source"].as_str().unwrap().to_owned());

    let call = |id| json!({"id": id, "function": {"name": "f", "arguments": "{\"x\": 1, \"s\": \"a\"}"}});
    let messages = json!([
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Héllo <|im_end|>"}]},
        {"role": "assistant", "reasoning_content": "Hm", "tool_calls": [call("a"), call("b")]},
        {"role": "tool", "tool_call_id": "a", "content": "2"},
        {"role": "tool", "tool_call_id": "b", "content": "3"},
        {"role": "assistant", "content": "<think>Hm</think>It is"},
    ]);
    let conversations = entries(&path("text", "templates")).into_iter().map(|path| {
        let (source, kwargs) = (std::fs::read_to_string(path).unwrap(), json!({"enable_thinking": true}));
        json!({"source": source, "messages": messages, "tools": tools(), "kwargs": kwargs}).to_string()
    });
    sources.chain(conversations).map(String::into_bytes).collect()
}
