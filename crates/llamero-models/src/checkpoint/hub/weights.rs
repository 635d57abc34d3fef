//! Finds a folder's safetensors files and reads their tables.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use llamero_gguf::{FileProblem, FileRange, TensorInfo, diagnose_download, printable};
use llamero_quant::DType;
use safetensors::Dtype;

use super::config::Config;
use crate::checkpoint::Error;

const SINGLE_FILE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub(in crate::checkpoint) fn is_safetensors(path: &Path) -> bool {
    has_extension(path, &["safetensors"])
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
}

/// The model's folder and its weight files, given the folder or one of the files.
pub(super) fn locate(path: &Path) -> Result<(&Path, Vec<PathBuf>), Error> {
    if !path.is_dir() {
        fs::metadata(path).map_err(|error| FileProblem::Io(error).at(path))?;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let shards =
            indexed(folder)?.filter(|shards| shards.iter().any(|file| file.file_name() == path.file_name()));
        return Ok((folder, shards.unwrap_or_else(|| vec![path.to_owned()])));
    }
    let single = path.join(SINGLE_FILE);
    let files = if single.exists() { Some(vec![single]) } else { indexed(path)? };
    Ok((path, files.map_or_else(|| sole_file(path).map(|file| vec![file]), Ok)?))
}

/// The files that the folder's index lists, if it has one.
fn indexed(folder: &Path) -> Result<Option<Vec<PathBuf>>, Error> {
    let Some(index) = Config::read_if_present(&folder.join(INDEX))? else { return Ok(None) };
    let names: BTreeSet<String> = index.required::<HashMap<String, _>>("weight_map")?.into_values().collect();
    if let Some(name) = names.iter().find(|&name| Path::new(name).file_name() != Some(name.as_ref())) {
        return Err(index.invalid(format!("{} is not the name of a file in this folder", printable(name))));
    }
    Ok(Some(names.iter().map(|name| folder.join(name)).collect()))
}

/// The only safetensors file of a folder, or an error that says what is there instead.
fn sole_file(folder: &Path) -> Result<PathBuf, Error> {
    let entries = fs::read_dir(folder).map_err(|error| FileProblem::Io(error).at(folder))?;
    let files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    let any = |extensions| files.iter().any(|file| has_extension(file, extensions));
    let problem = match files.iter().filter(|file| is_safetensors(file)).collect::<Vec<_>>()[..] {
        [file] if !file.file_name().is_some_and(|name| name.to_string_lossy().contains("-of-")) => {
            return Ok(file.clone());
        }
        [_, ..] => format!("the weights are in parts, but {INDEX} is missing"),
        [] if any(&["gguf"]) => "this is a directory; name the GGUF file in it".into(),
        [] if any(&["bin", "pth", "pt"]) => {
            let problem =
                "the weights are PyTorch pickle files; use a safetensors or GGUF version of the model";
            return Err(Error::unsupported(folder, problem));
        }
        [] => "this is a directory with no safetensors or GGUF file in it".into(),
    };
    Err(Error::invalid(folder, problem))
}

/// A file's tensors under the hub's names, with shapes in ggml's order.
///
/// A file is the `u64` length of a JSON table, the table, and the data that its offsets count from.
pub(super) fn read_table(path: &Path, mmap: bool) -> Result<Vec<(TensorInfo, FileRange)>, Error> {
    let file = FileRange::open(path, mmap)?;
    let mut prefix = [0; size_of::<u64>()];
    file.copy_to(0, &mut prefix)?;
    let table_len = u64::from_le_bytes(prefix);
    if table_len > MAX_HEADER_BYTES {
        return Err(match diagnose_download(&file) {
            Some(problem) => problem.at(path).into(),
            None => Error::invalid(path, "this is not a safetensors file"),
        });
    }
    // Parsing checks that the tensors fit their shapes and follow each other without gap or overlap.
    let table: safetensors::tensor::Metadata =
        serde_json::from_slice(&file.slice(prefix.len() as u64, table_len)?.read()?)
            .map_err(|error| FileProblem::Damaged(printable(&error.to_string())).at(path))?;
    let data = file.slice(prefix.len() as u64 + table_len, table.data_len() as u64)?;

    let mut entries: Vec<_> = table.tensors().into_iter().collect();
    entries.sort_unstable_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));
    let mut tensors = Vec::new();
    for (name, entry) in entries {
        let Some(dtype) = dtype(entry.dtype) else {
            return Err(FileProblem::UnsupportedType { tensor: name, dtype: entry.dtype.to_string() }
                .at(path)
                .into());
        };
        let info = TensorInfo { name, dtype, shape: entry.shape.iter().rev().copied().collect() };
        let range = data.slice(entry.data_offsets.0 as u64, info.byte_len() as u64)?;
        tensors.push((info, range));
    }
    Ok(tensors)
}

fn dtype(stored: Dtype) -> Option<DType> {
    Some(match stored {
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        Dtype::F32 => DType::F32,
        Dtype::F64 => DType::F64,
        Dtype::I8 | Dtype::U8 | Dtype::BOOL => DType::I8,
        Dtype::I16 => DType::I16,
        Dtype::I32 => DType::I32,
        Dtype::I64 => DType::I64,
        _ => return None,
    })
}
