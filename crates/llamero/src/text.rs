//! Between text and token ids.

use std::path::Path;
use std::sync::Arc;

use llamero_gguf::Metadata;
use llamero_models::checkpoint::{Checkpoint, OpenOptions};
use llamero_text::ChatTemplate;

use crate::error::Internal;
use crate::{Error, ErrorKind, Result};

/// One turn of a conversation. Its content is always text, even where it spells a control token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message(llamero_text::Message);

impl Message {
    /// A turn of any role that the model's template knows.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self(llamero_text::Message::new(role, content))
    }

    /// Instructions that precede the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// Who speaks.
    pub fn role(&self) -> &str {
        &self.0.role
    }

    /// What is said.
    pub fn content(&self) -> &str {
        &self.0.content
    }
}

/// How [`Tokenizer::encode_with`] treats special tokens.
#[derive(Clone, Debug)]
#[must_use]
pub struct EncodeOptions(llamero_text::EncodeOptions);

impl EncodeOptions {
    /// Adds special tokens, and parses none.
    pub fn new() -> Self {
        Self(llamero_text::EncodeOptions { add_special: true, parse_special: false })
    }

    /// Whether to add BOS and EOS where the vocabulary asks for them.
    pub fn add_special(mut self, add: bool) -> Self {
        self.0.add_special = add;
        self
    }

    /// Whether the text of a control token, such as `<|im_end|>`, is read as that token.
    pub fn parse_special(mut self, parse: bool) -> Self {
        self.0.parse_special = parse;
        self
    }
}

impl Default for EncodeOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// A model's vocabulary and chat template.
#[derive(Debug)]
pub struct Tokenizer {
    pub(crate) inner: Arc<llamero_text::Tokenizer>,
    /// A template that does not compile is an error only for those who use it.
    template: Option<Result<ChatTemplate>>,
}

impl Tokenizer {
    /// Loads the tokenizer of a model without its weights. A GGUF file that holds only a vocabulary will do.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let options = OpenOptions { mmap: false, quant: None };
        Self::from_metadata(Checkpoint::open(path.as_ref(), options).map_err(Internal::public)?.metadata())
    }

    pub(crate) fn from_metadata(metadata: &Metadata) -> Result<Self> {
        let inner = llamero_text::Tokenizer::from_metadata(metadata).map_err(Internal::public)?;
        let template = ChatTemplate::from_metadata(metadata, &inner).map_err(Internal::public).transpose();
        Ok(Self { inner: Arc::new(inner), template })
    }

    pub(crate) fn replace_template(&mut self, source: &str) -> Result<()> {
        let template = ChatTemplate::new(source, &self.inner)
            .map_err(|error| Error::new(ErrorKind::InvalidInput, error))?;
        self.template = Some(Ok(template));
        Ok(())
    }

    pub(crate) fn template(&self) -> Result<&ChatTemplate> {
        let missing = || Error::new(ErrorKind::Unsupported, "the model has no chat template");
        self.template.as_ref().ok_or_else(missing)?.as_ref().map_err(Error::clone)
    }

    /// The ids of plain `text`, with BOS and EOS where the vocabulary asks for them.
    pub fn encode(&self, text: &str) -> Vec<u32> {
        self.encode_with(text, &EncodeOptions::new())
    }

    /// Like [`Tokenizer::encode`], with options.
    pub fn encode_with(&self, text: &str, options: &EncodeOptions) -> Vec<u32> {
        self.inner.encode(text, options.0)
    }

    /// Whether the model comes with a chat template, which [`Tokenizer::encode_chat`] needs.
    pub fn has_chat_template(&self) -> bool {
        self.template.is_some()
    }

    /// The prompt that asks for the assistant's next turn after `messages`.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let messages: Vec<_> = messages.iter().map(|message| message.0.clone()).collect();
        self.template()?.encode(&self.inner, &messages, true).map_err(Internal::public)
    }

    /// The text of `ids`. Control tokens and unknown ids are left out, and bytes that are not UTF-8 become U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> String {
        self.inner.decode(ids)
    }

    /// The bytes of one token, which may be part of a character. A control token gives its name.
    pub fn piece(&self, id: u32) -> &[u8] {
        self.inner.piece(id)
    }

    /// Whether a reply ends at this token.
    pub fn is_end_of_turn(&self, id: u32) -> bool {
        self.inner.is_end_of_generation(id)
    }
}
