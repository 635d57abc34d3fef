//! A reply as a list of blocks, each of reasoning, of text or of one call.

use llamero_text::ReplyEvent;

use super::reply::{Call, Choice, Step};

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    Reasoning,
    Text,
    Call { id: String, name: String },
}

pub(super) struct Block {
    pub kind: Kind,
    /// For a call, its arguments.
    pub text: String,
}

pub(super) enum Change {
    Start,
    Text(String),
    End,
}

#[derive(Default)]
pub(super) struct Blocks(pub Vec<Block>);

impl Blocks {
    /// Of a choice that has ended.
    pub fn of(choice: &Choice) -> Self {
        let prose = [(Kind::Reasoning, &choice.reasoning), (Kind::Text, &choice.content)]
            .into_iter()
            .filter(|(_, text)| !text.is_empty());
        let calls = choice.calls.iter().map(|call| (kind_of(call), &call.arguments));
        Self(prose.chain(calls).map(|(kind, text)| Block { kind, text: text.clone() }).collect())
    }

    /// Returns what `step` does to which blocks.
    pub fn take_in(&mut self, choice: &Choice, step: &Step) -> Vec<(usize, Change)> {
        let (mut changes, mut calls) = (Vec::new(), choice.calls.iter().skip(step.calls_before));
        for event in &step.events {
            let (kind, text) = match event {
                ReplyEvent::Reasoning(text) => (Some(Kind::Reasoning), text.as_str()),
                ReplyEvent::Content(text) => (Some(Kind::Text), text.as_str()),
                ReplyEvent::CallStart { .. } => (calls.next().map(kind_of), ""),
                ReplyEvent::CallArguments(text) => (None, text.as_str()),
            };
            if let Some(kind) = kind.filter(|kind| self.0.last().is_none_or(|last| last.kind != *kind)) {
                changes.extend(self.end_of_last());
                changes.push((self.0.len(), Change::Start));
                self.0.push(Block { kind, text: String::new() });
            }
            if let Some((index, last)) =
                self.0.iter_mut().enumerate().next_back().filter(|_| !text.is_empty())
            {
                last.text += text;
                changes.push((index, Change::Text(text.to_owned())));
            }
        }
        changes.extend(self.end_of_last().filter(|_| choice.end.is_some()));
        changes
    }

    fn end_of_last(&self) -> Option<(usize, Change)> {
        Some((self.0.len().checked_sub(1)?, Change::End))
    }
}

fn kind_of(call: &Call) -> Kind {
    Kind::Call { id: call.id.clone(), name: call.name.clone() }
}
