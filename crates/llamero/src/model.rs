//! Loading a model.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use llamero_models::checkpoint::{Checkpoint, OpenOptions};
use llamero_tensor::Tensor;

use crate::error::Internal;
use crate::memory::{mebibytes, weights_fit};
use crate::placement::Settings;
use crate::{DType, Error, ErrorKind, HubModel, Placement, Result, Tokenizer, backends, platform};

/// How to load a [`Model`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ModelOptions {
    pub(crate) open: OpenOptions,
    pub(crate) placement: Settings,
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

    /// Converts floating-point matrices to `dtype` while loading. A model that is already quantized stays as it is.
    pub fn quantize(mut self, dtype: DType) -> Self {
        self.open.quant = Some(dtype);
        self
    }
}

/// Weights and their tokenizer. Clones share both.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub network: Arc<dyn llamero_models::Model>,
    pub keep_packed: bool,
    /// The memory that is left once the weights are resident, which they become only on first use.
    pub memory_left: Option<u64>,
    /// Tells saved state of these weights from that of others.
    pub fingerprint: u64,
    placement: Placement,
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
        Self::load(&Checkpoint::open(path.as_ref(), options.open).map_err(Internal::public)?, options)
    }

    /// Random weights, for measuring speed with no file. `name` is `1b` (the shape of Llama 3.2 1B) or `7b` (Llama 2
    /// 7B), a colon, and a weight type, `q4_k_m` or `q5_k_m`.
    ///
    /// Each matrix is made as it is placed, so those that go to a GPU are never in host memory together.
    pub fn synthetic(name: &str, options: &ModelOptions) -> Result<Self> {
        // There is no file to run from, should the weights not fit.
        Self::load(&Checkpoint::synthetic(name).map_err(Internal::public)?, &options.clone().mmap(false))
    }

    pub(crate) fn load(checkpoint: &Checkpoint, options: &ModelOptions) -> Result<Self> {
        let size = checkpoint.tensors().map(|info| info.byte_len() as u64).sum();
        let parameters = checkpoint.tensors().map(|info| info.shape.iter().product::<usize>() as u64).sum();

        let available = platform::available_memory();
        let shortage = available.filter(|&available| !weights_fit(size, available));
        if let Some(available) = shortage {
            report_shortage(size, available, options)?;
        }
        let keep_packed = shortage.is_none();
        let backend = backends::cpu(1, keep_packed)?.backend;
        let network = llamero_models::load(checkpoint, &mut |weight| {
            Ok(Tensor::weight(&*backend, weight.dtype, weight.shape, weight.read()?)?)
        });
        let network = network.map_err(Internal::public)?;
        let total_layers = network.spec().layers.len() + 1;
        let placement = Placement {
            gpu_layers: 0,
            total_layers,
            context: network.spec().trained_context,
            devices: Vec::new(),
            host: crate::DeviceUse {
                name: "CPU".to_owned(),
                layers: total_layers,
                weight_bytes: size,
                ..Default::default()
            },
            reasons: vec!["this build has no GPU back end".to_owned()],
        };
        let metadata = checkpoint.metadata();
        Ok(Self(Arc::new(Loaded {
            network: network.into(),
            placement,
            keep_packed,
            // Weights that stay in the file still compete with state, for the page cache.
            memory_left: available
                .map(|available| if keep_packed { available - size } else { available / 2 }),
            fingerprint: checkpoint.fingerprint().map_err(Internal::public)?,
            tokenizer: Tokenizer::from_metadata(metadata)?,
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

    /// Where its layers are.
    pub fn placement(&self) -> &Placement {
        &self.0.placement
    }

    /// The model's family, by its name in GGUF, such as `llama`.
    pub fn architecture(&self) -> &str {
        &self.0.architecture
    }

    /// The number of logits in a row.
    pub fn vocabulary_size(&self) -> usize {
        self.0.network.spec().vocabulary
    }

    /// The context length that the model was trained for.
    pub fn trained_context(&self) -> usize {
        self.0.network.spec().trained_context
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

/// Weights that do not fit in memory can run from a mapped file, and in no other way.
fn report_shortage(size: u64, available: u64, options: &ModelOptions) -> Result<()> {
    let shortage = format!(
        "the weights ({}) leave no room in the available memory ({})",
        mebibytes(size),
        mebibytes(available)
    );
    if !options.open.mmap || options.open.quant.is_some() {
        let advice = "a mapped GGUF file can run without being copied";
        return Err(Error::new(ErrorKind::OutOfMemory, format_args!("{shortage}; {advice}")));
    }
    tracing::warn!("{shortage}, so they run from the mapped file, which is slower");
    Ok(())
}
