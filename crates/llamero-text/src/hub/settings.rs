//! The small files beside a vocabulary, which name its special tokens and hold its chat templates.

use std::collections::BTreeMap;
use std::path::Path;

use llamero_gguf::Metadata;
use serde_json::Value as Json;

use super::{AddedToken, read_json, read_text};
use crate::{Result, keys};

/// Each file that is absent is `null`.
pub(super) struct Settings {
    tokenizer: Json,
    special_tokens: Json,
    added_tokens: Json,
    model: Json,
    chat_template: Json,
}

impl Settings {
    pub fn read(folder: &Path) -> Result<Self> {
        let json = |name| read_json::<Json>(&folder.join(name)).map(Option::unwrap_or_default);
        let tokenizer = json("tokenizer_config.json")?;
        let chat_template = match read_text(&folder.join("chat_template.jinja"))? {
            Some(source) => source.into(),
            None if tokenizer["chat_template"].is_null() => {
                json("chat_template.json")?["chat_template"].clone()
            }
            None => tokenizer["chat_template"].clone(),
        };
        Ok(Self {
            tokenizer,
            special_tokens: json("special_tokens_map.json")?,
            added_tokens: json("added_tokens.json")?,
            model: json("config.json")?,
            chat_template,
        })
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.tokenizer[name].as_bool()
    }

    /// The model's family, as `transformers` names it; empty if the folder does not say.
    pub fn model_type(&self) -> &str {
        self.model["model_type"].as_str().unwrap_or_default()
    }

    /// How many kinds of segment the model has an embedding for.
    pub fn segment_count(&self) -> u32 {
        self.model["type_vocab_size"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(1)
    }

    /// Tokens added after training. Of two with one id, the later is better informed.
    pub fn added_tokens(&self) -> impl Iterator<Item = AddedToken> {
        let plain = self.added_tokens.as_object().into_iter().flatten().filter_map(|(content, id)| {
            Some(AddedToken { id: id.as_u64()?.try_into().ok()?, content: content.clone(), special: false })
        });
        let detailed = self.tokenizer["added_tokens_decoder"].as_object().into_iter().flatten();
        plain.chain(detailed.filter_map(|(id, token)| {
            let content = token["content"].as_str()?.to_owned();
            Some(AddedToken { id: id.parse().ok()?, content, special: token["special"] == true })
        }))
    }

    /// The text of the token that plays `role`, such as `bos`.
    pub fn token_text(&self, role: &str) -> Option<&str> {
        let key = format!("{role}_token");
        [&self.tokenizer[&key], &self.special_tokens[&key]]
            .into_iter()
            .find_map(|token| token.as_str().or(token["content"].as_str()))
    }

    /// The id that the model's configuration gives for `role`; of several, the first.
    pub fn token_id(&self, role: &str) -> Option<u32> {
        let key = format!("{role}_token_id");
        let mut ids = [&self.model[&key], &self.model["text_config"][&key]].into_iter();
        ids.find_map(|id| id.as_u64().or(id[0].as_u64()))?.try_into().ok()
    }

    pub fn write_chat_templates(&self, metadata: &mut Metadata) {
        let mut named: BTreeMap<&str, &str> = (self.chat_template.as_array().into_iter().flatten())
            .filter_map(|entry| entry["name"].as_str().zip(entry["template"].as_str()))
            .collect();
        if let Some(source) = named.remove("default").or(self.chat_template.as_str()) {
            metadata.insert(keys::CHAT_TEMPLATE, source);
        }
        for (name, &source) in &named {
            metadata.insert(format!("{}.{name}", keys::CHAT_TEMPLATE), source);
        }
        if !named.is_empty() {
            metadata.insert(keys::CHAT_TEMPLATE_NAMES, named.into_keys().collect::<Vec<_>>());
        }
    }
}
