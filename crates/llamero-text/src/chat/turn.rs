//! Reading a message in OpenAI's shape.

use serde_json::{Map, Value as Json, json};

use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub(super) struct Turn {
    pub role: String,
    pub content: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
    /// The id of the call that a tool's message answers.
    pub answers: Option<String>,
    /// The fields that only the template may know.
    pub more: Map<String, Json>,
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub id: String,
    pub name: String,
    pub arguments: Json,
}

const KNOWN: [&str; 6] = ["role", "content", "reasoning_content", "reasoning", "tool_calls", "tool_call_id"];

impl Turn {
    pub fn read(index: usize, message: &Json) -> Result<Self> {
        let invalid = |reason: &str| Error::Conversation(format!("messages[{index}] {reason}"));
        let text = |key| message[key].as_str().map(str::to_owned);
        let calls = match &message["tool_calls"] {
            Json::Null => &[][..],
            Json::Array(calls) => calls,
            _ => return Err(invalid("has `tool_calls` that are not a list")),
        };
        let more = message.as_object().into_iter().flatten();
        let more = more.filter(|(key, value)| !KNOWN.contains(&key.as_str()) && !value.is_null());
        Ok(Self {
            role: text("role").ok_or_else(|| invalid("has no role"))?,
            content: content(&message["content"]).ok_or_else(|| invalid("has content that is not text"))?,
            reasoning: text("reasoning_content").or_else(|| text("reasoning")).unwrap_or_default(),
            calls: calls.iter().map(|call| Call::read(call).map_err(invalid)).collect::<Result<_>>()?,
            answers: text("tool_call_id"),
            more: more.map(|(key, value)| (key.clone(), value.clone())).collect(),
        })
    }

    pub fn is_instruction(&self) -> bool {
        matches!(self.role.as_str(), "system" | "developer")
    }

    /// What is empty is left out, since templates test for the key.
    pub fn into_json(self, reasoning_key: &str) -> Json {
        let mut message = json!({"role": self.role, "content": self.content});
        for (key, value) in self.more {
            message[key] = value;
        }
        if !self.reasoning.is_empty() {
            message[reasoning_key] = self.reasoning.into();
        }
        if !self.calls.is_empty() {
            let call = |call: Call| json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}});
            message["tool_calls"] = self.calls.into_iter().map(call).collect();
        }
        if let Some(id) = self.answers {
            message["tool_call_id"] = id.into();
        }
        message
    }
}

impl Call {
    fn read(call: &Json) -> Result<Self, &'static str> {
        let function = &call["function"];
        let arguments = match &function["arguments"] {
            Json::Null => json!({}),
            Json::String(text) if text.trim().is_empty() => json!({}),
            Json::String(text) => serde_json::from_str(text).unwrap_or_default(),
            other => other.clone(),
        };
        if !arguments.is_object() {
            return Err("has a call whose arguments are not a JSON object");
        }
        Ok(Self {
            id: call["id"].as_str().unwrap_or_default().to_owned(),
            name: function["name"].as_str().ok_or("has a call without a name")?.to_owned(),
            arguments,
        })
    }
}

fn content(json: &Json) -> Option<String> {
    match json {
        Json::Null => Some(String::new()),
        Json::String(text) => Some(text.clone()),
        Json::Array(parts) => {
            Some(parts.iter().map(|part| part["text"].as_str()).collect::<Option<Vec<_>>>()?.join("\n"))
        }
        _ => None,
    }
}
