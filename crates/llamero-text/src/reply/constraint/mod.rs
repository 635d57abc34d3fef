//! The grammar of a whole reply: free reasoning, then calls or an answer.

mod arguments;
mod gemma;
mod members;
mod rules;
mod xml;

use serde_json::json;

use self::rules::{Rules, TEXT, choice, without};
use super::format::{Calls, HARMONY_END, HARMONY_FINAL, HARMONY_PREAMBLE, HARMONY_START};
use super::pattern::Part::{All, Space, Text};
use super::{Plan, Stage};
use crate::grammar::lark;
use crate::{Constraint, Error, Result, Tokenizer};

/// What the caller asks of a reply.
pub(crate) struct Demands<'a> {
    pub answer: Option<&'a Constraint>,
    /// Whether the prompt lists tools, even if none may be called.
    pub lists_tools: bool,
    pub must_call: bool,
    pub is_parallel: bool,
}

struct Writer<'a> {
    plan: &'a Plan,
    rules: Rules<'a>,
    is_parallel: bool,
    /// Each tool's name, and the rule for its arguments.
    tools: Vec<(&'a str, String)>,
}

impl Plan {
    /// The constraint on the reply, if any. Each tool whose schema is not enforced adds a warning.
    pub fn constraint(
        &self,
        tokenizer: &Tokenizer,
        demands: &Demands,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Constraint>> {
        let is_parallel = demands.is_parallel && self.calls().is_some_and(|calls| calls.is_parallel);
        let rules = Rules::new(&self.controls, "r".to_owned());
        let mut writer = Writer { plan: self, rules, is_parallel, tools: Vec::new() };
        let mut branches = Vec::new();
        // The answer comes first, so that its grammars are without the tools' rules.
        if let Some(answer) = demands.answer {
            let answer = lark::source(tokenizer, answer)?;
            lark::check(answer.clone())?;
            if !demands.must_call {
                branches.extend(writer.constrained_answer(&answer));
            }
        }
        writer.add_tools(demands.must_call, warnings)?;
        let body = match self.calls() {
            Some(calls) if demands.must_call || demands.answer.is_some() => Some(writer.only_calls(calls)),
            Some(calls) => Some(writer.text_or_calls(calls)),
            None if demands.lists_tools && demands.answer.is_none() => Some(writer.only_text()),
            None => None,
        };
        if let Some(body) = body {
            let reasoning = writer.reasoning().unwrap_or_else(|| lark::literal(""));
            let optional = if self.stage == Stage::Start { "?" } else { "" };
            branches.push(Constraint::Lark(writer.rules.grammar(&format!("({reasoning}){optional} {body}"))));
        }
        Ok(if branches.len() > 1 { Some(Constraint::Either(branches)) } else { branches.pop() })
    }
}

impl Writer<'_> {
    fn add_tools(&mut self, must_call: bool, warnings: &mut Vec<String>) -> Result<()> {
        let plan = self.plan;
        let Some(calls) = plan.calls() else { return Ok(()) };
        for (index, tool) in plan.tools.iter().enumerate() {
            let write = |schema| {
                let mut rules = Rules::new(&plan.controls, format!("t{index}"));
                let start = arguments::rule(&mut rules, calls.arguments, schema)?;
                lark::check(rules.grammar(&start))?;
                Ok((rules, start))
            };
            let any_object = json!({"type": "object"});
            let (rules, start) = match write(&tool.parameters) {
                Err(Error::Constraint(reason)) if must_call => {
                    return Err(Error::Constraint(format!("the parameters of `{}`: {reason}", tool.name)));
                }
                Err(Error::Constraint(reason)) => {
                    warnings.push(format!("`{}` may be called with any arguments: {reason}", tool.name));
                    write(&any_object)?
                }
                written => written?,
            };
            self.rules.include(&rules);
            self.tools.push((&tool.name, start));
        }
        Ok(())
    }

    /// The reasoning that is left, through its end, if there can be any.
    fn reasoning(&mut self) -> Option<String> {
        let reasoning = self.plan.format.reasoning;
        let open = match self.plan.stage {
            Stage::Start if self.plan.may_reason => match self.rules.characters(reasoning.open, None) {
                Some(text) => self.rules.lazy(&text),
                None => self.rules.pattern(reasoning.open, None),
            },
            Stage::OpenReasoning | Stage::MidReasoning => String::new(),
            _ => return None,
        };
        let body = self.rules.until(TEXT, reasoning.close);
        let next = if self.plan.format.is_harmony { HARMONY_START } else { &[] };
        Some(format!("{open} {body} {}", self.rules.pattern(next, None)))
    }

    /// With and without reasoning are two grammars, or `<think>` would swallow an answer's `<title>`.
    fn constrained_answer(&mut self, source: &str) -> Vec<Constraint> {
        let answer = format!("{} %lark {{\n{source}\n}}", self.answer_header());
        let gap = if self.plan.format.is_harmony { "" } else { r"/\n{1,2}/?" };
        let reasoned = self.reasoning().map(|reasoning| format!("{reasoning} {gap} {answer}"));
        let direct = (reasoned.is_none() || self.plan.stage == Stage::Start).then_some(answer);
        reasoned.into_iter().chain(direct).map(|start| Constraint::Lark(self.rules.grammar(&start))).collect()
    }

    fn answer_header(&mut self) -> String {
        let has_header = self.plan.format.is_harmony && self.plan.stage != Stage::MidAnswer;
        self.rules.pattern(if has_header { HARMONY_FINAL } else { &[] }, None)
    }

    fn only_text(&mut self) -> String {
        let mut text = TEXT.to_owned();
        if let Some(calls) = self.plan.format.calls {
            if let Some(marker) = calls.marker {
                text = without(marker);
            }
            if calls.may_be_bare
                && let Some(head) = self.rules.characters(&[All(calls.open), All(calls.head)], None)
            {
                text += &format!(" & ~({head} {TEXT})");
            }
        }
        format!("{} {}", self.answer_header(), self.rules.terminal(&text))
    }

    fn only_calls(&mut self, calls: &Calls) -> String {
        let group = self.group(calls, false);
        let is_mid_answer = self.plan.stage == Stage::MidAnswer;
        let Some(marker) = calls.marker else {
            let lead = if is_mid_answer { &[Text(HARMONY_END), All(HARMONY_START)][..] } else { &[] };
            return format!("{} {group}", self.rules.pattern(lead, None));
        };
        let marker = self.rules.pattern(&[Space, Text(marker)], None);
        let optional = if calls.may_be_bare && !is_mid_answer { "?" } else { "" };
        let more = if self.is_parallel { format!("({marker} {group})*") } else { String::new() };
        format!("({marker}){optional} {group} {more} {}", self.rules.pattern(&[Space], None))
    }

    fn text_or_calls(&mut self, calls: &Calls) -> String {
        let group = self.group(calls, false);
        let is_mid_answer = self.plan.stage == Stage::MidAnswer;
        let Some(marker) = calls.marker else {
            let answer = self.answer_header();
            let [preamble, start] =
                [HARMONY_PREAMBLE, HARMONY_START].map(|parts| self.rules.pattern(parts, None));
            let to_next = format!("{} {start}", self.rules.until(TEXT, HARMONY_END));
            return if is_mid_answer {
                format!("({TEXT} | {to_next} {group})")
            } else {
                format!("({preamble} {to_next})? ({answer} {TEXT} | {group})")
            };
        };
        let free = self.rules.reserve();
        let after = if self.is_parallel { free.clone() } else { self.rules.pattern(&[Space], None) };
        let to_marker = self.rules.until(TEXT, marker);
        self.rules.define(&free, &format!("{TEXT} | {to_marker} {group} {after}"));
        if calls.may_be_bare && !is_mid_answer {
            return format!("({free} | {} {after})", self.group(calls, true));
        }
        free
    }

    /// The calls that follow one marker. Without a marker, a whole head is what tells a call from text.
    fn group(&mut self, calls: &Calls, is_among_text: bool) -> String {
        let [tail, close] = [calls.tail, calls.close].map(|parts| self.rules.pattern(parts, None));
        let mut one_of = |lead, is_lazy: bool| {
            let parts = [All(lead), All(calls.head)];
            let body = choice(self.tools.iter().map(|(name, arguments)| {
                let head = match self.rules.characters(&parts, Some(name)) {
                    Some(text) if is_lazy => self.rules.lazy(&text),
                    _ => self.rules.pattern(&parts, Some(name)),
                };
                format!("{head} {arguments}")
            }));
            self.rules.rule(&format!("{body} {tail}"))
        };
        let first = one_of(calls.open, is_among_text);
        let more = match calls.separator {
            Some(separator) if self.is_parallel => one_of(separator, false) + "*",
            _ => String::new(),
        };
        self.rules.rule(&format!("{first} {more} {close}"))
    }
}
