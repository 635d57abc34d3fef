//! Reshaping a conversation into what one template takes.

use std::collections::HashMap;
use std::mem::take;

use serde_json::{Map, Value as Json};

use super::abilities::{Abilities, ToolsPlace};
use super::turn::{Call, Turn};
use crate::{Error, Result};

/// The template's `messages` and tools.
pub(super) fn variables(mut turns: Vec<Turn>, tools: &[Json], can: &Abilities) -> Result<Map<String, Json>> {
    adapt_instructions(&mut turns, can);
    name_results(&mut turns);
    let calls = can.format.calls;
    if calls.is_some_and(|calls| calls.has_short_ids) {
        shorten_ids(&mut turns);
    }
    if calls.is_some_and(|calls| !calls.is_parallel) {
        turns = one_call_each(turns);
    }
    for turn in turns.iter_mut().filter(|turn| !turn.calls.is_empty()) {
        if !can.writes_calls {
            spell_calls(turn, calls.and_then(|calls| calls.in_history).ok_or(Error::NoTools)?);
        } else if can.format.is_harmony {
            // Its template writes both as analysis, and refuses to be given the two.
            turn.reasoning = join(&turn.reasoning, &take(&mut turn.content), "\n\n");
        }
    }

    let mut variables = Map::new();
    if !tools.is_empty() {
        let place = can.tools.ok_or(Error::NoTools)?;
        calls.ok_or(Error::UnknownToolFormat)?;
        match place {
            ToolsPlace::Variable(key) => variables.extend([(key.to_owned(), tools.into())]),
            ToolsPlace::SystemMessage => list_in_system_message(&mut turns, tools),
        }
    }
    let reasoning_key = if can.format.is_harmony { "thinking" } else { "reasoning_content" };
    variables
        .insert("messages".to_owned(), turns.into_iter().map(|turn| turn.into_json(reasoning_key)).collect());
    Ok(variables)
}

fn adapt_instructions(turns: &mut Vec<Turn>, can: &Abilities) {
    let leading = turns.iter().take_while(|turn| turn.is_instruction()).count();
    for (index, turn) in turns.iter_mut().enumerate().filter(|(_, turn)| turn.is_instruction()) {
        if index >= leading && can.drops_late_system {
            turn.role = "user".to_owned();
        } else if index > 0 || !can.takes_developer {
            // Templates that know the role look for it in the first message.
            turn.role = "system".to_owned();
        }
    }
    if leading > 1 && !(can.takes_system && can.takes_two_systems) {
        let rest: Vec<String> = turns.drain(1..leading).map(|turn| turn.content).collect();
        turns[0].content = join(&turns[0].content, &rest.join("\n\n"), "\n\n");
    }
    if leading > 0 && !can.takes_system && turns[0].role == "system" {
        turns[0].role = "user".to_owned();
        if turns.get(1).is_some_and(|turn| turn.role == "user") {
            let instructions = turns.remove(0).content;
            turns[0].content = join(&instructions, &turns[0].content, "\n\n");
        }
    }
}

/// Some templates print the tool's name with its result.
fn name_results(turns: &mut [Turn]) {
    let mut names = HashMap::new();
    for turn in turns {
        names.extend(turn.calls.iter().map(|call| (call.id.clone(), call.name.clone())));
        if let Some(name) = turn.answers.as_ref().and_then(|id| names.get(id)) {
            turn.more.entry("name").or_insert(name.as_str().into());
        }
    }
}

/// Ids are numbered in order, so that a longer conversation keeps the prompt's start.
fn shorten_ids(turns: &mut [Turn]) {
    let mut numbers = HashMap::new();
    for turn in turns {
        for id in turn.calls.iter_mut().map(|call| &mut call.id).chain(&mut turn.answers) {
            if id.len() != 9 || !id.chars().all(|c| c.is_ascii_alphanumeric()) {
                let next = numbers.len();
                *id = format!("c{:08}", numbers.entry(take(id)).or_insert(next));
            }
        }
    }
}

/// Gives each call a turn of its own, followed by its result.
fn one_call_each(turns: Vec<Turn>) -> Vec<Turn> {
    let (mut adapted, mut turns) = (Vec::new(), turns.into_iter().peekable());
    while let Some(mut turn) = turns.next() {
        if turn.calls.len() < 2 {
            adapted.push(turn);
            continue;
        }
        let mut results: Vec<Turn> =
            std::iter::from_fn(|| turns.next_if(|next| next.role == "tool")).collect();
        let role = turn.role.clone();
        for call in take(&mut turn.calls) {
            let result =
                results.iter().position(|result| result.answers.as_ref().is_none_or(|id| *id == call.id));
            adapted.push(Turn { role: role.clone(), calls: vec![call], ..take(&mut turn) });
            adapted.extend(result.map(|index| results.remove(index)));
        }
        adapted.append(&mut results);
    }
    adapted
}

fn spell_calls(turn: &mut Turn, [before, between, after]: [&str; 3]) {
    let spell =
        |call: Call| format!(r#"{{"name": {}, "arguments": {}}}"#, Json::from(call.name), call.arguments);
    let calls: Vec<String> = take(&mut turn.calls).into_iter().map(spell).collect();
    turn.content = join(&turn.content, &format!("{before}{}{after}", calls.join(between)), "\n");
}

fn list_in_system_message(turns: &mut Vec<Turn>, tools: &[Json]) {
    if turns.first().is_none_or(|turn| turn.role != "system") {
        turns.insert(0, Turn { role: "system".to_owned(), ..Turn::default() });
    }
    let functions: Json = tools.iter().map(|tool| tool["function"].clone()).collect();
    turns[0].more.insert("tools".to_owned(), functions.to_string().into());
}

fn join(first: &str, second: &str, gap: &str) -> String {
    [first, if first.is_empty() || second.is_empty() { "" } else { gap }, second].concat()
}
