//! The request of `/v1/responses`, as a conversation.

use llamero_text::Conversation;
use serde_json::{Value as Json, json};

use super::{effort_variables, tool_choice};
use crate::api::content::{string, text_of};
use crate::error::{Error, Result};

pub(super) fn conversation(body: &Json) -> Result<Conversation> {
    if let Some(field) =
        ["previous_response_id", "conversation", "prompt"].iter().find(|field| !body[field].is_null())
    {
        return Err(Error::invalid(format_args!(
            "{field} is not supported: nothing is stored, so send the whole input"
        )));
    }
    if body["background"] == true {
        return Err(Error::unsupported("background"));
    }
    let mut messages = Vec::new();
    if !body["instructions"].is_null() {
        messages.push(json!({"role": "system", "content": text_of(&body["instructions"])?}));
    }
    match &body["input"] {
        Json::String(text) => messages.push(json!({"role": "user", "content": text})),
        Json::Array(items) => items.iter().try_for_each(|item| add_item(item, &mut messages))?,
        _ => return Err(Error::invalid("input is a string or a list of items")),
    }
    let tools = match &body["tools"] {
        Json::Null => Vec::new(),
        Json::Array(tools) => tools.iter().map(tool).collect::<Result<_>>()?,
        _ => return Err(Error::invalid("tools is a list")),
    };
    Ok(Conversation {
        messages,
        tools,
        tool_choice: tool_choice(&body["tool_choice"])?,
        parallel_tool_calls: body["parallel_tool_calls"] != false,
        kwargs: effort_variables(body["reasoning"]["effort"].as_str()),
        prefill: true,
        constraint: None,
    })
}

fn tool(tool: &Json) -> Result<Json> {
    match string(tool, "type")? {
        "function" => Ok(json!({"type": "function", "function": {
            "name": tool["name"], "description": tool["description"], "parameters": tool["parameters"],
        }})),
        other => Err(Error::unsupported(format_args!("a tool of type '{other:.40}'"))),
    }
}

fn add_item(item: &Json, messages: &mut Vec<Json>) -> Result<()> {
    match item["type"].as_str().unwrap_or("message") {
        "message" if item["role"] == "assistant" => {
            let text = text_of(&item["content"])?;
            extend_turn(messages, &["content", "tool_calls"], |turn| turn["content"] = text.into());
        }
        "message" => messages.push(json!({"role": string(item, "role")?, "content": text_of(&item["content"])?})),
        "reasoning" => {
            let given = [&item["content"], &item["summary"]].map(text_of);
            let text = given.into_iter().collect::<Result<Vec<_>>>()?.into_iter().find(|text| !text.is_empty());
            extend_turn(messages, &["reasoning_content", "content", "tool_calls"], |turn| turn["reasoning_content"] = text.into());
        }
        "function_call" => {
            let function = json!({"name": string(item, "name")?, "arguments": string(item, "arguments")?});
            let call = json!({"id": string(item, "call_id")?, "type": "function", "function": function});
            extend_turn(messages, &[], |turn| match &mut turn["tool_calls"] {
                Json::Array(calls) => calls.push(call),
                calls => *calls = json!([call]),
            });
        }
        "function_call_output" => {
            messages.push(json!({"role": "tool", "tool_call_id": string(item, "call_id")?, "content": text_of(&item["output"])?}))
        }
        other => return Err(Error::unsupported(format_args!("an item of type '{other:.40}'"))),
    }
    Ok(())
}

/// Reasoning, text and calls are separate items of one turn. A new turn starts if the last has any of `later`.
fn extend_turn(messages: &mut Vec<Json>, later: &[&str], extend: impl FnOnce(&mut Json)) {
    let is_open =
        |turn: &mut Json| turn["role"] == "assistant" && later.iter().all(|field| turn.get(field).is_none());
    let mut turn = messages.pop_if(is_open).unwrap_or_else(|| json!({"role": "assistant"}));
    extend(&mut turn);
    messages.push(turn);
}
