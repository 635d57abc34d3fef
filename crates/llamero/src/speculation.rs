//! Generating faster by guessing tokens, and checking several in one pass.

use llamero_engine::speculation::{Draft, Lookup};
use llamero_engine::{MAX_GUESSES, Options};

use crate::error::Internal;
use crate::{Error, ErrorKind, Model, Result, Session, SessionOptions};

/// Where the guesses of a [`Session`]'s replies come from.
///
/// A guess is kept only if sampling chooses the same token, so on the CPU a seed gives the same reply with and without.
#[derive(Clone, Debug)]
#[must_use]
pub struct Speculation {
    lookup: bool,
    draft: Option<Model>,
    max_guesses: usize,
    min_probability: f32,
}

impl Default for Speculation {
    fn default() -> Self {
        Self { lookup: false, draft: None, max_guesses: 7, min_probability: 0.75 }
    }
}

impl Speculation {
    /// No source of guesses yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to guess that the text repeats an earlier part of itself, as it does when a model edits or quotes.
    pub fn lookup(self, lookup: bool) -> Self {
        Self { lookup, ..self }
    }

    /// A smaller model with the same vocabulary, which guesses whenever lookup does not.
    pub fn draft_model(self, model: &Model) -> Self {
        Self { draft: Some(model.clone()), ..self }
    }

    /// The most guesses in one pass: 7 by default, and at most 32.
    pub fn max_guesses(self, guesses: usize) -> Self {
        Self { max_guesses: guesses, ..self }
    }

    /// The draft model stops at a token that it finds less likely than this: 0.75 by default.
    pub fn min_probability(self, probability: f32) -> Self {
        Self { min_probability: probability, ..self }
    }

    fn check(&self, target: &Model) -> Result<()> {
        let refuse = |problem: String| Err(Error::new(ErrorKind::InvalidInput, problem));
        if self.max_guesses > MAX_GUESSES {
            return refuse(format!("a pass checks at most {MAX_GUESSES} guesses, not {}", self.max_guesses));
        }
        if !(0.0..=1.0).contains(&self.min_probability) {
            return refuse(format!(
                "a probability lies between 0 and 1, and {} does not",
                self.min_probability
            ));
        }
        let Some(draft) = &self.draft else { return Ok(()) };
        // Models of one family pad their vocabularies differently, and rename control tokens.
        let [ours, theirs] = [target, draft].map(|model| &model.tokenizer().inner);
        let is_text =
            |id: &u32| [ours, theirs].iter().all(|side| !side.is_control(*id) && !side.piece(*id).is_empty());
        match (0..ours.len() as u32).filter(is_text).find(|&id| ours.piece(id) != theirs.piece(id)) {
            Some(id) => refuse(format!("the draft model has another vocabulary: token {id} differs")),
            None => Ok(()),
        }
    }
}

/// The state behind a [`Speculation`].
#[derive(Default)]
pub(crate) struct Guesser {
    lookup: Option<Lookup>,
    draft: Option<Draft>,
    max_guesses: usize,
}

impl Guesser {
    pub fn is_on(&self) -> bool {
        self.lookup.is_some() || self.draft.is_some()
    }

    pub fn start_reply(&mut self) {
        self.lookup.iter_mut().for_each(|lookup| *lookup = Lookup::default());
    }

    /// Reads one batch of a prompt, and returns whether there is more to read.
    pub fn catch_up(&mut self, tokens: &[u32]) -> Result<bool> {
        self.draft.as_mut().map_or(Ok(false), |draft| draft.catch_up(tokens).map_err(Internal::public))
    }

    pub fn guess(&mut self, tokens: &[u32], most: usize) -> Result<Vec<u32>> {
        let most = most.min(self.max_guesses);
        let found = self.lookup.as_mut().map(|lookup| lookup.guess(tokens, most)).unwrap_or_default();
        match &mut self.draft {
            Some(draft) if found.is_empty() => draft.guess(tokens, most).map_err(Internal::public),
            _ => Ok(found),
        }
    }
}

/// # Speculation
impl Session {
    /// Makes later [replies](Session::reply) guess tokens. A draft model gets a context as long as this session's, if
    /// it was trained for that, and shares its threads.
    pub fn speculate(&mut self, speculation: &Speculation) -> Result<()> {
        speculation.check(self.model())?;
        let open = |model: &Model| {
            let &Options { max_batch, key_type, value_type, .. } = self.engine.options();
            let options = SessionOptions::new()
                .checkpoints(1)
                .batch_size(max_batch)
                .key_type(key_type)
                .value_type(value_type);
            let options = options.context(self.longest_sequence().min(model.trained_context()));
            let engine = options.open_engine(model, self.host.clone());
            let engine =
                engine.map_err(|error| Error::new(error.kind(), format_args!("the draft model: {error}")))?;
            Draft::new(engine, speculation.min_probability).map_err(Internal::public)
        };
        self.guesser = Guesser {
            draft: speculation.draft.as_ref().map(open).transpose()?,
            lookup: speculation.lookup.then(Lookup::default),
            max_guesses: speculation.max_guesses,
        };
        Ok(())
    }
}
