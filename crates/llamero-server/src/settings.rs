//! The fields that every generating route takes, under OpenAI's and llama.cpp's names.

use llamero_engine::Style;
use llamero_engine::sampling::SamplingParams;
use llamero_text::{Constraint, EncodeOptions};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use crate::error::{Error, Result};
use crate::model::Model;

/// The most stop strings or sequence breakers, and the bytes in each.
const MOST_STRINGS: usize = 256;
const MOST_STRING_BYTES: usize = 1024;

/// Samplers that we lack, each with the value that turns it off.
const MISSING: [(&str, f64); 3] = [("mirostat", 0.0), ("dynatemp_range", 0.0), ("top_n_sigma", 0.0)];

#[derive(Default, Deserialize)]
pub(crate) struct Settings {
    temperature: Option<f32>,
    top_k: Option<i64>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    typical_p: Option<f32>,
    repeat_penalty: Option<f32>,
    repetition_penalty: Option<f32>,
    repeat_last_n: Option<i64>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    xtc_probability: Option<f32>,
    xtc_threshold: Option<f32>,
    dry_multiplier: Option<f32>,
    dry_base: Option<f32>,
    dry_allowed_length: Option<usize>,
    dry_penalty_last_n: Option<i64>,
    dry_sequence_breakers: Option<Vec<String>>,
    seed: Option<i128>,
    logit_bias: Option<Json>,
    ignore_eos: Option<bool>,
    stop: Option<Strings>,
    stop_sequences: Option<Vec<String>>,
    n_predict: Option<i64>,
    max_tokens: Option<i64>,
    max_completion_tokens: Option<i64>,
    max_output_tokens: Option<i64>,
    json_schema: Option<Json>,
    grammar: Option<String>,
    regex: Option<String>,
    response_format: Option<Json>,
    n_cmpl: Option<usize>,
    n: Option<usize>,
    id_slot: Option<i64>,
    pub stream: Option<bool>,
    pub cache_prompt: Option<bool>,
    pub chat_template_kwargs: Option<Map<String, Json>>,
    pub reasoning_format: Option<String>,
    pub thinking_budget_tokens: Option<i64>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Strings {
    One(String),
    Many(Vec<String>),
}

impl Settings {
    pub fn refuse_missing(body: &Json) -> Result<()> {
        match MISSING.iter().find(|(name, off)| body[name].as_f64().is_some_and(|value| value > *off)) {
            Some((name, _)) => Err(Error::unsupported(name)),
            None if body["lora"].as_array().is_some_and(|list| !list.is_empty()) => {
                Err(Error::unsupported("lora in a request"))
            }
            None => Ok(()),
        }
    }

    /// `None` if the request leaves it to the server. A negative number is no limit.
    pub fn max_tokens(&self) -> Option<usize> {
        let given =
            self.n_predict.or(self.max_completion_tokens).or(self.max_output_tokens).or(self.max_tokens);
        given.and_then(|most| most.try_into().ok())
    }

    pub fn choices(&self) -> usize {
        self.n_cmpl.or(self.n).unwrap_or(1)
    }

    pub fn slot(&self) -> Option<usize> {
        self.id_slot.and_then(|slot| slot.try_into().ok())
    }

    pub fn style(&self, model: &Model) -> Result<Style> {
        let stops = match &self.stop {
            Some(Strings::One(stop)) => vec![stop.clone()],
            Some(Strings::Many(stops)) => stops.clone(),
            None => self.stop_sequences.clone().unwrap_or_default(),
        };
        let sampling = self.sampling(model)?;
        for (name, strings) in [("stop", &stops), ("dry_sequence_breakers", &sampling.dry_breakers)] {
            if strings.len() > MOST_STRINGS || strings.iter().any(|text| text.len() > MOST_STRING_BYTES) {
                return Err(Error::invalid(format_args!(
                    "{name} takes up to {MOST_STRINGS} strings of up to {MOST_STRING_BYTES} bytes"
                )));
            }
        }
        Ok(Style { stops, ignore_end_of_turn: self.ignore_eos == Some(true), ..Style::new(sampling) })
    }

    /// `format` is an API's own way to ask for JSON.
    pub fn constraint(&self, format: Option<&Json>) -> Result<Option<Constraint>> {
        let text = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let mut given = [
            format
                .or(self.response_format.as_ref())
                .map(schema_of)
                .transpose()?
                .flatten()
                .map(Constraint::JsonSchema),
            self.json_schema.clone().map(Constraint::JsonSchema),
            text(&self.grammar).map(Constraint::Gbnf),
            text(&self.regex).map(Constraint::Regex),
        ]
        .into_iter()
        .flatten();
        match (given.next(), given.next()) {
            (first, None) => Ok(first),
            _ => Err(Error::invalid("give only one of response_format, json_schema, grammar and regex")),
        }
    }

    fn sampling(&self, model: &Model) -> Result<SamplingParams> {
        let usual = &model.description.sampling;
        let count =
            |given: Option<i64>, usual| given.map_or(usual, |count| count.try_into().unwrap_or(usize::MAX));
        Ok(SamplingParams {
            temperature: self.temperature.unwrap_or(usual.temperature),
            top_k: count(self.top_k, usual.top_k),
            top_p: self.top_p.unwrap_or(usual.top_p),
            min_p: self.min_p.unwrap_or(usual.min_p),
            typical_p: self.typical_p.unwrap_or(usual.typical_p),
            repeat_penalty: self.repeat_penalty.or(self.repetition_penalty).unwrap_or(usual.repeat_penalty),
            repeat_last_n: count(self.repeat_last_n, usual.repeat_last_n),
            presence_penalty: self.presence_penalty.unwrap_or(usual.presence_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(usual.frequency_penalty),
            xtc_probability: self.xtc_probability.unwrap_or(usual.xtc_probability),
            xtc_threshold: self.xtc_threshold.unwrap_or(usual.xtc_threshold),
            dry_multiplier: self.dry_multiplier.unwrap_or(usual.dry_multiplier),
            dry_base: self.dry_base.unwrap_or(usual.dry_base),
            dry_allowed_length: self.dry_allowed_length.unwrap_or(usual.dry_allowed_length),
            dry_last_n: count(self.dry_penalty_last_n, usual.dry_last_n),
            dry_breakers: self.dry_sequence_breakers.as_ref().unwrap_or(&usual.dry_breakers).clone(),
            seed: match self.seed {
                // llama.cpp's clients send the second for the first.
                Some(-1 | 0xffff_ffff) => None,
                seed => seed.map(|seed| seed as u64).or(usual.seed),
            },
            logit_bias: [usual.logit_bias.clone(), self.biases(model)?].concat(),
        })
    }

    /// An object or a list of pairs. A key is a token's id or a text, and `false` bans it.
    fn biases(&self, model: &Model) -> Result<Vec<(u32, f32)>> {
        let malformed = || Error::invalid("logit_bias maps token ids or texts to numbers or false");
        let pairs = match &self.logit_bias {
            None => Vec::new(),
            Some(Json::Object(map)) => map
                .iter()
                .map(|(key, bias)| (key.parse::<u64>().map_or_else(|_| json!(key), Json::from), bias))
                .collect(),
            Some(Json::Array(list)) => list.iter().map(|pair| (pair[0].clone(), &pair[1])).collect(),
            Some(_) => return Err(malformed()),
        };
        let mut biases = Vec::new();
        for (key, bias) in pairs {
            let bias =
                if *bias == false { f32::NEG_INFINITY } else { bias.as_f64().ok_or_else(malformed)? as f32 };
            let tokens = match &key {
                Json::String(text) => {
                    model.tokenizer().encode(text, EncodeOptions { add_special: false, parse_special: true })
                }
                id => vec![id.as_u64().and_then(|id| id.try_into().ok()).ok_or_else(malformed)?],
            };
            biases.extend(tokens.into_iter().map(|token| (token, bias)));
            if biases.len() > model.vocabulary {
                return Err(Error::invalid("logit_bias names more tokens than the vocabulary has"));
            }
        }
        Ok(biases)
    }
}

/// The schema that a format asks for, in the shape of any of the APIs.
fn schema_of(format: &Json) -> Result<Option<Json>> {
    let schema = [&format["json_schema"]["schema"], &format["schema"]]
        .into_iter()
        .find(|schema| !schema.is_null())
        .cloned();
    match format["type"].as_str() {
        Some("text") => Ok(None),
        None if format.as_object().is_some_and(Map::is_empty) => Ok(None),
        Some("json_object") => Ok(schema.or(Some(json!({"type": "object"})))),
        Some("json_schema") if schema.is_some() => Ok(schema),
        Some("json_schema") => Err(Error::invalid("the format json_schema needs a schema")),
        _ => Err(Error::invalid("a format's type is text, json_object or json_schema")),
    }
}
