//! A model's [`Grammars`], built when first needed: sorting the vocabulary takes a moment, and most replies are free.

use std::sync::{Arc, Mutex, PoisonError};

use super::{Constraint, Grammars, Matcher};
use crate::{Result, Tokenizer};

/// Compiles constraints for one model, and costs nothing until it does.
pub struct GrammarCache {
    tokenizer: Arc<Tokenizer>,
    logits: usize,
    /// A failure is not kept, since it may have been for lack of memory.
    built: Mutex<Option<Arc<Grammars>>>,
}

impl GrammarCache {
    /// For a model that has `logits` outputs.
    pub fn new(tokenizer: Arc<Tokenizer>, logits: usize) -> Self {
        Self { tokenizer, logits, built: Mutex::default() }
    }

    /// A matcher at the start of `constraint`.
    pub fn compile(&self, constraint: &Constraint) -> Result<Matcher> {
        self.grammars()?.compile(&self.tokenizer, constraint)
    }

    fn grammars(&self) -> Result<Arc<Grammars>> {
        let mut built = self.built.lock().unwrap_or_else(PoisonError::into_inner);
        match &*built {
            Some(grammars) => Ok(grammars.clone()),
            None => Ok(built.insert(Arc::new(Grammars::new(&self.tokenizer, self.logits)?)).clone()),
        }
    }
}
