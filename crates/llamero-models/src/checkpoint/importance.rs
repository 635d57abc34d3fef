//! Importance matrices, as `llama-imatrix` writes them: the mean square of each input of each matrix.
//!
//! The GGUF form has two tensors for a matrix: `NAME.in_sum2`, a row of sums for each expert, and `NAME.counts`, the
//! number of terms in each row. The older form has these parts, in which a list starts with an `i32` length:
//!
//! | Part | Content |
//! |---|---|
//! | A list of entries | Each has a name (a list of bytes), an `i32` count, and a list of `f32` sums |
//! | Optionally | The number of chunks of text as an `i32`, and the text's name |

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use llamero_gguf::{FileRange, Gguf, Metadata, TensorInfo, diagnose_download, printable};

use super::{Checkpoint, EMBEDDING, Error};

const KEY_PREFIX: &str = "quantize.imatrix.";

#[derive(Debug)]
pub(super) struct Importance {
    path: PathBuf,
    /// For each matrix, a row of weights for each expert.
    entries: HashMap<String, Vec<f32>>,
    dataset: Option<String>,
    chunks: Option<u32>,
}

impl Importance {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = FileRange::open(path, true)?;
        if let Some(problem) = diagnose_download(&file) {
            return Err(problem.at(path).into());
        }
        let mut importance = Self { path: path.into(), entries: HashMap::new(), dataset: None, chunks: None };
        let bytes = file.read()?;
        if bytes.starts_with(b"GGUF") {
            importance.read_gguf(&Gguf::open(path, true)?)?;
        } else if importance.read_legacy(&bytes).is_none() {
            return Err(Error::invalid(path, "this is not an importance matrix, or it is truncated"));
        }
        if importance.entries.is_empty() {
            return Err(Error::invalid(path, "this is not an importance matrix, or it is empty"));
        }
        let is_bad = |weights: &[f32]| weights.iter().any(|weight| !(0.0..=f32::MAX).contains(weight));
        if let Some((name, _)) = importance.entries.iter().find(|(_, weights)| is_bad(weights)) {
            let problem = format!("the importance of {} is negative or not finite", printable(name));
            return Err(Error::invalid(path, problem));
        }
        Ok(importance)
    }

    fn read_gguf(&mut self, Gguf { metadata, tensors }: &Gguf) -> Result<(), Error> {
        let by_name = HashMap::<_, _>::from_iter(tensors.iter().map(|tensor| (&tensor.0.name, tensor)));
        for sums in tensors {
            let Some(name) = sums.0.name.strip_suffix(".in_sum2") else { continue };
            let counts = by_name.get(&format!("{name}.counts")).map(|counts| decode(counts)).transpose()?;
            let (row_len, mut weights) = (sums.0.row_len(), decode(sums)?);
            let Some(counts) =
                counts.filter(|counts| counts.len().checked_mul(row_len) == Some(weights.len()))
            else {
                let problem = format!("the counts of {} are missing or do not fit", printable(name));
                return Err(Error::invalid(&self.path, problem));
            };
            for (row, count) in weights.chunks_mut(row_len.max(1)).zip(counts) {
                // The text never reached this expert, so nothing tells its inputs apart.
                row.iter_mut().for_each(|sum| *sum = if count > 0.0 { *sum / count } else { 1.0 });
            }
            self.entries.insert(name.to_owned(), weights);
        }
        self.dataset = metadata.optional::<&[String]>("imatrix.datasets")?.and_then(<[_]>::first).cloned();
        self.chunks = metadata.optional("imatrix.chunk_count")?;
        Ok(())
    }

    fn read_legacy(&mut self, bytes: &[u8]) -> Option<()> {
        let mut input = Legacy(bytes);
        for _ in 0..input.number()? {
            let (name, count) = (input.text()?, input.number()?.max(1) as f32);
            let weights = input.list()?.iter().map(|&sum| f32::from_le_bytes(sum) / count);
            self.entries.insert(name, weights.collect());
        }
        (self.chunks, self.dataset) = (input.number(), input.text());
        Some(())
    }

    /// Checks that it was made for this model, and warns of the layers' matrices that it does not cover.
    pub fn check(&self, checkpoint: &Checkpoint) -> Result<(), Error> {
        if checkpoint.tensors().all(|info| !self.entries.contains_key(&info.name)) {
            return Err(Error::invalid(&self.path, "the importance matrix names no tensor of this model"));
        }
        let mut uncovered = 0;
        for info in checkpoint.tensors().filter(|info| info.dtype.is_quantized()) {
            let needed = info.shape.iter().skip(2).product::<usize>() * info.row_len();
            match self.of(info).map(<[_]>::len) {
                Some(found) if found != needed => {
                    let name = printable(&info.name);
                    let problem =
                        format!("{name} has {needed} inputs, but the importance matrix has {found}");
                    return Err(Error::invalid(&self.path, problem));
                }
                None if info.name.starts_with("blk.") => uncovered += 1,
                _ => {}
            }
        }
        if uncovered > 0 {
            tracing::warn!(
                "{uncovered} matrices are not in the importance matrix, and are rounded without it"
            );
        }
        Ok(())
    }

    /// The weights for a matrix that is being quantized. An embedding's rows are looked up, so it has none.
    pub fn of(&self, info: &TensorInfo) -> Option<&[f32]> {
        let applies = info.dtype.is_quantized() && info.name != EMBEDDING;
        self.entries.get(&info.name).filter(|_| applies).map(Vec::as_slice)
    }

    /// Records where it came from, under llama.cpp's keys.
    pub fn describe(&self, metadata: &mut Metadata) {
        let key = |name| format!("{KEY_PREFIX}{name}");
        metadata.insert(key("file"), &*self.path.file_name().unwrap_or_default().to_string_lossy());
        metadata.insert(key("entries_count"), self.entries.len());
        if let Some(dataset) = &self.dataset {
            metadata.insert(key("dataset"), dataset.as_str());
        }
        if let Some(chunks) = self.chunks {
            metadata.insert(key("chunks_count"), chunks);
        }
    }
}

/// Removes what [`Importance::describe`] recorded for an earlier quantization.
pub(super) fn forget(metadata: &mut Metadata) {
    for name in ["file", "entries_count", "dataset", "chunks_count"] {
        metadata.remove(&format!("{KEY_PREFIX}{name}"));
    }
}

fn decode((info, data): &(TensorInfo, FileRange)) -> Result<Vec<f32>, Error> {
    let mut values = vec![0.0; info.byte_len() / info.dtype.block_bytes() * info.dtype.block_len()];
    info.dtype.decode(&data.read()?, &mut values)?;
    Ok(values)
}

/// What is left to read of a file in the older form.
struct Legacy<'a>(&'a [u8]);

impl<'a> Legacy<'a> {
    fn number(&mut self) -> Option<u32> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        i32::from_le_bytes(*bytes).try_into().ok()
    }

    fn list<const N: usize>(&mut self) -> Option<&'a [[u8; N]]> {
        let len = (self.number()? as usize).checked_mul(N)?;
        self.0.split_off(..len).map(|bytes| bytes.as_chunks().0)
    }

    fn text(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(self.list::<1>()?.as_flattened()).into_owned())
    }
}
