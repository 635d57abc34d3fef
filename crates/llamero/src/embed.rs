//! Turning texts into vectors.

use llamero_engine::{Chunk, Logits, Pooler, SequenceId};
use llamero_tensor::PAGE_TOKENS;

use crate::error::Internal;
use crate::{Error, ErrorKind, Model, Result, Session};

/// How the last hidden states of a text's tokens become its embedding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// They do not: each token has an embedding of its own.
    None,
    /// Their mean.
    Mean,
    /// That of the first token, which is often `[CLS]`.
    First,
    /// That of the last token.
    Last,
}

impl Pooling {
    pub(crate) fn inner(self) -> Option<llamero_models::Pooling> {
        match self {
            Self::None => None,
            Self::Mean => Some(llamero_models::Pooling::Mean),
            Self::First => Some(llamero_models::Pooling::First),
            Self::Last => Some(llamero_models::Pooling::Last),
        }
    }
}

impl Model {
    /// The pooling that the model's file asks for.
    pub fn pooling(&self) -> Pooling {
        match self.0.placed.network.spec().pooling {
            None => Pooling::None,
            Some(llamero_models::Pooling::Mean) => Pooling::Mean,
            Some(llamero_models::Pooling::First) => Pooling::First,
            Some(llamero_models::Pooling::Last) => Pooling::Last,
        }
    }
}

/// `embedding` scaled to a length of 1, so that a dot product is a cosine. Zeros stay zeros.
pub fn normalize_embedding(embedding: &[f32]) -> Vec<f32> {
    llamero_engine::normalized(embedding, 2)
}

/// # Embeddings
impl Session {
    /// The embeddings of `texts`, not normalized. `receive` gets each, in order, after the index of its text.
    ///
    /// Each text takes a sequence for as long as it is computed. As many run together as there is room for beside
    /// the session's own sequences, which do not change; see [`SessionOptions::max_sequences`](crate::SessionOptions::max_sequences).
    pub fn embed(
        &mut self,
        texts: &[impl AsRef<[u32]>],
        pooling: Pooling,
        mut receive: impl FnMut(usize, &[f32]),
    ) -> Result<()> {
        let texts = Vec::from_iter(texts.iter().map(AsRef::as_ref));
        texts.iter().zip(1..).try_for_each(|(text, number)| self.check_text(number, text.len()))?;
        let mut done = 0;
        while done < texts.len() {
            let (group, mut sequences) = (self.next_group(&texts[done..]), Vec::new());
            let outcome = self
                .embed_group(group, &mut sequences, pooling, &mut |index, row| receive(done + index, row));
            let removed = sequences.into_iter().try_for_each(|sequence| self.engine.remove(sequence));
            outcome.and(removed).map_err(Internal::public)?;
            done += group.len();
        }
        Ok(())
    }

    fn check_text(&self, number: usize, len: usize) -> Result<()> {
        let longest = self.engine.longest_sequence();
        if len > longest {
            let problem = format!("text {number} has {len} tokens, but the context holds only {longest}");
            return Err(Error::new(ErrorKind::ContextFull, problem));
        }
        if len == 0 {
            Err(Error::new(ErrorKind::InvalidInput, format_args!("text {number} is empty")))
        } else {
            Ok(())
        }
    }

    /// The first of `texts`, and as many more as fit beside it.
    fn next_group<'a>(&self, texts: &'a [&'a [u32]]) -> &'a [&'a [u32]] {
        let (sequences, mut pages) = (self.engine.options().max_sequences - self.engine.sequences().len(), 0);
        let fitting = texts.iter().take(sequences).take_while(|text| {
            pages += text.len().div_ceil(PAGE_TOKENS);
            pages <= self.engine.free_pages()
        });
        &texts[..fitting.count().max(1)]
    }

    fn embed_group(
        &mut self,
        texts: &[&[u32]],
        sequences: &mut Vec<SequenceId>,
        pooling: Pooling,
        receive: &mut dyn FnMut(usize, &[f32]),
    ) -> Result<(), llamero_engine::Error> {
        let (mut poolers, mut chunks) = (Vec::new(), Vec::new());
        for &tokens in texts {
            let (sequence, pooler) =
                (self.engine.add_sequence()?, Pooler::new(pooling.inner(), tokens.len()));
            sequences.push(sequence);
            chunks.push(Chunk { sequence, tokens, logits: Logits::Tail(tokens.len() - pooler.first_row()) });
            poolers.push(pooler);
        }
        self.engine.embed(&chunks, |index, row| {
            poolers[index].push(row).iter().for_each(|embedding| receive(index, embedding))
        })
    }
}
