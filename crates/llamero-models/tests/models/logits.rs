//! Logits against those of `transformers`, for a model with grouped heads and biases.

use std::fs;
use std::sync::Arc;

use llamero_models::checkpoint::{Checkpoint, OpenOptions};
use llamero_models::{Addresses, AttentionShape, AttentionState, Model, Pass};
use llamero_tensor::{DType, Graph, GraphAllocator, PAGE_TOKENS, PageTable, Reference, Tensor};
use safetensors::SafeTensors;
use serde_json::{Map, Value as Json};
use tempfile::{TempDir, tempdir};

use crate::{fixture, load};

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

/// One pass over all the ids, with `f32` state whose pages lie in reverse order.
fn logits(model: &dyn Model, Cases { ids, rows, .. }: &Cases) -> Vec<f32> {
    let backend = Arc::new(Reference::new());
    let vector = |values: &[i32]| {
        let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        Tensor::weight(&*backend, DType::I32, &[values.len()], bytes).unwrap()
    };
    let pages = Vec::from_iter((0..ids.len().div_ceil(PAGE_TOKENS) as i32).rev());
    let cell = |at: usize| pages[at / PAGE_TOKENS] * PAGE_TOKENS as i32 + (at % PAGE_TOKENS) as i32;
    let positions = vector(&Vec::from_iter(0..ids.len() as i32));
    let addresses = Addresses {
        table: PageTable {
            positions: positions.clone(),
            starts: vector(&vec![0; ids.len()]),
            pages: vector(&pages),
        },
        cells: vector(&Vec::from_iter((0..ids.len()).map(cell))),
    };
    let mut context = llamero_tensor::Context::with_capacity(1 << 20).unwrap();
    let state = |&AttentionShape { kv_heads, key_width, value_width }| {
        let [keys, values] = [key_width, value_width]
            .map(|width| context.tensor(DType::F32, &[width, pages.len() * PAGE_TOKENS, kv_heads]).unwrap());
        AttentionState { keys, values }
    };
    let layers = &model.spec().layers;
    let mut pass = Pass {
        tokens: vector(ids),
        positions,
        wanted: vector(rows),
        addresses: vec![addresses; layers.len()],
        state: layers.iter().map(state).collect(),
    };
    let logits = model.forward(&mut pass).unwrap();
    let mut allocator = GraphAllocator::new(backend);
    let mut plan = allocator.allocate(&Graph::new([&logits]).unwrap()).unwrap();
    plan.run().unwrap();
    logits.to_vec().unwrap()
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
    let distance = |a: &[f32], b: &[f32]| {
        assert_eq!(a.len(), b.len());
        a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
    };

    let check = |name: &str, path: &std::path::Path| {
        let (checkpoint, expected) =
            (Checkpoint::open(path, OpenOptions::default()).unwrap(), expected(name));
        let mean =
            |power| expected.iter().map(|logit| logit.powi(power)).sum::<f32>() / expected.len() as f32;
        assert!(mean(2) - mean(1).powi(2) > 1.0, "{name}: the logits are too flat to show a fault");
        let miss = distance(&logits(&*load(&checkpoint).unwrap(), &cases), &expected);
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
