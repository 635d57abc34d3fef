//! Guessing with a smaller model that has the same vocabulary.

use crate::sampling::likeliest;
use crate::{Chunk, Engine, Error, Logits, SequenceId};

/// A model that follows a text, and runs a few tokens ahead of it.
pub struct Draft {
    engine: Engine,
    sequence: SequenceId,
    min_probability: f32,
}

impl Draft {
    /// `engine` needs a checkpoint. Guessing stops at a token that is less likely than `min_probability`.
    pub fn new(mut engine: Engine, min_probability: f32) -> Result<Self, Error> {
        engine.check_logits()?;
        Ok(Self { sequence: engine.add_sequence()?, engine, min_probability })
    }

    /// Reads at most one batch of `tokens`, but not the last token. Returns whether more of them are unread.
    pub fn catch_up(&mut self, tokens: &[u32]) -> Result<bool, Error> {
        let unread = self.unread(tokens)?.split_last().map_or(&[][..], |(_, earlier)| earlier);
        let batch = &unread[..unread.len().min(self.engine.options().max_batch)];
        if !batch.is_empty() {
            self.engine.step(&[Chunk { sequence: self.sequence, tokens: batch, logits: Logits::None }])?;
            self.engine.checkpoint(self.sequence)?;
        }
        Ok(batch.len() < unread.len())
    }

    /// Up to `most` guesses at what follows `tokens`.
    pub fn guess(&mut self, tokens: &[u32], most: usize) -> Result<Vec<u32>, Error> {
        let most = most.min((self.engine.longest_sequence() + 1).saturating_sub(tokens.len()));
        let (mut guesses, mut waiting) = (Vec::new(), self.unread(tokens)?.to_vec());
        while guesses.len() < most && !waiting.is_empty() {
            let (chunk, mut best) =
                (Chunk { sequence: self.sequence, tokens: &waiting, logits: Logits::Last }, None);
            self.engine.evaluate(&[chunk], |_, row| best = likeliest(row))?;
            if guesses.is_empty() {
                // All that follows may be wrong.
                self.engine.checkpoint(self.sequence)?;
            }
            waiting.clear();
            waiting.extend(best.filter(|best| best.1 >= self.min_probability).map(|best| best.0));
            guesses.extend(&waiting);
        }
        Ok(guesses)
    }

    /// Drops what the sequence does not share with `tokens`, and returns those that it then lacks: at least the last,
    /// or none if the model cannot read them.
    fn unread<'a>(&mut self, tokens: &'a [u32]) -> Result<&'a [u32], Error> {
        let pairs = self.engine.tokens(self.sequence)?.iter().zip(&tokens[..tokens.len().saturating_sub(1)]);
        let shared = pairs.take_while(|(held, new)| held == new).count();
        let unread = &tokens[self.engine.rewind(self.sequence, shared)?..];
        let is_readable =
            tokens.len() <= self.engine.longest_sequence() && self.engine.check_tokens(unread).is_ok();
        Ok(if is_readable { unread } else { &[] })
    }
}
