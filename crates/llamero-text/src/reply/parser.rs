//! Parting a reply into reasoning, answer and calls while it is being generated.

use std::mem::take;
use std::sync::Arc;

use super::cursor::{Cursor, Match, Miss, Symbol, is_blank};
use super::events::{ReplyEvent, append};
use super::format::{Calls, HARMONY_END, HARMONY_FINAL, HARMONY_PREAMBLE, HARMONY_START, Syntax};
use super::pattern::Part::{self, All, Either, Optional, Space, Text};
use super::values::Values;
use super::xml::Xml;
use super::{Plan, Stage};
use crate::{StreamDecoder, Tokenizer};

/// Turns a reply's tokens into events, which do not depend on how its text is cut into tokens.
///
/// White space around reasoning and around calls belongs to their markers. All other text is reported.
#[derive(Clone, Debug)]
pub struct ReplyParser {
    /// Without one, all text is content.
    plan: Option<Arc<Plan>>,
    decoder: StreamDecoder,
    /// What may still become a marker.
    held: Vec<Symbol>,
    /// White space that a marker may still follow.
    blanks: String,
    state: State,
    events: Vec<ReplyEvent>,
}

#[derive(Clone, Debug)]
enum State {
    /// Before the answer, or between two messages of Harmony.
    Start {
        may_reason: bool,
    },
    Reasoning {
        has_text: bool,
    },
    /// The line ends after reasoning.
    Gap,
    Content {
        follows_call: bool,
    },
    Values(Values),
    Xml(Box<Xml>),
    Tail,
    AfterCall,
}

impl ReplyParser {
    /// A parser that reports all text as content.
    pub fn plain() -> Self {
        Self {
            plan: None,
            decoder: StreamDecoder::new(),
            held: Vec::new(),
            blanks: String::new(),
            state: State::Content { follows_call: false },
            events: Vec::new(),
        }
    }

    pub(crate) fn new(plan: Plan) -> Self {
        let state = match plan.stage {
            Stage::Start => State::Start { may_reason: plan.may_reason },
            Stage::OpenReasoning => State::Reasoning { has_text: false },
            Stage::MidReasoning => State::Reasoning { has_text: true },
            Stage::AfterReasoning => State::Start { may_reason: false },
            Stage::MidAnswer => State::Content { follows_call: false },
        };
        Self { plan: Some(Arc::new(plan)), state, ..Self::plain() }
    }

    /// Takes the next token, and returns what is now certain.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> Vec<ReplyEvent> {
        let Some(spelling) = self.plan.as_ref().and_then(|plan| plan.controls.spelling(id)) else {
            return self.push_bytes(tokenizer.visible_piece(id));
        };
        self.held.extend(self.decoder.flush().chars().map(Symbol::Character));
        self.held.push(Symbol::Control(spelling));
        self.read("", false)
    }

    /// Like [`Self::push`], for ordinary text.
    pub fn push_bytes(&mut self, bytes: &[u8]) -> Vec<ReplyEvent> {
        let text = self.decoder.push_bytes(bytes);
        self.read(&text, false)
    }

    /// Ends the reply, and returns what was held back.
    pub fn finish(&mut self) -> Vec<ReplyEvent> {
        let text = self.decoder.flush();
        self.events = self.read(&text, true);
        self.cut_call_short();
        if matches!(self.state, State::Content { follows_call: false }) {
            append(&mut self.events, ReplyEvent::Content(take(&mut self.blanks)));
        }
        take(&mut self.events)
    }

    /// Whether the next token would be part of the reasoning.
    pub fn is_reasoning(&self) -> bool {
        matches!(self.state, State::Reasoning { .. })
    }

    /// The tokens that end the reasoning here, which the reply's constraint accepts. There are none
    /// outside reasoning, or in the middle of a character.
    pub fn closing_tokens(&self) -> Option<&[u32]> {
        let plan = self.plan.as_ref().filter(|_| self.is_reasoning() && !self.decoder.is_mid_character())?;
        Some(&plan.closing_tokens)
    }

    fn read(&mut self, text: &str, is_final: bool) -> Vec<ReplyEvent> {
        let Some(plan) = self.plan.clone() else {
            append(&mut self.events, ReplyEvent::Content(text.to_owned()));
            return take(&mut self.events);
        };
        let mut symbols = take(&mut self.held);
        symbols.extend(text.chars().map(Symbol::Character));
        let mut cursor = Cursor::new(&symbols, &plan, is_final);
        while !cursor.rest.is_empty() && cursor.attempt(|ahead| self.step(&plan, ahead)) == Ok(Some(())) {}
        self.held = cursor.rest.to_vec();
        take(&mut self.events)
    }

    /// Takes some symbols or changes the state. If it is too early to, it changes nothing.
    fn step(&mut self, plan: &Plan, cursor: &mut Cursor) -> Match {
        let (json, is_complete) = match &mut self.state {
            &mut State::Start { may_reason } => return self.start(plan, cursor, may_reason),
            &mut State::Reasoning { has_text } => return self.reasoning(plan, cursor, has_text),
            &mut State::Content { follows_call } => return self.content(plan, cursor, follows_call),
            State::Gap => {
                cursor.take_while(2, |character| character == '\n')?;
                return self.enter(State::Start { may_reason: false });
            }
            State::Tail => {
                cursor.eat(plan.calls().map_or(&[], |calls| calls.tail))?;
                return self.enter(State::AfterCall);
            }
            State::AfterCall => return self.after_call(plan.calls().ok_or(Miss::Mismatch)?, cursor),
            State::Values(values) => (cursor.attempt(|ahead| values.step(ahead))?, values.is_complete()),
            State::Xml(xml) => (cursor.attempt(|ahead| xml.step(ahead))?, xml.is_complete()),
        };
        match json {
            Some(json) => append(&mut self.events, ReplyEvent::CallArguments(json)),
            None => self.cut_call_short(),
        }
        if is_complete { self.enter(State::Tail) } else { Ok(()) }
    }

    fn start(&mut self, plan: &Plan, cursor: &mut Cursor, may_reason: bool) -> Match {
        if may_reason && cursor.eat(plan.format.reasoning.open)? {
            return self.enter(State::Reasoning { has_text: false });
        }
        if let Some(calls) = plan.calls() {
            if let Some(marker) = calls.marker
                && self.call(calls, cursor, &[Space, Text(marker), All(calls.open)])?
            {
                return Ok(());
            }
            if calls.may_be_bare && self.call(calls, cursor, calls.open)? {
                return Ok(());
            }
        }
        if plan.format.is_harmony {
            if cursor.eat(HARMONY_START)? {
                return Ok(());
            }
            cursor.expect(&[Optional(&[Either(&[HARMONY_FINAL, HARMONY_PREAMBLE])])])?;
        }
        self.enter(State::Content { follows_call: false })
    }

    fn reasoning(&mut self, plan: &Plan, cursor: &mut Cursor, has_text: bool) -> Match {
        if cursor.eat(&[Text(plan.format.reasoning.close)])? {
            return self.enter(if plan.format.is_harmony {
                State::Start { may_reason: true }
            } else {
                State::Gap
            });
        }
        match cursor.symbol()? {
            Symbol::Character(blank) if is_blank(blank) => self.blanks.extend(has_text.then_some(blank)),
            symbol => {
                self.report(symbol, ReplyEvent::Reasoning);
                self.state = State::Reasoning { has_text: true };
            }
        }
        Ok(())
    }

    fn content(&mut self, plan: &Plan, cursor: &mut Cursor, follows_call: bool) -> Match {
        if plan.format.is_harmony && cursor.eat(&[Text(HARMONY_END)])? {
            return self.enter(State::Start { may_reason: true });
        }
        let calls = plan.calls().filter(|_| follows_call || plan.may_call_mid_answer);
        let marked = calls.and_then(|calls| Some((calls, calls.marker?)));
        if let Some((calls, marker)) = marked
            && self.call(calls, cursor, &[Text(marker), All(calls.open)])?
        {
            return Ok(());
        }
        match cursor.symbol()? {
            Symbol::Character(blank) if is_blank(blank) && marked.is_some() => self.blanks.push(blank),
            symbol => {
                self.report(symbol, ReplyEvent::Content);
                self.state = State::Content { follows_call: false };
            }
        }
        Ok(())
    }

    fn after_call(&mut self, calls: &Calls, cursor: &mut Cursor) -> Match {
        if let Some(separator) = calls.separator
            && self.call(calls, cursor, separator)?
        {
            return Ok(());
        }
        cursor.eat(calls.close)?;
        self.enter(State::Content { follows_call: true })
    }

    /// Starts a call if `lead` is next, then a known tool's head, then the start of its arguments.
    fn call(&mut self, calls: &Calls, cursor: &mut Cursor, lead: &[Part]) -> Match<bool> {
        let brace: &[Part] = if calls.arguments == Syntax::Xml { &[] } else { &[Space, Text("{")] };
        let found = cursor.attempt(|ahead| {
            [lead, calls.head, brace].into_iter().try_for_each(|parts| ahead.expect(parts))?;
            ahead.tool.ok_or(Miss::Mismatch)
        })?;
        let Some(tool) = found else { return Ok(false) };
        append(&mut self.events, ReplyEvent::CallStart { name: tool.name.clone() });
        append(&mut self.events, ReplyEvent::CallArguments("{".to_owned()));
        self.enter(match calls.arguments {
            Syntax::Xml => State::Xml(Box::new(Xml::new(&tool.parameters))),
            syntax => State::Values(Values::new(syntax)),
        })?;
        Ok(true)
    }

    /// A call cannot be taken back once reported. Its JSON is closed, and what is left is content.
    fn cut_call_short(&mut self) {
        let closing = match &self.state {
            State::Values(values) => values.closing(),
            State::Xml(xml) => xml.closing(),
            _ => return,
        };
        append(&mut self.events, ReplyEvent::CallArguments(closing));
        self.state = State::Content { follows_call: true };
    }

    fn report(&mut self, symbol: Symbol, event: fn(String) -> ReplyEvent) {
        let mut text = take(&mut self.blanks);
        symbol.write_to(&mut text);
        append(&mut self.events, event(text));
    }

    fn enter(&mut self, state: State) -> Match {
        self.blanks.clear();
        self.state = state;
        Ok(())
    }
}
