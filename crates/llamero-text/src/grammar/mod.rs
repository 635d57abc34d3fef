//! Constrained generation: which tokens may come next, by `llguidance`.

mod cache;
mod gbnf;
pub(crate) mod lark;
mod matcher;

use std::fmt;
use std::sync::Arc;

use llguidance::ParserFactory;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use serde_json::Value as Json;

pub use self::cache::GrammarCache;
pub use self::matcher::Matcher;
use crate::{Error, Result, Tokenizer};

/// The token trie cannot hold a longer one.
const MAX_TOKEN_BYTES: usize = 1000;

/// What generated text must look like.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Constraint {
    /// JSON that is valid under this schema.
    JsonSchema(Json),
    /// Text that this regular expression matches as a whole.
    Regex(String),
    /// A grammar in llama.cpp's language, which starts at `root`.
    Gbnf(String),
    /// A grammar in `llguidance`'s dialect of Lark, which starts at `start`.
    Lark(String),
    /// Any one of several. Each has its own lexer, so none can cut another's words short.
    Either(Vec<Constraint>),
    /// What is left of a constraint after text that is already in the prompt.
    Rest {
        /// The constraint on `written` and the generated text together.
        whole: Box<Constraint>,
        /// The start of the text.
        written: String,
    },
}

/// Compiles constraints for one vocabulary. Building it sorts every token, so keep it.
pub struct Grammars {
    factory: ParserFactory,
    logits: usize,
}

impl Grammars {
    /// For a model that has `logits` outputs. Those beyond the tokenizer's vocabulary are never allowed.
    pub fn new(tokenizer: &Tokenizer, logits: usize) -> Result<Self> {
        let usable = tokenizer.len().min(logits) as u32;
        let mut words: Vec<Vec<u8>> = (0..usable).map(|id| word(tokenizer, id)).collect();
        // A vocabulary has any number of ends, even none. `llguidance` gets one that no model has.
        words.push(Vec::new());
        let factory = lark::guarded(0, || {
            let trie = TokTrie::from(&TokRxInfo::new(usable + 1, usable), &words);
            let vocabulary: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
            let mut factory = ParserFactory::new_simple(&vocabulary).map_err(lark::error)?;
            *factory.quiet().limits_mut() = lark::limits();
            Ok(factory)
        })?;
        Ok(Self { factory, logits })
    }

    /// A matcher at the start of `constraint`. `tokenizer` is the one that this was built from.
    pub fn compile(&self, tokenizer: &Tokenizer, constraint: &Constraint) -> Result<Matcher> {
        let mut matcher = self.matcher(tokenizer, self.branches(tokenizer, constraint)?);
        // A constraint that nothing satisfies should fail before the prompt is evaluated.
        matcher.mask()?;
        Ok(matcher)
    }

    fn matcher(&self, tokenizer: &Tokenizer, branches: Vec<llguidance::Matcher>) -> Matcher {
        Matcher::new(branches, tokenizer.end_of_generation(), tokenizer.len(), self.logits)
    }

    fn branches(&self, tokenizer: &Tokenizer, constraint: &Constraint) -> Result<Vec<llguidance::Matcher>> {
        match constraint {
            Constraint::Either(options) => options.iter().try_fold(Vec::new(), |mut all, option| {
                all.extend(self.branches(tokenizer, option)?);
                Ok(all)
            }),
            Constraint::Rest { whole, written } => {
                let mut matcher = self.matcher(tokenizer, self.branches(tokenizer, whole)?);
                let ids = self.factory.tok_env().tokenize(written);
                match ids.into_iter().try_for_each(|id| matcher.accept(id)) {
                    Ok(()) => Ok(matcher.into_branches()),
                    Err(_) => Err(Error::Constraint("the prefilled text does not satisfy it".into())),
                }
            }
            _ => {
                let source = lark::source(tokenizer, constraint)?;
                let parser = lark::guarded(source.len(), || {
                    self.factory.create_parser(TopLevelGrammar::from_lark(source)).map_err(lark::error)
                })?;
                Ok(vec![llguidance::Matcher::new(Ok(parser))])
            }
        }
    }
}

impl fmt::Debug for Grammars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grammars").field("logits", &self.logits).finish_non_exhaustive()
    }
}

/// A token as the trie holds it. Text never matches one that starts with the marker, nor an empty one.
fn word(tokenizer: &Tokenizer, id: u32) -> Vec<u8> {
    let piece = tokenizer.piece(id);
    if piece.len() > MAX_TOKEN_BYTES || piece.contains(&TokTrie::SPECIAL_TOKEN_MARKER) {
        Vec::new()
    } else if tokenizer.is_control(id) || tokenizer.is_end_of_generation(id) {
        [&[TokTrie::SPECIAL_TOKEN_MARKER], piece].concat()
    } else {
        piece.to_vec()
    }
}
