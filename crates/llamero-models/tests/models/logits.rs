//! Logits against those of `transformers`, for a model with grouped heads and biases.

use std::fs;

use llamero_models::checkpoint::{Checkpoint, OpenOptions};
use llamero_tensor::PAGE_TOKENS;
use safetensors::SafeTensors;
use serde_json::{Map, Value as Json};
use tempfile::{TempDir, tempdir};

use crate::fixture;
use crate::pass::{distance, run};

#[derive(serde::Deserialize)]
struct Cases {
    ids: Vec<i32>,
    /// The tokens whose logits are recorded.
    rows: Vec<i32>,
    /// The changes to the config, by the name of the expected logits.
    variants: Map<String, Json>,
}

/// The fixture's folder with a changed config, and without its output head if that ties it.
fn folder(changes: &Json) -> TempDir {
    let (folder, read) = (tempdir().unwrap(), |name: &str| fs::read(fixture("hub").join(name)).unwrap());
    let write = |name, bytes: Vec<u8>| fs::write(folder.path().join(name), bytes).unwrap();
    let mut config: Map<String, Json> = serde_json::from_slice(&read("config.json")).unwrap();
    config.extend(changes.as_object().unwrap().clone());
    write("config.json", serde_json::to_vec(&config).unwrap());
    write("tokenizer.json", read("tokenizer.json"));

    let shards = [1, 2].map(|shard| read(&format!("model-0000{shard}-of-00002.safetensors")));
    let tensors = shards.iter().flat_map(|shard| SafeTensors::deserialize(shard).unwrap().tensors());
    let kept = tensors.filter(|(name, _)| name != "lm_head.weight" || config["tie_word_embeddings"] == false);
    write("model.safetensors", safetensors::serialize(kept, None).unwrap());
    folder
}

#[test]
fn every_variant_agrees_with_transformers() {
    let file = fs::read(fixture("logits.safetensors")).unwrap();
    let (_, header) = SafeTensors::read_metadata(&file).unwrap();
    let cases: Cases = serde_json::from_str(&header.metadata().as_ref().unwrap()["cases"]).unwrap();
    assert!(cases.ids.len() > 2 * PAGE_TOKENS);
    let oracle = SafeTensors::deserialize(&file).unwrap();
    let expected = |name: &str| {
        let tensor = oracle.tensor(name).unwrap();
        Vec::from_iter(tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes))
    };

    let check = |name: &str, path: &std::path::Path| {
        let (checkpoint, expected) =
            (Checkpoint::open(path, OpenOptions::default()).unwrap(), expected(name));
        let mean =
            |power| expected.iter().map(|logit| logit.powi(power)).sum::<f32>() / expected.len() as f32;
        assert!(mean(2) - mean(1).powi(2) > 1.0, "{name}: the logits are too flat to show a fault");
        let miss = distance(&run(&checkpoint, &cases.ids, &cases.rows).unwrap(), &expected);
        println!("{name}: {miss:e}");
        assert!(miss < 1e-3, "{name} is off by {miss}");
    };
    for (name, changes) in &cases.variants {
        check(name, folder(changes).path());
        assert!(
            name == "plain" || distance(&expected(name), &expected("plain")) > 0.1,
            "{name} shows nothing"
        );
    }
    check("llama3", &fixture("converted.gguf"));
}
