//! A model, its tokenizer, and the service that its callers share.

use std::path::PathBuf;

use llamero::{EncodeOptions, HubModel, Message, Pooling, Service, ServiceStats};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::calls::{abandonable, detached, while_dropping};
use crate::embedding::Embeddings;
use crate::error::{Result, choose};
use crate::locked::Locked;
use crate::numbers::Numbers;
use crate::options;
use crate::session::Session;
use crate::stream::Stream;

/// Downloads what the hub's cache lacks, and returns the model's path.
#[pyfunction]
pub fn fetch(py: Python<'_>, name: String, file: Option<String>) -> Result<PathBuf> {
    abandonable(py, move || Ok(file.into_iter().fold(HubModel::new(name), HubModel::file).fetch(|_| ())?))
}

#[pyclass(frozen, module = "llamero._native")]
pub struct Model {
    model: Locked<llamero::Model>,
    /// It starts at the first request, which leaves a GPU's memory to a caller who only wants sessions.
    service: Locked<Option<Service>>,
}

#[derive(IntoPyObject)]
struct Info {
    architecture: String,
    parameters: u64,
    size_bytes: u64,
    vocabulary_size: usize,
    trained_context: usize,
    has_chat_template: bool,
    gpu_layers: usize,
    total_layers: usize,
    devices: Vec<String>,
}

#[derive(IntoPyObject)]
struct Stats {
    queued: usize,
    running: usize,
    batches: u64,
    prompt_tokens: u64,
    reused_tokens: u64,
    generated_tokens: u64,
}

impl Model {
    fn get(&self, py: Python<'_>) -> Result<llamero::Model> {
        detached(py, || self.model.with(|model| Ok(model.clone())))
    }

    fn service(&self, model: &llamero::Model) -> Result<Service> {
        self.service.with(|service| match service {
            Some(service) => Ok(service.clone()),
            None => Ok(service.insert(Service::new(llamero::Session::new(model)?)?).clone()),
        })
    }

    fn end(&self) {
        drop((self.service.close(), self.model.close()));
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        while_dropping(|| self.end());
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, options: &Bound<'_, PyDict>) -> Result<Self> {
        let options = options::for_model(options)?;
        let model = abandonable(py, move || Ok(llamero::Model::open_with(path, &options)?))?;
        Ok(Self { model: Locked::new("model", model), service: Locked::new("model", None) })
    }

    fn info(&self, py: Python<'_>) -> Result<Info> {
        let model = self.get(py)?;
        let placement = model.placement();
        Ok(Info {
            architecture: model.architecture().to_owned(),
            parameters: model.parameters(),
            size_bytes: model.size_bytes(),
            vocabulary_size: model.vocabulary_size(),
            trained_context: model.trained_context(),
            has_chat_template: model.tokenizer().has_chat_template(),
            gpu_layers: placement.gpu_layers,
            total_layers: placement.total_layers,
            devices: placement.devices.iter().map(|device| device.name.clone()).collect(),
        })
    }

    fn stats(&self, py: Python<'_>) -> Result<Stats> {
        let stats = detached(py, || self.service.with(|service| Ok(service.as_ref().map(Service::stats))))?;
        let ServiceStats { queued, running, batches, prompt_tokens, reused_tokens, generated_tokens, .. } =
            stats.unwrap_or_default();
        Ok(Stats { queued, running, batches, prompt_tokens, reused_tokens, generated_tokens })
    }

    fn tokenize(
        &self,
        py: Python<'_>,
        text: &str,
        add_special: bool,
        parse_special: bool,
    ) -> Result<Vec<u32>> {
        let (model, options) =
            (self.get(py)?, EncodeOptions::new().add_special(add_special).parse_special(parse_special));
        detached(py, || Ok(model.tokenizer().encode_with(text, &options)))
    }

    fn tokenize_chat(&self, py: Python<'_>, turns: Vec<(String, String)>) -> Result<Vec<u32>> {
        let (model, turns) =
            (self.get(py)?, turns.into_iter().map(|(role, content)| Message::new(role, content)));
        detached(py, || Ok(model.tokenizer().encode_chat(&Vec::from_iter(turns))?))
    }

    fn detokenize(&self, py: Python<'_>, tokens: Numbers<u32>) -> Result<String> {
        Ok(self.get(py)?.tokenizer().decode(&tokens.0))
    }

    fn reply(&self, py: Python<'_>, prompt: Numbers<u32>, options: &Bound<'_, PyDict>) -> Result<Stream> {
        let model = self.get(py)?;
        let options = options::for_reply(options, model.sampling())?;
        detached(py, || Stream::from_service(&self.service(&model)?, &prompt.0, options))
    }

    fn embed(
        &self,
        py: Python<'_>,
        texts: Vec<Numbers<u32>>,
        pooling: Option<&str>,
        normalize: bool,
    ) -> Result<Embeddings> {
        const POOLINGS: [(&str, Pooling); 4] = [
            ("mean", Pooling::Mean),
            ("first", Pooling::First),
            ("last", Pooling::Last),
            ("none", Pooling::None),
        ];
        let model = self.get(py)?;
        let pooling = match (pooling, model.pooling()) {
            (Some(name), _) => choose("pooling", name, &POOLINGS)?,
            (None, Pooling::None) => Pooling::Mean,
            (None, own) => own,
        };
        detached(py, || {
            let service = self.service(&model)?;
            let started = texts.iter().map(|text| service.embed(&text.0, pooling));
            Ok(Embeddings::new(started.collect::<llamero::Result<_>>()?, normalize))
        })
    }

    fn session(&self, py: Python<'_>, options: &Bound<'_, PyDict>) -> Result<Session> {
        let (model, options) = (self.get(py)?, options::for_session(options)?);
        detached(py, || Session::new(llamero::Session::with_options(&model, &options)?))
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.end());
    }
}
