//! A request for a reply, in the shapes of OpenAI's API.

use serde_json::{Map, Value as Json, json};

use crate::reply::Tool;
use crate::{Constraint, Error, Result};

/// Each is compiled by itself, so their number bounds the work.
const MOST_TOOLS: usize = 1024;

/// Everything that decides a prompt, and what its reply may hold.
#[derive(Clone, Debug)]
pub struct Conversation {
    /// Each has a `role` and a `content`: a string, null, or a list of text parts. An assistant's may have
    /// `reasoning_content` and `tool_calls`, and a tool's has `tool_call_id`.
    pub messages: Vec<Json>,
    /// Each is `{"type": "function", "function": {"name", "description", "parameters"}}`.
    pub tools: Vec<Json>,
    /// Whether the reply may or must call them.
    pub tool_choice: ToolChoice,
    /// Whether the reply may hold several calls. It may by default.
    pub parallel_tool_calls: bool,
    /// More variables for the template. Those that are not given keep the template's own defaults.
    pub kwargs: Map<String, Json>,
    /// What the answer must look like. Reasoning and calls are not bound by it.
    pub constraint: Option<Constraint>,
    /// Whether the reply continues the last message, if that is the assistant's.
    pub prefill: bool,
}

/// Whether a reply calls tools.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// The prompt lists the tools, but the reply calls none.
    None,
    /// The reply is one or more calls.
    Required,
    /// The reply is one call of this tool.
    Named(String),
}

impl Default for Conversation {
    fn default() -> Self {
        Self {
            messages: Vec::new(),
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: true,
            kwargs: Map::new(),
            constraint: None,
            prefill: false,
        }
    }
}

impl Conversation {
    /// The tools, with the fields that templates take for granted.
    pub(super) fn completed_tools(&self) -> Result<Vec<Json>> {
        if self.tools.len() > MOST_TOOLS {
            return Err(Error::Conversation(format!("there are more than {MOST_TOOLS} tools")));
        }
        let mut names = std::collections::HashSet::new();
        let complete = |(index, tool): (usize, &Json)| {
            let invalid = |reason| Error::Conversation(format!("tools[{index}] {reason}"));
            let mut function =
                tool["function"].as_object().ok_or_else(|| invalid("is not a function"))?.clone();
            let name = tool["function"]["name"].as_str().unwrap_or_default();
            if name.is_empty() || !name.chars().all(Tool::is_name_character) {
                return Err(invalid("needs a name without spaces, quotes, backslashes or brackets"));
            }
            if !names.insert(name.to_owned()) {
                return Err(invalid("has the name of an earlier tool"));
            }
            if !function.get("description").is_some_and(Json::is_string) {
                function.insert("description".to_owned(), "".into());
            }
            let parameters = function.entry("parameters").or_insert(Json::Null);
            if parameters.is_null() || *parameters == json!({}) {
                *parameters = json!({"type": "object", "properties": {}});
            } else if !parameters.is_object() {
                return Err(invalid("has parameters that are not an object"));
            }
            Ok(json!({"type": "function", "function": function}))
        };
        self.tools.iter().enumerate().map(complete).collect()
    }

    /// Those of the completed tools that the reply may call.
    pub(super) fn callable(&self, completed: &[Json]) -> Result<Vec<Tool>> {
        let all = completed.iter().map(|tool| Tool {
            name: tool["function"]["name"].as_str().unwrap_or_default().to_owned(),
            parameters: tool["function"]["parameters"].clone(),
        });
        let tools: Vec<Tool> = match &self.tool_choice {
            ToolChoice::None => Vec::new(),
            ToolChoice::Auto | ToolChoice::Required => all.collect(),
            ToolChoice::Named(name) => all.filter(|tool| tool.name == *name).collect(),
        };
        match &self.tool_choice {
            ToolChoice::Required if tools.is_empty() => {
                Err(Error::Conversation("a call is required, but there are no tools".into()))
            }
            ToolChoice::Named(name) if tools.is_empty() => {
                Err(Error::Conversation(format!("the chosen tool {name:?} is not among the tools")))
            }
            _ => Ok(tools),
        }
    }
}
