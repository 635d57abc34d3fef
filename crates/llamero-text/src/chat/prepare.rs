//! From a conversation to a prompt, with the parser and the constraint for its reply.

use std::mem::take;

use serde_json::Value as Json;

use super::abilities::Abilities;
use super::turn::Turn;
use super::{ChatTemplate, Conversation, ToolChoice, adapt, encode_marked, shield};
use crate::reply::format::{Format, Reasoning};
use crate::reply::{Demands, Plan, Stage};
use crate::{Constraint, Error, ReplyParser, Result, Tokenizer};

/// Stands for prefilled content while the template runs, which would trim it and end its turn.
const PLACEHOLDER: &str = "\u{FDD1}prefill\u{FDD1}";

/// What is needed to generate one reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prepared {
    /// The prompt. All of its control tokens are the template's own.
    pub ids: Vec<u32>,
    /// The prompt for people to read.
    pub text: String,
    /// For the generated tokens. It does not repeat prefilled text.
    pub parser: ReplyParser,
    /// For the generated tokens, from the first.
    pub constraint: Option<Constraint>,
    /// A line for each tool whose schema is not enforced, with why.
    pub warnings: Vec<String>,
}

impl ChatTemplate {
    /// Renders `conversation`, adapted to what this template takes.
    pub fn prepare(&self, tokenizer: &Tokenizer, conversation: &Conversation) -> Result<Prepared> {
        let format = self.abilities().format;
        let tools = conversation.completed_tools()?;
        let callable = conversation.callable(&tools)?;
        let turns =
            conversation.messages.iter().enumerate().map(|(index, message)| Turn::read(index, message));
        let mut turns = turns.collect::<Result<Vec<_>>>()?;
        let prefill = turns.pop_if(|turn| conversation.prefill && turn.role == "assistant");
        let mut prefill = prefill.unwrap_or_default();
        let wanted = read_prefill(&mut prefill, format.reasoning)?;

        let written = take(&mut prefill.content);
        let render =
            |turns, ends_in_reply| self.marked_prompt(tokenizer, conversation, turns, &tools, ends_in_reply);
        let (marked, stage) = if written.is_empty() {
            with_reasoning(
                render(turns, false)?,
                &shield::mark(tokenizer, &prefill.reasoning),
                wanted,
                format,
            )?
        } else {
            turns.push(Turn { content: PLACEHOLDER.to_owned(), ..prefill });
            let prompt = render(turns, true)?;
            let (start, _) = prompt
                .rsplit_once(PLACEHOLDER)
                .ok_or_else(|| Error::Rejected("it does not write the message to continue".into()))?;
            (start.to_owned() + &shield::mark(tokenizer, &written), Stage::MidAnswer)
        };
        let (text, ids) = encode_marked(tokenizer, &marked);

        let is_named = matches!(conversation.tool_choice, ToolChoice::Named(_));
        let demands = Demands {
            answer: conversation.constraint.as_ref(),
            lists_tools: !tools.is_empty(),
            must_call: is_named || conversation.tool_choice == ToolChoice::Required,
            is_parallel: conversation.parallel_tool_calls && !is_named,
        };
        let plan = Plan::new(tokenizer, format, stage, callable, &demands);
        let mut warnings = Vec::new();
        let mut constraint = plan.constraint(tokenizer, &demands, &mut warnings)?;
        if demands.answer.is_some() && !demands.must_call && !written.is_empty() {
            constraint = constraint.map(|whole| Constraint::Rest { whole: Box::new(whole), written });
        }
        Ok(Prepared { ids, text, parser: ReplyParser::new(plan), constraint, warnings })
    }

    /// Whether [`Self::prepare`] takes tools.
    pub fn supports_tools(&self) -> bool {
        self.abilities().tools.is_some() && self.abilities().format.calls.is_some()
    }

    fn abilities(&self) -> &Abilities {
        self.abilities.get_or_init(|| Abilities::of(self, &self.source))
    }

    fn marked_prompt(
        &self,
        tokenizer: &Tokenizer,
        conversation: &Conversation,
        turns: Vec<Turn>,
        tools: &[Json],
        ends_in_reply: bool,
    ) -> Result<String> {
        if turns.is_empty() {
            return Err(Error::Conversation("there is no message to reply to".into()));
        }
        let mut variables = conversation.kwargs.clone();
        variables.extend(adapt::variables(turns, tools, self.abilities())?);
        let asks_for_reply = !ends_in_reply && variables.get("add_generation_prompt") != Some(&false.into());
        variables.insert("add_generation_prompt".to_owned(), asks_for_reply.into());
        self.run(&variables, &|text| shield::mark(tokenizer, text))
    }
}

/// Moves reasoning that the content spells out to its own field. Returns how far the reasoning has got.
fn read_prefill(turn: &mut Turn, format: &Reasoning) -> Result<Stage> {
    if !turn.calls.is_empty() {
        return Err(Error::Conversation("a message with tool calls cannot be continued".into()));
    }
    let Some(rest) = turn.content.trim_start().strip_prefix(format.opening.trim_end()) else {
        return Ok(if turn.reasoning.is_empty() { Stage::Start } else { Stage::MidReasoning });
    };
    let (reasoning, answer, stage) = match rest.trim_start().split_once(format.close) {
        Some((reasoning, answer)) => (reasoning.trim_end(), answer.trim_start(), Stage::AfterReasoning),
        None if rest.trim().is_empty() => ("", "", Stage::OpenReasoning),
        None => (rest.trim_start(), "", Stage::MidReasoning),
    };
    (turn.reasoning, turn.content) = (reasoning.to_owned(), answer.to_owned());
    Ok(stage)
}

/// Takes a prompt that asks for a reply as far as the `wanted` stage. Returns it with the stage it is at.
fn with_reasoning(mut prompt: String, text: &str, wanted: Stage, format: Format) -> Result<(String, Stage)> {
    let Reasoning { opening, close, closing, .. } = format.reasoning;
    let is_open = prompt.trim_end().ends_with(opening.trim_end());
    let is_closed = !format.is_harmony && prompt.trim_end().ends_with(close);
    let stage = match wanted {
        Stage::Start if is_open => Stage::OpenReasoning,
        Stage::Start | Stage::AfterReasoning if is_closed && text.is_empty() => Stage::AfterReasoning,
        Stage::Start => Stage::Start,
        _ if is_closed => {
            return Err(Error::Conversation("reasoning is prefilled, but the template has it off".into()));
        }
        _ => {
            prompt += if is_open { "" } else { opening };
            prompt += text;
            prompt += if wanted == Stage::AfterReasoning { closing } else { "" };
            wanted
        }
    };
    Ok((prompt, stage))
}
