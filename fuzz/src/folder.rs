//! A model's folder as one JSON object, which maps the name of each file to its content.
//!
//! A string is a text file. Of a safetensors file there is only the table, and its weights are zero.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use serde_json::Value as Json;
use tempfile::TempDir;

use crate::fixtures::{entries, read_json};

/// The files that are read. No other name is written, so an input cannot reach outside the folder.
const NAMES: [&str; 14] = [
    "1_Pooling/config.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "generation_config.json",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
    "model.safetensors",
    "model.safetensors.index.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
];

/// More than any tiny model's weights take.
pub const WEIGHT_BYTES: u64 = 1 << 18;

pub fn pack(folder: &Path) -> Json {
    let content = |path: &Path| match path.extension()?.to_str()? {
        "json" => Some(read_json(path)),
        "txt" => Some(fs::read_to_string(path).unwrap().into()),
        "safetensors" => {
            let bytes = fs::read(path).unwrap();
            let (len, rest) = bytes.split_first_chunk().unwrap();
            Some(serde_json::from_slice(&rest[..u64::from_le_bytes(*len) as usize]).unwrap())
        }
        _ => None,
    };
    entries(folder).iter().filter_map(|path| Some((path.file_name()?.to_str()?, content(path)?))).collect()
}

pub fn unpack(files: &Json) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in NAMES.into_iter().filter_map(|name| Some((name, files.get(name)?))) {
        let (path, text) =
            (folder.path().join(name), content.as_str().map_or_else(|| content.to_string(), str::to_owned));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = File::create(path).unwrap();
        if name.ends_with(".safetensors") {
            file.set_len(text.len() as u64 + WEIGHT_BYTES).unwrap();
            file.write_all(&(text.len() as u64).to_le_bytes()).unwrap();
        }
        file.write_all(text.as_bytes()).unwrap();
    }
    folder
}
