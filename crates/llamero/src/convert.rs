//! Writing a model as a GGUF file, in its own types or in others.

use std::path::{Path, PathBuf};

use llamero_models::checkpoint::{Export, ExportOptions};

use crate::error::Internal;
use crate::{Quantization, Result};

/// What a [`Conversion`] changes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConvertOptions(ExportOptions);

impl ConvertOptions {
    /// Matrices keep their types. Norms, biases and other small tensors are written as `f32`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the matrices other types.
    pub fn quantize(mut self, quantization: Quantization) -> Self {
        self.0.quant = Some(quantization);
        self
    }

    /// Rounds most carefully the weights whose inputs are large, according to a file from `llama-imatrix`.
    pub fn importance_matrix(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.importance = Some(path.into());
        self
    }

    /// Whether a quantized tensor may get another type, which adds a second error to its first. By default that
    /// is an error, except that MXFP4 tensors are copied.
    pub fn allow_requantize(mut self, allow: bool) -> Self {
        self.0.requantize = allow;
        self
    }
}

/// A GGUF file that is being written, with little memory and on all cores.
///
/// The file appears when it is [finished](Conversion::finish). Dropping the conversion leaves nothing behind.
///
/// ```no_run
/// use llamero::{Conversion, ConvertOptions, Quantization};
///
/// let options = ConvertOptions::new().quantize(Quantization::Q4KM);
/// let mut conversion = Conversion::start("SmolLM2-135M-Instruct", "smol.gguf", &options)?;
/// while conversion.advance()? {
///     eprint!("\r{} of {} bytes", conversion.written_bytes(), conversion.total_bytes());
/// }
/// conversion.finish()?;
/// # Ok::<(), llamero::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Conversion(Export);

impl Conversion {
    /// Opens a GGUF file, any shard of one, or a Hugging Face safetensors folder, and checks the options against it.
    ///
    /// If `output` exists, it must be a GGUF file, and not one of the inputs.
    pub fn start(
        source: impl AsRef<Path>,
        output: impl AsRef<Path>,
        options: &ConvertOptions,
    ) -> Result<Self> {
        Export::start(source.as_ref(), output.as_ref(), &options.0).map(Self).map_err(Internal::public)
    }

    /// Writes a few more megabytes. Returns `false` if there were none left.
    pub fn advance(&mut self) -> Result<bool> {
        self.0.advance().map_err(Internal::public)
    }

    /// The bytes of weights that have been written.
    pub fn written_bytes(&self) -> u64 {
        self.0.written
    }

    /// The bytes of weights that the file will have.
    pub fn total_bytes(&self) -> u64 {
        self.0.total
    }

    /// Writes what is left, and puts the file at its path in place of any that was there.
    pub fn finish(self) -> Result<()> {
        self.0.finish().map_err(Internal::public)
    }
}
