//! Generating a reply, piece by piece.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use llamero_engine::CHECKPOINT_SPREAD;
use llamero_engine::sampling::Sampler;
use llamero_text::{StopMatcher, StreamDecoder};

use crate::error::Internal;
use crate::{Chunk, Error, ErrorKind, Logits, Result, Sampling, Sequence, Session};

/// From one turn to the next, chat templates change at most this many tokens at the end of a prompt.
const TEMPLATE_TAIL: usize = 16;

/// How a [`Reply`] is sampled, and when it ends.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ReplyOptions {
    sampling: Sampling,
    max_tokens: Option<usize>,
    stops: Vec<String>,
    ignore_end_of_turn: bool,
    cancel: Option<Arc<AtomicBool>>,
}

impl ReplyOptions {
    /// Default sampling, until the model ends its turn or the context is full.
    pub fn new() -> Self {
        Self::default()
    }

    /// How tokens are chosen.
    pub fn sampling(self, sampling: Sampling) -> Self {
        Self { sampling, ..self }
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
    /// Those of them that have been evaluated. The newest need not be.
    pub generated_evaluated: usize,
    /// The time that those took.
    pub generation_time: Duration,
    /// The time spent choosing tokens, which is part of neither of the other times.
    pub sampling_time: Duration,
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
    sampler: Sampler,
    decoder: StreamDecoder,
    stops: StopMatcher,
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
        check_prompt(session, prompt)?;
        let tokenizer = &session.model().tokenizer().inner;
        let ends = tokenizer.end_of_generation().iter().filter(|_| options.ignore_end_of_turn);
        let banned = tokenizer.suppressed().iter().chain(ends);
        let sampling = banned
            .fold(options.sampling.clone(), |sampling, &token| sampling.logit_bias(token, f32::NEG_INFINITY));
        let mut sampler = Sampler::new(sampling.0).map_err(Internal::public)?;
        prompt.iter().for_each(|&token| sampler.accept(token));

        // The last token is evaluated even if it is held, because its logits are not.
        let reusable = &prompt[..prompt.len() - 1];
        let shared =
            session.tokens(sequence)?.iter().zip(reusable).take_while(|(held, new)| held == new).count();
        let reused_tokens = session.rewind(sequence, shared)?;
        let checkpoints =
            checkpoints(reused_tokens, shared, prompt.len(), session.engine.useful_checkpoints());
        if checkpoints.contains(&reused_tokens) {
            session.checkpoint(sequence)?;
        }
        Ok(Self {
            session,
            sequence,
            options: options.clone(),
            sampler,
            decoder: StreamDecoder::new(),
            stops: StopMatcher::new(&options.stops),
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
        self.sampler.seed()
    }

    /// Does one batch of work, and returns the text that it settles.
    fn advance(&mut self) -> Result<String> {
        if self.options.cancel.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Ok(self.finish(FinishReason::Cancelled));
        }
        let token = match self.evaluate_batch() {
            Err(error) if error.kind() == ErrorKind::ContextFull && self.stats.generated_tokens > 0 => {
                return Ok(self.finish(FinishReason::ContextFull));
            }
            other => other?,
        };
        let mut text = String::new();
        if let Some(token) = token {
            self.sampler.accept(token);
            self.tokens.push(token);
            self.stats.generated_tokens += 1;
            let tokenizer = self.session.model().tokenizer();
            if tokenizer.is_end_of_turn(token) {
                return Ok(self.finish(FinishReason::EndOfTurn));
            }
            text = self.stops.push(&self.decoder.push(&tokenizer.inner, token));
        }
        if let Some(stop) = self.stops.stopped() {
            self.end = Some(Ok(FinishReason::Stop(stop.to_owned())));
        } else if self.evaluated() >= self.stats.prompt_tokens && self.is_at_limit() {
            text += &self.finish(FinishReason::Length);
        }
        Ok(text)
    }

    /// Evaluates the next batch of tokens. After the last of them, it chooses the one that follows.
    fn evaluate_batch(&mut self) -> Result<Option<u32>> {
        let (held, waiting) = (self.evaluated(), &self.tokens[self.evaluated()..]);
        let to_checkpoints = self.checkpoints.iter().filter(|&&len| len > held).map(|len| len - held);
        let batch = &waiting[..to_checkpoints.fold(waiting.len().min(self.session.batch_size()), usize::min)];
        let logits =
            if batch.len() == waiting.len() && !self.is_at_limit() { Logits::Last } else { Logits::None };

        let (mut chosen, mut sampling_time) = (None, Duration::ZERO);
        let start = Instant::now();
        self.session.evaluate(&[Chunk::new(self.sequence, batch, logits)], |_, row| {
            let start = Instant::now();
            chosen = Some(self.sampler.sample(row));
            sampling_time = start.elapsed();
        })?;
        let time = start.elapsed().saturating_sub(sampling_time);
        if self.checkpoints.contains(&(held + batch.len())) {
            self.session.checkpoint(self.sequence)?;
        }

        self.stats.sampling_time += sampling_time;
        if self.stats.generated_tokens == 0 {
            self.stats.prompt_evaluated += batch.len();
            self.stats.prompt_time += time;
        } else {
            self.stats.generated_evaluated += batch.len();
            self.stats.generation_time += time;
        }
        chosen.transpose().map_err(Internal::public)
    }

    /// How many of `tokens` the sequence holds.
    fn evaluated(&self) -> usize {
        self.stats.reused_tokens + self.stats.prompt_evaluated + self.stats.generated_evaluated
    }

    fn is_at_limit(&self) -> bool {
        self.options.max_tokens == Some(self.stats.generated_tokens)
    }

    /// Ends the reply, and returns the text that was held back.
    fn finish(&mut self, reason: FinishReason) -> String {
        self.end = Some(Ok(reason));
        self.stops.push(&self.decoder.flush()) + &self.stops.flush()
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

/// Up to `count` lengths at which the next prompt is likely to part from this one, which has `len` tokens. It starts
/// with `shared` tokens of the sequence, of which `reused` could be kept.
fn checkpoints(reused: usize, shared: usize, len: usize, count: usize) -> Vec<usize> {
    let likeliest_first = [
        // The same prompt again, or the next turn under a template that rewrites the end of this one.
        len.saturating_sub(TEMPLATE_TAIL),
        // The next turn, with a reply that was changed.
        len,
        // Another ending where this prompt had one.
        shared,
        // Another question after a long text.
        len.saturating_sub(CHECKPOINT_SPREAD),
    ];
    likeliest_first.into_iter().take(count).map(|len| len.max(reused)).collect()
}

/// Refuses a prompt that cannot be evaluated, before the sequence loses anything to it.
fn check_prompt(session: &Session, prompt: &[u32]) -> Result<()> {
    session.engine.check_logits().map_err(Internal::public)?;
    let (len, context, vocabulary) =
        (prompt.len(), session.longest_sequence(), session.model().vocabulary_size());
    if len == 0 {
        return Err(Error::new(ErrorKind::InvalidInput, "the prompt is empty"));
    }
    if len > context {
        let problem = format!("the prompt has {len} tokens, but the context holds only {context}");
        return Err(Error::new(ErrorKind::ContextFull, problem));
    }
    match prompt.iter().find(|&&token| token as usize >= vocabulary) {
        Some(&token) => Err(llamero_engine::Error::UnknownToken { token, vocabulary }.public()),
        None => Ok(()),
    }
}
