//! Loading a model.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use llamero_engine::sampling::SamplingParams;
use llamero_models::checkpoint::{Checkpoint, OpenOptions};
use llamero_text::GrammarCache;

use crate::error::Internal;
use crate::placement::{Placed, Planning, Settings};
use crate::{HubModel, Placement, Quantization, Result, RopeOptions, Sampling, SessionOptions, Tokenizer};

/// How to load a [`Model`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ModelOptions {
    pub(crate) open: OpenOptions,
    pub(crate) placement: Settings,
    adapters: Vec<(PathBuf, f32)>,
    rope: RopeOptions,
    chat_template: Option<String>,
    stage: Option<Range<usize>>,
}

impl ModelOptions {
    /// Maps the files, keeps the weights in their stored types, and uses a GPU as far as that is faster.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to map the files (the default) or read them into memory.
    pub fn mmap(mut self, mmap: bool) -> Self {
        self.open.mmap = mmap;
        self
    }

    /// Converts floating-point matrices while loading. A model that is already quantized stays as it is.
    pub fn quantize(mut self, quantization: Quantization) -> Self {
        self.open.quant = Some(quantization);
        self
    }

    /// Adds the LoRA adapter in a GGUF file, `scale` times as strong as it was trained. Adapters add up.
    pub fn adapter(mut self, path: impl Into<PathBuf>, scale: f32) -> Self {
        self.adapters.push((path.into(), scale));
        self
    }

    /// Replaces the file's settings for the rotary embedding, usually to reach a longer context.
    pub fn rope(self, rope: RopeOptions) -> Self {
        Self { rope, ..self }
    }

    /// Replaces the model's chat template with this Jinja source.
    pub fn chat_template(self, source: impl Into<String>) -> Self {
        Self { chat_template: Some(source.into()), ..self }
    }

    /// Loads only these blocks, as one of several [stages](crate::stages).
    pub fn stage(self, blocks: Range<usize>) -> Self {
        Self { stage: Some(blocks), ..self }
    }

    /// The model at `path`, as these options make it.
    pub(crate) fn checkpoint(&self, path: &Path) -> Result<Checkpoint> {
        let open = || {
            let mut checkpoint = Checkpoint::open(path, self.open)?;
            for (adapter, scale) in &self.adapters {
                checkpoint.add_adapter(adapter, *scale, self.open.mmap)?;
            }
            checkpoint.stage = self.stage.clone();
            checkpoint.override_rope(&self.rope)?;
            if let Some(context) = self.placement.session.given_context() {
                checkpoint.limit_context(context)?;
            }
            Ok(checkpoint)
        };
        open().map_err(|error: llamero_models::checkpoint::Error| error.public())
    }
}

/// Weights and their tokenizer. Clones share both.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub placed: Placed,
    pub planned_session: SessionOptions,
    /// Tells saved state of these weights from that of others.
    pub fingerprint: u64,
    pub grammars: Arc<GrammarCache>,
    sampling: Sampling,
    tokenizer: Tokenizer,
    architecture: String,
    parameters: u64,
    size: u64,
}

impl Model {
    /// Loads a GGUF file, any shard of one, or a Hugging Face safetensors folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &ModelOptions::new())
    }

    /// Loads `OWNER/REPO[:QUANT]` from the Hugging Face hub or its cache. [`HubModel`] also reports progress.
    pub fn from_hub(name: &str) -> Result<Self> {
        Self::open(HubModel::new(name).fetch(|_| {})?)
    }

    /// Like [`Model::open`], with options.
    pub fn open_with(path: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        Self::load(&options.checkpoint(path.as_ref())?, options)
    }

    /// Random weights, for measuring speed with no file. `name` is `1b` (the shape of Llama 3.2 1B) or `7b` (Llama 2
    /// 7B), a colon, and a weight type, `q4_k_m` or `q5_k_m`.
    ///
    /// Each matrix is made as it is placed, so those that go to a GPU are never in host memory together.
    pub(crate) fn synthetic(name: &str, options: &ModelOptions) -> Result<Self> {
        let mut checkpoint = Checkpoint::synthetic(name).map_err(Internal::public)?;
        checkpoint.stage = options.stage.clone();
        // There is no file to run from, should the weights not fit.
        Self::load(&checkpoint, &options.clone().mmap(false))
    }

    pub(crate) fn load(checkpoint: &Checkpoint, options: &ModelOptions) -> Result<Self> {
        let size = checkpoint.tensors().map(|info| info.byte_len() as u64).sum();
        let parameters = checkpoint.tensors().map(|info| info.shape.iter().product::<usize>() as u64).sum();

        let fingerprint = checkpoint.fingerprint().map_err(Internal::public)?;
        // This says best why a file is no model, so it comes before the tokenizer.
        let (planning, metadata) = (Planning::new(checkpoint, fingerprint, options)?, checkpoint.metadata());
        let mut tokenizer = Tokenizer::from_metadata(metadata)?;
        options.chat_template.iter().try_for_each(|source| tokenizer.replace_template(source))?;
        let placed = planning.load()?;
        let grammars = GrammarCache::new(tokenizer.inner.clone(), placed.network.spec().vocabulary);
        Ok(Self(Arc::new(Loaded {
            placed,
            planned_session: options.placement.session.clone(),
            fingerprint,
            grammars: Arc::new(grammars),
            sampling: Sampling(SamplingParams::recommended(metadata)),
            tokenizer,
            architecture: metadata
                .required::<&str>("general.architecture")
                .map_err(Internal::public)?
                .to_owned(),
            parameters,
            size,
        })))
    }

    /// The model's tokenizer and chat template.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.tokenizer
    }

    /// The default settings, with those that the model's file recommends in their place.
    pub fn sampling(&self) -> Sampling {
        self.0.sampling.clone()
    }

    /// Where its layers are.
    pub fn placement(&self) -> &Placement {
        &self.0.placed.placement
    }

    /// The model's family, by its name in GGUF, such as `llama`.
    pub fn architecture(&self) -> &str {
        &self.0.architecture
    }

    /// The number of logits in a row.
    pub fn vocabulary_size(&self) -> usize {
        self.0.placed.network.spec().vocabulary
    }

    /// The context length that the model was trained for.
    pub fn trained_context(&self) -> usize {
        self.0.placed.network.spec().trained_context
    }

    /// The number of weights.
    pub fn parameters(&self) -> u64 {
        self.0.parameters
    }

    /// The bytes that the weights take, after any quantization.
    pub fn size_bytes(&self) -> u64 {
        self.0.size
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("architecture", &self.architecture())
            .field("parameters", &self.parameters())
            .finish_non_exhaustive()
    }
}
