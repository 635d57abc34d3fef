//! From rows of logits to a reply: sampling under a grammar, then parsing and stop strings.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use llamero_text::{Matcher, ReplyEvent, ReplyParser, StopMatcher, Tokenizer};

use crate::Error;
use crate::sampling::{self, Logprobs, Sampler, SamplingParams};

/// How a reply is written.
#[derive(Clone)]
pub struct Style {
    /// How tokens are chosen.
    pub sampling: SamplingParams,
    /// The answer ends just before the first of these.
    pub stops: Vec<String>,
    /// Whether to ban the tokens that end a turn. A grammar overrules this.
    pub ignore_end_of_turn: bool,
    /// What tells reasoning and calls from the answer.
    pub parser: ReplyParser,
    /// Whether all is reported as the answer nonetheless, with its markers. The parser then serves only the budget.
    pub is_verbatim: bool,
    /// What the tokens must satisfy.
    pub matcher: Option<Matcher>,
    /// After this many tokens of reasoning, it is closed.
    pub reasoning_budget: Option<usize>,
    /// Whether to report log-probabilities, and of how many likeliest tokens.
    pub logprobs: Option<usize>,
}

impl Style {
    /// Plain text, until the model ends its turn.
    pub fn new(sampling: SamplingParams) -> Self {
        Self {
            sampling,
            stops: Vec::new(),
            ignore_end_of_turn: false,
            parser: ReplyParser::plain(),
            is_verbatim: false,
            matcher: None,
            reasoning_budget: None,
            logprobs: None,
        }
    }
}

/// Why a reply ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// The model ended its turn.
    Turn,
    /// The answer reached this stop string.
    Stop(String),
    /// It has as many tokens as it may.
    Length,
    /// The context has no room for another token.
    ContextFull,
}

/// One token of a reply.
#[derive(Clone, Debug)]
pub struct Written {
    /// Its id.
    pub token: u32,
    /// The text that it settles.
    pub events: Vec<ReplyEvent>,
    /// If the [`Style`] asks for them.
    pub logprobs: Option<Logprobs>,
}

/// The state of one reply.
pub struct Writer {
    tokenizer: Arc<Tokenizer>,
    sampler: Sampler,
    breakers: Breakers,
    parser: ReplyParser,
    /// What reports a verbatim reply.
    verbatim: Option<ReplyParser>,
    stops: StopMatcher,
    matcher: Option<Matcher>,
    /// The tokens of reasoning that are left.
    budget: Option<usize>,
    /// Tokens that come next whatever the logits say.
    forced: VecDeque<u32>,
    logprobs: Option<usize>,
    masked: Vec<f32>,
    end: Option<End>,
}

impl Writer {
    /// Checks `style` for a model with `vocabulary` logits.
    pub fn new(
        tokenizer: Arc<Tokenizer>,
        vocabulary: usize,
        style: Style,
        prompt: &[u32],
    ) -> Result<Self, Error> {
        let Style {
            mut sampling,
            stops,
            ignore_end_of_turn,
            parser,
            is_verbatim,
            matcher,
            reasoning_budget,
            logprobs,
        } = style;
        if let Some(&(token, _)) = sampling.logit_bias.iter().find(|(token, _)| *token as usize >= vocabulary)
        {
            return Err(sampling::Error::UnknownToken { token, vocabulary }.into());
        }
        let ends = tokenizer.end_of_generation().iter().filter(|_| ignore_end_of_turn && matcher.is_none());
        sampling
            .logit_bias
            .extend(tokenizer.suppressed().iter().chain(ends).map(|&token| (token, f32::NEG_INFINITY)));
        let mut writer = Self {
            tokenizer,
            breakers: Breakers::new(&sampling),
            sampler: Sampler::new(sampling)?,
            parser,
            verbatim: is_verbatim.then(ReplyParser::plain),
            stops: StopMatcher::new(stops),
            matcher,
            budget: reasoning_budget,
            forced: VecDeque::new(),
            logprobs,
            masked: Vec::new(),
            end: None,
        };
        prompt.iter().for_each(|&token| writer.remember(token));
        Ok(writer)
    }

    /// The seed that repeats this reply.
    pub fn seed(&self) -> u64 {
        self.sampler.seed()
    }

    /// Its settings, with that seed and without the biases.
    pub fn sampling(&self) -> SamplingParams {
        SamplingParams { seed: Some(self.seed()), logit_bias: Vec::new(), ..self.sampler.params().clone() }
    }

    /// Whether the last token ended the turn or completed a stop string.
    pub fn end(&self) -> Option<&End> {
        self.end.as_ref()
    }

    /// Chooses the next token.
    pub fn write(&mut self, logits: &[f32]) -> Result<Written, Error> {
        let token = self.choose(logits)?;
        self.remember(token);
        let logprobs = self.logprobs.map(|count| Logprobs::of(logits, token, count)).transpose()?;
        if self.tokenizer.is_end_of_generation(token) {
            self.end = Some(End::Turn);
            return Ok(Written { token, events: Vec::new(), logprobs });
        }
        if let Some(matcher) = &mut self.matcher {
            matcher.accept(token)?;
        }
        let parsed = self.parser.push(&self.tokenizer, token);
        let parsed =
            self.verbatim.as_mut().map_or(parsed, |plain| plain.push_bytes(self.tokenizer.piece(token)));
        Ok(Written { token, events: self.until_stop(parsed), logprobs })
    }

    /// Ends the reply, and returns what was held back.
    pub fn finish(&mut self) -> Vec<ReplyEvent> {
        let parsed = self.verbatim.as_mut().unwrap_or(&mut self.parser).finish();
        let mut events = self.until_stop(parsed);
        events.extend(content(self.stops.flush()));
        events
    }

    fn choose(&mut self, logits: &[f32]) -> Result<u32, Error> {
        if let Some(budget) =
            self.budget.as_mut().filter(|_| self.forced.is_empty() && self.parser.is_reasoning())
        {
            match budget.checked_sub(1) {
                Some(left) => *budget = left,
                None => self.forced.extend(self.parser.closing_tokens().unwrap_or_default()),
            }
        }
        if let Some(token) = self.forced.pop_front() {
            return Ok(token);
        }
        let Some(matcher) = &mut self.matcher else { return Ok(self.sampler.sample(logits)?) };
        self.masked.clear();
        for (logits, bits) in logits.chunks(32).zip(matcher.mask()?) {
            let masked =
                |(bit, &logit): (usize, &f32)| if bits >> bit & 1 == 1 { logit } else { f32::NEG_INFINITY };
            self.masked.extend(logits.iter().enumerate().map(masked));
        }
        Ok(self.sampler.sample(&self.masked)?)
    }

    fn remember(&mut self, token: u32) {
        self.sampler.accept_as(token, self.breakers.end_in(self.tokenizer.piece(token)));
    }

    /// Passes the answer through the stop strings.
    fn until_stop(&mut self, parsed: Vec<ReplyEvent>) -> Vec<ReplyEvent> {
        let mut events = Vec::new();
        for event in parsed {
            match event {
                _ if self.stops.stopped().is_some() => break,
                ReplyEvent::Content(text) => events.extend(content(self.stops.push(&text))),
                other => events.extend(content(self.stops.flush()).into_iter().chain([other])),
            }
        }
        if let Some(stop) = self.stops.stopped() {
            self.end = Some(End::Stop(stop.to_owned()));
        }
        events
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("seed", &self.seed()).field("end", &self.end).finish_non_exhaustive()
    }
}

fn content(text: String) -> Option<ReplyEvent> {
    (!text.is_empty()).then_some(ReplyEvent::Content(text))
}

/// Finds DRY's sequence breakers, which may span tokens.
struct Breakers {
    strings: Vec<String>,
    /// Enough of the text so far to hold the start of any.
    tail: Vec<u8>,
}

impl Breakers {
    fn new(params: &SamplingParams) -> Self {
        let strings =
            params.dry_breakers.iter().filter(|text| params.dry_multiplier > 0.0 && !text.is_empty());
        Self { strings: strings.cloned().collect(), tail: Vec::new() }
    }

    /// Takes the next token's bytes, and returns whether a breaker ends among them.
    fn end_in(&mut self, piece: &[u8]) -> bool {
        let Some(longest) = self.strings.iter().map(String::len).max() else { return false };
        self.tail.drain(..self.tail.len().saturating_sub(longest));
        let start = self.tail.len();
        self.tail.extend_from_slice(piece);
        (start + 1..=self.tail.len())
            .any(|end| self.strings.iter().any(|text| self.tail[..end].ends_with(text.as_bytes())))
    }
}
