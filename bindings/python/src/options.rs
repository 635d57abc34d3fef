//! From keyword arguments to the library's builders. `None` leaves a default.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use llamero::{GpuLayers, Grammar, ModelOptions, ReplyOptions, Sampling, SessionOptions};
use pyo3::conversion::FromPyObjectOwned;
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::error::{Failure, Result, invalid};

/// One keyword argument.
struct Given<'py> {
    name: String,
    value: Bound<'py, PyAny>,
}

impl<'py> Given<'py> {
    fn all(keywords: &Bound<'py, PyDict>) -> impl Iterator<Item = Self> {
        let given = keywords.iter().filter(|(_, value)| !value.is_none());
        given.map(|(name, value)| Self { name: name.to_string(), value })
    }

    fn get<T: FromPyObjectOwned<'py>>(&self) -> Result<T> {
        self.value.extract::<T>().map_err(|error| {
            let (error, py): (PyErr, _) = (error.into(), self.value.py());
            match error.is_instance_of::<PyOverflowError>(py) {
                true => invalid(format_args!("{} cannot be {}", self.name, self.value)),
                false => PyTypeError::new_err(format!("{}: {}", self.name, error.value(py))).into(),
            }
        })
    }

    fn parse<T: FromStr<Err: Display>>(&self) -> Result<T> {
        self.value.to_string().parse().map_err(|cause| invalid(format_args!("{}: {cause}", self.name)))
    }

    /// One string, or several.
    fn strings(&self) -> Result<Vec<String>> {
        if self.value.is_instance_of::<PyString>() { Ok(vec![self.get()?]) } else { self.get() }
    }

    fn unknown(&self) -> Failure {
        PyTypeError::new_err(format!("there is no option named {:?}", self.name)).into()
    }
}

/// Options that are given to a model also plan its sessions.
pub fn for_model(keywords: &Bound<'_, PyDict>) -> Result<ModelOptions> {
    const USUAL_SEQUENCES: usize = 4;
    let (mut model, mut session) =
        (ModelOptions::new(), SessionOptions::new().max_sequences(USUAL_SEQUENCES));
    for given in Given::all(keywords) {
        model = match given.name.as_str() {
            "gpu_layers" => model.gpu_layers(given.parse::<GpuLayers>()?),
            "devices" => model.devices(given.strings()?),
            "tensor_split" => model.tensor_split(given.get::<Vec<f64>>()?),
            "cpu_moe" => model.cpu_moe(given.get()?),
            "vram_limit" => model.vram_limit(given.get()?),
            "mmap" => model.mmap(given.get()?),
            "quantize" => model.quantize(given.parse()?),
            "chat_template" => model.chat_template(given.get::<String>()?),
            "adapters" => {
                let adapters = given.get::<Vec<(PathBuf, f32)>>()?;
                adapters.into_iter().fold(model, |model, (path, scale)| model.adapter(path, scale))
            }
            _ => {
                session = size_session(session, given)?;
                model
            }
        };
    }
    Ok(model.plan_for(session))
}

pub fn for_session(keywords: &Bound<'_, PyDict>) -> Result<SessionOptions> {
    Given::all(keywords).try_fold(SessionOptions::new(), size_session)
}

fn size_session(session: SessionOptions, given: Given<'_>) -> Result<SessionOptions> {
    Ok(match given.name.as_str() {
        "context" => session.context(given.get()?),
        "threads" => session.threads(given.get()?),
        "batch_size" => session.batch_size(given.get()?),
        "max_sequences" => session.max_sequences(given.get()?),
        "checkpoints" => session.checkpoints(given.get()?),
        "key_type" => session.key_type(given.parse()?),
        "value_type" => session.value_type(given.parse()?),
        _ => return Err(given.unknown()),
    })
}

/// `sampling` is the model's own.
pub fn for_reply(keywords: &Bound<'_, PyDict>, mut sampling: Sampling) -> Result<ReplyOptions> {
    let (mut reply, mut grammars) = (ReplyOptions::new(), Vec::new());
    for given in Given::all(keywords) {
        match given.name.as_str() {
            "max_tokens" => reply = reply.max_tokens(given.get()?),
            "stop" => reply = given.strings()?.into_iter().fold(reply, ReplyOptions::stop),
            "ignore_end" => reply = reply.ignore_end_of_turn(given.get()?),
            "json_schema" => grammars.push(Grammar::json_schema(&json(&given.value)?)?),
            "regex" => grammars.push(Grammar::regex(given.get::<String>()?)),
            "gbnf" => grammars.push(Grammar::gbnf(given.get::<String>()?)),
            _ => sampling = sample(sampling, &given)?,
        }
    }
    if grammars.len() > 1 {
        return Err(invalid("give only one of json_schema, regex and gbnf"));
    }
    Ok(grammars.into_iter().fold(reply.sampling(sampling), ReplyOptions::grammar))
}

fn json(value: &Bound<'_, PyAny>) -> PyResult<String> {
    value.extract().or_else(|_| value.py().import("json")?.call_method1("dumps", (value,))?.extract())
}

fn sample(sampling: Sampling, given: &Given<'_>) -> Result<Sampling> {
    Ok(match given.name.as_str() {
        "temperature" => sampling.temperature(given.get()?),
        "top_k" => sampling.top_k(given.get()?),
        "top_p" => sampling.top_p(given.get()?),
        "min_p" => sampling.min_p(given.get()?),
        "typical_p" => sampling.typical_p(given.get()?),
        "repeat_penalty" => sampling.repeat_penalty(given.get()?),
        "repeat_last_n" => sampling.repeat_last_n(given.get()?),
        "presence_penalty" => sampling.presence_penalty(given.get()?),
        "frequency_penalty" => sampling.frequency_penalty(given.get()?),
        "xtc_probability" => sampling.xtc_probability(given.get()?),
        "xtc_threshold" => sampling.xtc_threshold(given.get()?),
        "dry_multiplier" => sampling.dry_multiplier(given.get()?),
        "dry_base" => sampling.dry_base(given.get()?),
        "dry_allowed_length" => sampling.dry_allowed_length(given.get()?),
        "dry_last_n" => sampling.dry_last_n(given.get()?),
        "dry_breakers" => sampling.dry_breakers(given.strings()?),
        "seed" => sampling.seed(given.get()?),
        "logit_bias" => {
            let biases = given.get::<HashMap<u32, f32>>()?;
            biases.into_iter().fold(sampling, |sampling, (token, bias)| sampling.logit_bias(token, bias))
        }
        _ => return Err(given.unknown()),
    })
}
