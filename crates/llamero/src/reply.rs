//! Generating a reply, piece by piece.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use llamero_engine::reuse::{checkpoints, common_prefix};
use llamero_engine::{End, Style, Writer};
use llamero_tensor::PAGE_TOKENS;
use llamero_text::ReplyEvent;

use crate::error::Internal;
use crate::{Chunk, ErrorKind, Grammar, Logits, Model, Result, Sampling, Sequence, Session};

/// A wrong guess leaves a recurrent model's tokens waiting. From this many on, a pass without guesses takes them in.
const MOST_WAITING: usize = 8;

/// How a [`Reply`] is sampled, and when it ends.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ReplyOptions {
    sampling: Option<Sampling>,
    grammar: Option<Grammar>,
    pub(crate) max_tokens: Option<usize>,
    stops: Vec<String>,
    ignore_end_of_turn: bool,
    pub(crate) cancel: Option<Arc<AtomicBool>>,
}

impl ReplyOptions {
    /// The [model's own sampling](crate::Model::sampling), until the model ends its turn or the context is full.
    pub fn new() -> Self {
        Self::default()
    }

    /// How tokens are chosen.
    pub fn sampling(self, sampling: Sampling) -> Self {
        Self { sampling: Some(sampling), ..self }
    }

    /// Holds the whole reply to `grammar`. The model then ends its turn only where that allows.
    pub fn grammar(self, grammar: Grammar) -> Self {
        Self { grammar: Some(grammar), ..self }
    }

    /// Ends the reply after this many tokens. With 0, only the prompt is evaluated.
    pub fn max_tokens(self, tokens: usize) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// Ends the reply just before `text`. Each call adds a stop string.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stops.push(text.into());
        self
    }

    /// Whether to ban the tokens with which the model ends its turn.
    pub fn ignore_end_of_turn(self, ignore: bool) -> Self {
        Self { ignore_end_of_turn: ignore, ..self }
    }

    /// Ends the reply once `flag` is set, from any thread. It is read before every batch, the prompt's too.
    pub fn cancel_flag(self, flag: Arc<AtomicBool>) -> Self {
        Self { cancel: Some(flag), ..self }
    }

    pub(crate) fn writer(&self, model: &Model, prompt: &[u32]) -> Result<Writer> {
        let style = Style {
            stops: self.stops.clone(),
            ignore_end_of_turn: self.ignore_end_of_turn,
            matcher: self.grammar.as_ref().map(|grammar| grammar.compile(model)).transpose()?,
            ..Style::new(self.sampling.clone().unwrap_or_else(|| model.sampling()).0)
        };
        Writer::new(model.tokenizer().inner.clone(), model.vocabulary_size(), style, prompt)
            .map_err(Internal::public)
    }
}

/// Why a [`Reply`] ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model ended its turn.
    EndOfTurn,
    /// It reached [`ReplyOptions::max_tokens`].
    Length,
    /// It reached this stop string, which is not part of its text.
    Stop(String),
    /// The context has no room for another token.
    ContextFull,
    /// The [`ReplyOptions::cancel_flag`] was set.
    Cancelled,
}

impl FinishReason {
    pub(crate) fn of(end: End) -> Self {
        match end {
            End::Turn => Self::EndOfTurn,
            End::Stop(stop) => Self::Stop(stop),
            End::Length => Self::Length,
            End::ContextFull => Self::ContextFull,
        }
    }
}

/// The work that a [`Reply`] has done so far. Time spent between its pieces is not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplyStats {
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// Tokens of the prompt that the sequence already held.
    pub reused_tokens: usize,
    /// Tokens of the prompt that have been evaluated.
    pub prompt_evaluated: usize,
    /// The time that those took.
    pub prompt_time: Duration,
    /// Tokens that have been chosen, one that ended the turn included.
    pub generated_tokens: usize,
    /// Those of them whose logits have been used. The newest is not.
    pub generated_evaluated: usize,
    /// The time that those took.
    pub generation_time: Duration,
    /// The time spent choosing tokens, which is part of neither of the other times.
    pub sampling_time: Duration,
    /// Tokens that have been [guessed](crate::Speculation). Guessing counts as part of the times.
    pub guessed_tokens: usize,
    /// Those of them that were right.
    pub accepted_tokens: usize,
}

/// A reply in the making: an iterator over pieces of text, none of them empty. It ends after an error.
///
/// Dropping it early is fine: the sequence keeps what was evaluated.
#[derive(Debug)]
#[must_use = "a reply does nothing until it is iterated"]
pub struct Reply<'a> {
    session: &'a mut Session,
    sequence: Sequence,
    options: ReplyOptions,
    writer: Writer,
    pass: Pass,
    /// The prompt, then the generated tokens.
    tokens: Vec<u32>,
    /// The lengths at which the sequence gets a checkpoint.
    checkpoints: Vec<usize>,
    stats: ReplyStats,
    end: Option<Result<FinishReason>>,
}

impl<'a> Reply<'a> {
    pub(crate) fn start(
        session: &'a mut Session,
        sequence: Sequence,
        prompt: &[u32],
        options: &ReplyOptions,
    ) -> Result<Self> {
        // Whatever can be refused is, before the sequence loses anything.
        session
            .engine
            .check_logits()
            .and_then(|()| session.engine.check_prompt(prompt))
            .map_err(Internal::public)?;
        let writer = options.writer(session.model(), prompt)?;

        // The last token is evaluated even if it is held, because its logits are not.
        let shared = common_prefix(session.tokens(sequence)?, &prompt[..prompt.len() - 1]);
        let reused_tokens = session.rewind(sequence, shared)?;
        let checkpoints =
            checkpoints(reused_tokens, shared, prompt.len(), session.engine.useful_checkpoints());
        if checkpoints.contains(&reused_tokens) {
            session.checkpoint(sequence)?;
        }
        session.guesser.start_reply();
        Ok(Self {
            session,
            sequence,
            options: options.clone(),
            writer,
            pass: Pass::default(),
            tokens: prompt.to_vec(),
            checkpoints,
            stats: ReplyStats { prompt_tokens: prompt.len(), reused_tokens, ..ReplyStats::default() },
            end: None,
        })
    }

    /// Why the reply ended. `None` until it has, and after an error.
    pub fn finish_reason(&self) -> Option<&FinishReason> {
        self.end.as_ref()?.as_ref().ok()
    }

    /// Token counts and timings so far.
    pub fn stats(&self) -> ReplyStats {
        self.stats
    }

    /// The tokens generated so far.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens[self.stats.prompt_tokens..]
    }

    /// The seed that repeats this reply: the one given, or the one picked in its place.
    pub fn seed(&self) -> u64 {
        self.writer.seed()
    }

    /// Does one batch of work, and returns the text that it settles.
    fn advance(&mut self) -> Result<String> {
        if self.options.cancel.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Ok(self.finish(FinishReason::Cancelled));
        }
        let (held, prompt) = (self.session.tokens(self.sequence)?.len(), self.stats.prompt_tokens);
        match if held < prompt { self.read_prompt(held) } else { self.generate(held) } {
            Err(error) if error.kind() == ErrorKind::ContextFull && held >= prompt => {
                return Ok(self.finish(FinishReason::ContextFull));
            }
            outcome => outcome?,
        }
        let Pass { tokens, text, time, end } = std::mem::take(&mut self.pass);
        self.stats.generated_tokens += tokens.len();
        self.stats.sampling_time += time;
        self.tokens.extend(tokens);
        let is_done = self.is_at_limit() && self.session.tokens(self.sequence)?.len() >= prompt;
        Ok(match end.transpose()?.or(is_done.then_some(FinishReason::Length)) {
            Some(stop @ FinishReason::Stop(_)) => {
                self.end = Some(Ok(stop));
                text
            }
            Some(reason) => text + &self.finish(reason),
            None => text,
        })
    }

    /// Evaluates the next batch of the prompt. After the last of them, it chooses the token that follows.
    fn read_prompt(&mut self, held: usize) -> Result<()> {
        let (start, waiting) = (Instant::now(), &self.tokens[held..]);
        if !self.is_at_limit() && self.session.guesser.catch_up(&self.tokens)? {
            self.stats.prompt_time += start.elapsed();
            return Ok(());
        }
        let to_checkpoints = self.checkpoints.iter().filter(|&&len| len > held).map(|len| len - held);
        let batch = &waiting[..to_checkpoints.fold(waiting.len().min(self.session.batch_size()), usize::min)];
        let logits =
            if batch.len() == waiting.len() && !self.is_at_limit() { Logits::Last } else { Logits::None };

        self.session.evaluate(&[Chunk::new(self.sequence, batch, logits)], |_, row| {
            _ = self.pass.choose(&mut self.writer, row)
        })?;
        if self.checkpoints.contains(&(held + batch.len())) {
            self.session.checkpoint(self.sequence)?;
        }
        self.stats.prompt_evaluated += batch.len();
        self.stats.prompt_time += start.elapsed().saturating_sub(self.pass.time);
        Ok(())
    }

    /// Chooses the next token, and one more for each right guess.
    fn generate(&mut self, held: usize) -> Result<()> {
        let start = Instant::now();
        let guesses = self.guess(held)?;
        let batch = [&self.tokens[held..], &guesses].concat();
        let verified = self
            .session
            .engine
            .verify(self.sequence.0, &batch, guesses.len(), |row| self.pass.choose(&mut self.writer, row));
        let right = verified.map_err(Internal::public)?;
        self.stats.guessed_tokens += guesses.len();
        self.stats.accepted_tokens += right;
        self.stats.generated_evaluated += right + 1;
        self.stats.generation_time += start.elapsed().saturating_sub(self.pass.time);
        Ok(())
    }

    /// Guesses that the sequence and the reply have room for.
    fn guess(&mut self, held: usize) -> Result<Vec<u32>> {
        let (session, len) = (&mut *self.session, self.tokens.len());
        let cells = (held.next_multiple_of(PAGE_TOKENS) + session.engine.free_pages() * PAGE_TOKENS)
            .min(session.longest_sequence());
        let wanted =
            self.options.max_tokens.map_or(usize::MAX, |most| most - self.stats.generated_tokens - 1);
        let most = if len - held >= MOST_WAITING { 0 } else { cells.saturating_sub(len).min(wanted) };
        let (mut guesses, model) = (session.guesser.guess(&self.tokens, most)?, session.model());
        let is_usable = |&&token: &&u32| (token as usize) < model.vocabulary_size();
        guesses.truncate(guesses.iter().take_while(is_usable).count());
        Ok(guesses)
    }

    fn is_at_limit(&self) -> bool {
        self.options.max_tokens == Some(self.stats.generated_tokens)
    }

    /// Ends the reply, and returns the text that was held back.
    fn finish(&mut self, reason: FinishReason) -> String {
        self.end = Some(Ok(reason));
        text_of(self.writer.finish())
    }
}

impl Iterator for Reply<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.end.is_none() {
            match self.advance() {
                Ok(text) if text.is_empty() => {}
                Ok(text) => return Some(Ok(text)),
                Err(error) => {
                    self.end = Some(Err(error.clone()));
                    return Some(Err(error));
                }
            }
        }
        None
    }
}

impl std::iter::FusedIterator for Reply<'_> {}

/// What one pass has added to a reply.
#[derive(Debug, Default)]
struct Pass {
    tokens: Vec<u32>,
    text: String,
    /// The time spent sampling.
    time: Duration,
    end: Option<Result<FinishReason>>,
}

impl Pass {
    /// Samples a token, and returns it if the reply goes on.
    fn choose(&mut self, writer: &mut Writer, logits: &[f32]) -> Option<u32> {
        let start = Instant::now();
        let written = writer.write(logits).map_err(|error| self.end = Some(Err(error.public()))).ok()?;
        self.time += start.elapsed();
        self.tokens.push(written.token);
        self.text += &text_of(written.events);
        self.end = writer.end().cloned().map(FinishReason::of).map(Ok);
        self.end.is_none().then_some(written.token)
    }
}

pub(crate) fn text_of(events: Vec<ReplyEvent>) -> String {
    events
        .into_iter()
        .filter_map(|event| if let ReplyEvent::Content(text) = event { Some(text) } else { None })
        .collect()
}
