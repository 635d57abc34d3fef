//! The request of `/v1/messages`, as a conversation.

use llamero_text::{Conversation, ToolChoice};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::api::content::{part_text, string, text_of};
use crate::error::{Error, Result};
use crate::http::parse;

/// A client sends this as a block of the system prompt. It changes with each request, so no prefix would be reused.
const BILLING_NOTE: &str = "x-anthropic-billing-header:";

#[derive(Deserialize)]
struct Prompt {
    messages: Vec<Json>,
    tools: Option<Vec<Json>>,
}

pub(super) fn conversation(body: &Json) -> Result<Conversation> {
    let (prompt, mut system, mut messages) = (parse::<Prompt>(body)?, body["system"].clone(), Vec::new());
    if let Some(blocks) = system.as_array_mut() {
        blocks.retain(|block| !block["text"].as_str().is_some_and(|text| text.starts_with(BILLING_NOTE)));
    }
    let system = text_of(&system)?;
    messages.extend((!system.is_empty()).then(|| json!({"role": "system", "content": system})));
    prompt.messages.iter().try_for_each(|message| add_message(message, &mut messages))?;

    let choice = &body["tool_choice"];
    let tool_choice = match choice["type"].as_str() {
        None if choice.is_null() => ToolChoice::Auto,
        Some("auto") => ToolChoice::Auto,
        Some("none") => ToolChoice::None,
        Some("any") => ToolChoice::Required,
        Some("tool") => ToolChoice::Named(string(choice, "name")?.to_owned()),
        _ => return Err(Error::invalid("the type of tool_choice is auto, any, tool or none")),
    };
    let thinking = body["thinking"]["type"]
        .as_str()
        .map(|kind| ("enable_thinking".to_owned(), json!(kind != "disabled")));
    Ok(Conversation {
        messages,
        tools: prompt.tools.iter().flatten().map(tool).collect::<Result<_>>()?,
        tool_choice,
        parallel_tool_calls: choice["disable_parallel_tool_use"] != true,
        kwargs: thinking.into_iter().collect(),
        prefill: true,
        constraint: None,
    })
}

fn tool(tool: &Json) -> Result<Json> {
    match tool["type"].as_str() {
        None | Some("custom") => Ok(json!({"type": "function", "function": {
            "name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"],
        }})),
        Some(other) => Err(Error::unsupported(format_args!("a tool of type '{other:.40}'"))),
    }
}

/// The results of calls are blocks of a user's message here, and messages of their own in templates.
fn add_message(message: &Json, messages: &mut Vec<Json>) -> Result<()> {
    let role = string(message, "role")?;
    let Some(blocks) = message["content"].as_array() else {
        messages.push(json!({"role": role, "content": text_of(&message["content"])?}));
        return Ok(());
    };
    let (mut texts, mut reasoning, mut calls, before) =
        (Vec::new(), String::new(), Vec::new(), messages.len());
    for block in blocks {
        match block["type"].as_str() {
            Some("thinking") => reasoning += string(block, "thinking")?,
            Some("redacted_thinking") => {}
            Some("tool_use") => {
                let function =
                    json!({"name": string(block, "name")?, "arguments": block["input"].to_string()});
                calls.push(json!({"id": string(block, "id")?, "type": "function", "function": function}));
            }
            Some("tool_result") => {
                let (id, content) = (string(block, "tool_use_id")?, text_of(&block["content"])?);
                messages.push(json!({"role": "tool", "tool_call_id": id, "content": content}));
            }
            _ => texts.push(part_text(block)?),
        }
    }
    if messages.len() == before || !texts.is_empty() {
        let (reasoning, calls) =
            (Some(reasoning).filter(|text| !text.is_empty()), Some(calls).filter(|calls| !calls.is_empty()));
        messages.push(json!({"role": role, "content": texts.join("\n"), "reasoning_content": reasoning, "tool_calls": calls}));
    }
    Ok(())
}
