//! GGUF files, and the models in them. An input is a header, and the harness adds the weights.

use std::fs;
use std::path::Path;

use llamero_gguf::{Gguf, Metadata};
use llamero_models::checkpoint::{Checkpoint, OpenOptions};

use crate::Verdict;
use crate::fixtures::{model_folders, path, run_model};
use crate::folder::WEIGHT_BYTES;

/// Makes a small number in every type of float. Zero would be refused as a factor of RoPE.
const WEIGHT: u8 = 0x3C;

/// What was read must be written, and read again as the same.
pub fn check(input: &[u8]) -> Verdict {
    let folder = tempfile::tempdir().unwrap();
    let [original, copy] = ["original", "copy"].map(|name| folder.path().join(name));
    fs::write(&original, input).unwrap();
    let _cut_short = Gguf::open(&original, false).map_err(|refusal| refusal.to_string());
    fs::write(&original, [input, &[WEIGHT; WEIGHT_BYTES as usize]].concat()).unwrap();

    let Gguf { metadata, tensors } = Gguf::open(&original, false)?;
    // A copy with a vast alignment is mostly padding.
    if metadata.optional::<u64>("general.alignment")?.is_none_or(|alignment| alignment <= WEIGHT_BYTES) {
        let data = Vec::from_iter(tensors.iter().map(|(info, data)| (info.clone(), data.read().unwrap())));
        llamero_gguf::write(&copy, &metadata, &data).unwrap();
        let again = Gguf::open(&copy, false).unwrap();
        assert!(spelled(&again.metadata).eq(spelled(&metadata)));
        assert!(again.tensors.iter().map(|(info, _)| info).eq(data.iter().map(|(info, _)| info)));
    }
    if metadata.iter().any(|(key, _)| key.ends_with(".block_count")) {
        run_model(&original)?;
    }
    Ok(())
}

/// As bytes, because a NaN does not equal itself.
fn spelled(metadata: &Metadata) -> impl Iterator<Item = (&str, Vec<u8>)> {
    metadata.iter().map(|(key, value)| (key, value.to_bytes()))
}

/// Each tiny model, and a file with every type of value.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::from_iter(model_folders().iter().map(|folder| header(folder)));
    seeds.push(fs::read(path("gguf", "values.gguf")).unwrap());
    seeds
}

/// Without the vocabulary, which has a target of its own.
fn header(model: &Path) -> Vec<u8> {
    let (checkpoint, mut metadata) =
        (Checkpoint::open(model, OpenOptions::default()).unwrap(), Metadata::new());
    for (key, value) in checkpoint.metadata().iter().filter(|(key, _)| !key.starts_with("tokenizer.")) {
        metadata.insert(key, value.clone());
    }
    let folder = tempfile::tempdir().unwrap();
    let tensors =
        Vec::from_iter(checkpoint.tensors().map(|info| (info.clone(), vec![WEIGHT; info.byte_len()])));
    llamero_gguf::write(&folder.path().join("model"), &metadata, &tensors).unwrap();
    let mut file = fs::read(folder.path().join("model")).unwrap();
    file.truncate(file.windows(4).position(|bytes| bytes == [WEIGHT; 4]).unwrap());
    file
}
