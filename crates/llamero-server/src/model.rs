//! One model that is ready for requests.

use std::sync::Arc;
use std::thread::JoinHandle;

use llamero_engine::Engine;
use llamero_engine::sampling::SamplingParams;
use llamero_engine::serving::{Scheduler, Service, StoreOptions};
use llamero_models::Pooling;
use llamero_text::{ChatTemplate, EncodeOptions, GrammarCache, Tokenizer};

use crate::error::{Error, Result};

/// What a [`Catalog`](crate::Catalog) loads.
pub struct Loaded {
    /// With no sequence yet. Each that it has room for becomes a slot.
    pub engine: Engine,
    /// Tells saved state of these weights from that of others.
    pub fingerprint: u64,
    /// The rest.
    pub description: Description,
}

/// All that requests need of a model, beside its engine.
pub struct Description {
    /// Its tokenizer.
    pub tokenizer: Arc<Tokenizer>,
    /// Compiles constraints for it.
    pub grammars: Arc<GrammarCache>,
    /// Its chat template, or why there is none.
    pub template: Result<ChatTemplate, String>,
    /// The settings that a request starts from.
    pub sampling: SamplingParams,
    /// How the hidden states of a text become its embedding.
    pub pooling: Option<Pooling>,
    /// The number of weights.
    pub parameters: u64,
    /// Their bytes.
    pub size: u64,
}

pub(crate) struct Model {
    pub name: String,
    pub description: Description,
    pub service: Service,
    /// The most tokens in a sequence.
    pub context: usize,
    pub trained_context: usize,
    pub vocabulary: usize,
    pub width: usize,
    pub is_causal: bool,
}

impl Model {
    /// Also returns the engine's thread, which ends once the model is dropped.
    pub fn start(
        name: String,
        loaded: Loaded,
        store: &StoreOptions,
    ) -> Result<(Self, JoinHandle<()>), llamero_engine::Error> {
        let Loaded { engine, fingerprint, description } = loaded;
        let (spec, context) = (engine.spec().clone(), engine.longest_sequence());
        let mut scheduler = Scheduler::new(engine, fingerprint, store)?;
        scheduler.warm_up()?;
        let (service, thread) = Service::start(scheduler)?;
        let model = Self {
            name,
            description,
            service,
            context,
            trained_context: spec.trained_context,
            vocabulary: spec.vocabulary,
            width: spec.width,
            is_causal: spec.is_causal,
        };
        Ok((model, thread))
    }

    pub fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.description.tokenizer
    }

    pub fn template(&self) -> Result<&ChatTemplate> {
        self.description.template.as_ref().map_err(Error::invalid)
    }

    pub fn check_prompt(&self, prompt: &[u32]) -> Result<()> {
        Ok(llamero_engine::check_prompt(prompt, self.context, self.vocabulary)?)
    }

    /// A token as text. Part of a character becomes U+FFFD.
    pub fn spell(&self, token: u32) -> String {
        String::from_utf8_lossy(self.tokenizer().piece(token)).into_owned()
    }

    /// Whether encoding a text puts this token before it.
    pub fn is_added_bos(&self, token: u32) -> bool {
        self.tokenizer().encode("", EncodeOptions { add_special: true, parse_special: false }).first()
            == Some(&token)
    }

    /// The text that a prompt came from, and the characters that encoding put before it: SentencePiece adds a space.
    pub fn spell_prompt(&self, prompt: &[u32]) -> (String, usize) {
        let text = self
            .spell_all(&prompt[usize::from(prompt.first().is_some_and(|&first| self.is_added_bos(first)))..]);
        let sample = self.tokenizer().encode("a", EncodeOptions { add_special: false, parse_special: false });
        let added = usize::from(text.starts_with(' ') && self.spell_all(&sample).starts_with(' '));
        (text[added..].to_owned(), added)
    }

    /// The text of `tokens`, with the names of control tokens.
    pub fn spell_all(&self, tokens: &[u32]) -> String {
        let bytes = Vec::from_iter(tokens.iter().flat_map(|&token| self.tokenizer().piece(token)).copied());
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
