//! The one request that every generating route is translated to.

use std::sync::Once;

use llamero_engine::serving::Task;
use llamero_engine::{Style, Writer};
use llamero_text::{Conversation, EncodeOptions, Prepared};
use serde_json::Value as Json;

use crate::Config;
use crate::error::{Error, Result};
use crate::jobs::Order;
use crate::model::Model;
use crate::settings::Settings;

/// Prompts times `n`.
const MOST_CHOICES: usize = 128;
/// The likeliest tokens that are reported at each position.
const MOST_LOGPROBS: usize = 100;
/// The log-probabilities of one request, each of which takes some hundred bytes while the reply is written.
const MOST_SCORES: usize = 1 << 20;

pub(crate) struct Completion {
    pub prompt: Prompt,
    /// The API's own way to ask for JSON, unless that is `response_format`.
    pub format: Option<Json>,
    /// How many likeliest tokens to report, if any probabilities are wanted.
    pub logprobs: Option<usize>,
    /// Whether they are wanted for the prompt too.
    pub scores_prompt: bool,
    /// The API's own limit on reasoning.
    pub reasoning_budget: Option<usize>,
    /// Whether the API has a place for more than one reply.
    pub has_choices: bool,
}

pub(crate) enum Prompt {
    Chat(Box<Conversation>),
    /// See [`encode_raw`].
    Raw(Json),
}

impl Completion {
    pub fn new(prompt: Prompt) -> Self {
        Self {
            prompt,
            format: None,
            logprobs: None,
            scores_prompt: false,
            reasoning_budget: None,
            has_choices: true,
        }
    }

    pub fn chat(conversation: Conversation) -> Self {
        Self::new(Prompt::Chat(Box::new(conversation)))
    }

    /// An order for each choice of each prompt.
    pub fn orders(self, settings: &Settings, model: &Model, config: &Config) -> Result<Vec<Order>> {
        if !model.is_causal {
            return Err(llamero_engine::Error::NoLogits.into());
        }
        if self.logprobs.is_some_and(|count| count > MOST_LOGPROBS) {
            return Err(Error::invalid(format_args!(
                "at most {MOST_LOGPROBS} likeliest tokens are reported"
            )));
        }
        let mut style = Style { logprobs: self.logprobs, ..settings.style(model)? };
        let mut constraint = settings.constraint(self.format.as_ref())?;
        let prompts = match self.prompt {
            Prompt::Raw(prompt) => encode_raw(model, &prompt)?,
            Prompt::Chat(mut conversation) => {
                conversation.constraint = constraint;
                let budget =
                    settings.thinking_budget_tokens.map(|tokens| tokens.try_into().unwrap_or(usize::MAX));
                style.reasoning_budget = self.reasoning_budget.or(budget).or(config.reasoning_budget);
                let inlines = settings
                    .reasoning_format
                    .as_ref()
                    .map_or(config.inlines_reasoning, |format| format == "none");
                style.is_verbatim = inlines && conversation.tools.is_empty();
                let prepared = render(*conversation, style.reasoning_budget, settings, model, config)?;
                if !prepared.warnings.is_empty() {
                    // Agents send the same tools with every turn, and their schemas are part of the prompt.
                    static SAID: Once = Once::new();
                    SAID.call_once(|| {
                        tracing::warn!(
                            "a tool's schema does not compile, so its arguments are only held to be JSON"
                        )
                    });
                }
                style.parser = prepared.parser;
                constraint = prepared.constraint;
                vec![prepared.ids]
            }
        };
        let (choices, most) = (settings.choices(), if self.has_choices { MOST_CHOICES } else { 1 });
        if !(1..=most).contains(&choices.saturating_mul(prompts.len())) {
            return Err(Error::invalid(format_args!(
                "this route gives from 1 to {most} replies: n for each prompt"
            )));
        }
        prompts.iter().try_for_each(|prompt| model.check_prompt(prompt))?;
        style.matcher =
            constraint.map(|constraint| model.description.grammars.compile(&constraint)).transpose()?;

        let mut max_tokens = settings.max_tokens().or(config.max_tokens).unwrap_or(usize::MAX);
        if let Some(count) = self.logprobs {
            let scored = if self.scores_prompt { prompts.iter().map(Vec::len).sum() } else { 0 };
            let too_many =
                || Error::invalid(format_args!("a request gets at most {MOST_SCORES} log-probabilities"));
            let left = (MOST_SCORES / (count + 1) / choices).checked_sub(scored).ok_or_else(too_many)?;
            max_tokens = max_tokens.min(left / prompts.len());
        }
        let order = |(tokens, choice): (&Vec<u32>, usize)| {
            let mut style = style.clone();
            style.sampling.seed = style.sampling.seed.map(|seed| seed.wrapping_add(choice as u64));
            let writer = Box::new(Writer::new(model.tokenizer().clone(), model.vocabulary, style, tokens)?);
            let task = Task::Generate {
                writer,
                max_tokens,
                prompt_logprobs: self.logprobs.filter(|_| self.scores_prompt),
            };
            Ok(Order {
                tokens: tokens.clone(),
                task,
                slot: settings.slot(),
                reuse: settings.cache_prompt != Some(false),
            })
        };
        prompts
            .iter()
            .flat_map(|prompt| (0..choices).map(move |choice| (prompt, choice)))
            .map(order)
            .collect()
    }
}

/// Applies the chat template. Its variables are the request's, then the API's, then the server's, then its own.
pub(crate) fn render(
    mut conversation: Conversation,
    reasoning_budget: Option<usize>,
    settings: &Settings,
    model: &Model,
    config: &Config,
) -> Result<Prepared> {
    let mut variables = config.template_variables.clone();
    if reasoning_budget == Some(0) {
        variables.insert("enable_thinking".to_owned(), false.into());
    }
    variables.extend(
        conversation.kwargs.into_iter().chain(settings.chat_template_kwargs.clone().unwrap_or_default()),
    );
    conversation.kwargs = variables;
    Ok(model.template()?.prepare(model.tokenizer(), &conversation)?)
}

/// A prompt is a text, or a list of ids that may have texts among them. A list with no id holds several prompts.
pub(crate) fn encode_raw(model: &Model, prompt: &Json) -> Result<Vec<Vec<u32>>> {
    let one = |prompt| encode_mixed(model, prompt, EncodeOptions { add_special: true, parse_special: true });
    match prompt {
        Json::Array(prompts) if !prompts.is_empty() && !prompts.iter().any(Json::is_number) => {
            prompts.iter().map(one).collect()
        }
        prompt => Ok(vec![one(prompt)?]),
    }
}

/// A text, or a list of ids and texts. Only a text that comes first can get special tokens added.
pub(crate) fn encode_mixed(model: &Model, prompt: &Json, mut options: EncodeOptions) -> Result<Vec<u32>> {
    let malformed = || Error::invalid("a prompt is a string, a list of token ids, or a list of those");
    let mut tokens = Vec::new();
    for part in prompt.as_array().map_or(std::slice::from_ref(prompt), Vec::as_slice) {
        match part {
            Json::String(text) => tokens.extend(model.tokenizer().encode(text, options)),
            id => tokens.push(id.as_u64().and_then(|id| id.try_into().ok()).ok_or_else(malformed)?),
        }
        options.add_special = false;
    }
    Ok(tokens)
}
