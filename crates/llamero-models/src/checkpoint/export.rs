//! Writes a checkpoint as a GGUF file, a few megabytes at a time.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::thread;

use llamero_gguf::{Gguf, Writer};

use super::importance::{self, Importance};
use super::quantize::{self, Plan};
use super::stored::StoredTensor;
use super::{Checkpoint, Error, OpenOptions, Quantization, hub};

/// About how many values a step gives each core: a small fraction of a second's work.
const STEP_VALUES: usize = 1 << 20;
/// The revision of the block formats, which llama.cpp records in every file.
const QUANTIZATION_VERSION: u32 = 2;

/// What to change in a model as it is written.
#[derive(Debug, Clone, Default)]
pub struct ExportOptions {
    /// The types of the matrices. Without it, they keep theirs.
    pub quant: Option<Quantization>,
    /// An importance matrix to guide the rounding.
    pub importance: Option<PathBuf>,
    /// Whether tensors that are already quantized may change their type.
    pub requantize: bool,
}

/// A GGUF file in the making. Dropping it before [`finish`](Self::finish) leaves nothing behind.
#[derive(Debug)]
pub struct Export {
    /// The tensors that are not complete, with the next one last.
    pending: Vec<StoredTensor>,
    /// The rows of the next tensor that are written.
    rows_done: usize,
    importance: Option<Importance>,
    writer: Writer,
    buffer: Vec<u8>,
    pub(super) step_values: usize,
    /// The bytes of tensor data that are written.
    pub written: u64,
    /// The bytes of tensor data in all.
    pub total: u64,
}

impl Export {
    /// Opens the model at `source`, settles every type, and writes the header.
    pub fn start(source: &Path, output: &Path, options: &ExportOptions) -> Result<Self, Error> {
        let checkpoint = Checkpoint::open(source, OpenOptions { mmap: false, quant: None })?;
        let mut inputs = Vec::from_iter(options.importance.clone());
        if !source.is_dir() && !hub::is_safetensors(source) {
            inputs.extend(Gguf::files(source)?);
        }
        check_replaceable(output, &inputs)?;
        Self::of(checkpoint, output, options)
    }

    pub(super) fn of(
        mut checkpoint: Checkpoint,
        output: &Path,
        options: &ExportOptions,
    ) -> Result<Self, Error> {
        let mut importance = options.importance.as_deref().map(Importance::open).transpose()?;
        let is_coarse = |target: Quantization| target.body().is_quantized() && target != Quantization::Q8_0;
        if !options.quant.is_some_and(is_coarse) && importance.take().is_some() {
            tracing::warn!(
                "the importance matrix is ignored, because nothing is being rounded to fewer than 8 bits"
            );
        }
        if let Some(target) = options.quant {
            let plan = Plan { target, guided: importance.is_some(), requantize: options.requantize };
            quantize::apply(&mut checkpoint, plan)?;
            importance::forget(&mut checkpoint.metadata);
        } else {
            quantize::widen_exact_tensors(&mut checkpoint);
        }
        if let Some(importance) = &importance {
            importance.check(&checkpoint)?;
            importance.describe(&mut checkpoint.metadata);
        }
        checkpoint.metadata.insert("general.quantization_version", QUANTIZATION_VERSION);

        let infos = Vec::from_iter(checkpoint.tensors().cloned());
        Ok(Self {
            writer: Writer::create(output, &checkpoint.metadata, &infos)?,
            pending: checkpoint.tensors.into_values().rev().collect(),
            rows_done: 0,
            importance,
            buffer: Vec::new(),
            step_values: STEP_VALUES * thread::available_parallelism().map_or(1, usize::from),
            written: 0,
            total: infos.iter().map(|info| info.byte_len() as u64).sum(),
        })
    }

    /// Writes the next piece. Returns `false` if there was none left.
    pub fn advance(&mut self) -> Result<bool, Error> {
        let Some(tensor) = self.pending.last() else { return Ok(false) };
        let step_rows = self.step_values.div_ceil(tensor.info.row_len().max(1));
        let end = tensor.row_count().min(self.rows_done + step_rows);
        let importance = self.importance.as_ref().and_then(|importance| importance.of(&tensor.info));
        tensor.read_rows(self.rows_done..end, importance, &mut self.buffer)?;
        self.writer.append(&self.buffer)?;
        self.written += self.buffer.len() as u64;
        self.rows_done = end;
        if end == tensor.row_count() {
            self.pending.pop();
            self.rows_done = 0;
        }
        Ok(true)
    }

    /// Writes what is left, and puts the file at its path in place of any that was there.
    pub fn finish(mut self) -> Result<(), Error> {
        while self.advance()? {}
        Ok(self.writer.finish()?)
    }
}

/// A slip in the order of two paths must not cost the original weights, or any file of another kind.
fn check_replaceable(output: &Path, inputs: &[PathBuf]) -> Result<(), Error> {
    let Ok(existing) = output.canonicalize() else { return Ok(()) };
    let mut magic = Vec::new();
    let mut read_magic = || File::open(&existing)?.take(4).read_to_end(&mut magic);
    let what = if inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == existing)) {
        "its own input"
    } else if !existing.is_file() || read_magic().is_err() || !b"GGUF".starts_with(&magic) {
        "something that is not a GGUF file"
    } else {
        return Ok(());
    };
    Err(Error::Overwrite { path: output.to_owned(), what })
}
