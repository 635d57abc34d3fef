//! What a template can take, found by trying it. Many drop what they do not know, without a word.

use serde_json::{Map, Value as Json, json};

use super::ChatTemplate;
use crate::reply::format::Format;

/// Text that no template writes by itself.
const PROBE: &str = "zqprobe";

#[derive(Clone, Copy, Debug)]
pub(super) struct Abilities {
    pub format: Format,
    pub takes_system: bool,
    pub takes_developer: bool,
    pub takes_two_systems: bool,
    /// One that rejects it has a reason to give, and is left to do so.
    pub drops_late_system: bool,
    pub tools: Option<ToolsPlace>,
    pub writes_calls: bool,
}

/// Where a template reads the tools from.
#[derive(Clone, Copy, Debug)]
pub(super) enum ToolsPlace {
    Variable(&'static str),
    /// Phi's are JSON text in the system message's `tools`.
    SystemMessage,
}

impl Abilities {
    pub fn of(template: &ChatTemplate, source: &str) -> Self {
        let turn = |role, content| json!({"role": role, "content": content});
        let (user, reply, system) = (turn("user", "a"), turn("assistant", "b"), turn("system", PROBE));
        let shows = |messages: Json, more: Option<(&str, &Json)>| {
            let mut variables = Map::from_iter(more.map(|(key, value)| (key.to_owned(), value.clone())));
            variables.insert("messages".to_owned(), messages);
            variables.insert("add_generation_prompt".to_owned(), true.into());
            template.render_variables(&variables).ok().map(|text| text.contains(PROBE))
        };
        let shows_plainly = |messages| shows(messages, None) == Some(true);

        let parameters =
            json!({"type": "object", "properties": {"x": {"type": "string", "description": "c"}}});
        let tools = |name| json!([{"type": "function", "function": {"name": name, "description": "d", "parameters": parameters}}]);
        let variable = ["tools", "xml_tools"]
            .into_iter()
            .find(|&key| shows(json!([user]), Some((key, &tools(PROBE)))) == Some(true));
        let in_system = || {
            let messages = json!([{"role": "system", "content": "e", "tools": PROBE}, user]);
            shows_plainly(messages).then_some(ToolsPlace::SystemMessage)
        };
        let call = json!({"id": "call00000", "type": "function", "function": {"name": "f", "arguments": {"x": PROBE}}});
        let called = json!([
            user,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "g", "name": "f", "tool_call_id": "call00000"},
        ]);
        Self {
            format: Format::of_template(source),
            takes_system: shows_plainly(json!([system, user])),
            // ChatML would print any role, though its models never saw this one.
            takes_developer: ["'developer'", "\"developer\""].iter().any(|role| source.contains(role))
                && shows_plainly(json!([turn("developer", PROBE), user])),
            takes_two_systems: shows_plainly(json!([turn("system", "h"), system, user])),
            drops_late_system: shows(json!([user, reply, system, user]), None) == Some(false),
            tools: variable.map(ToolsPlace::Variable).or_else(in_system),
            writes_calls: shows(called, Some(("tools", &tools("f")))) == Some(true),
        }
    }
}
