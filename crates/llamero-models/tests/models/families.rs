//! A tiny model of each family against `transformers`.

use std::fs;
use std::path::{Path, PathBuf};

use llamero_models::Error;
use llamero_models::checkpoint::{Checkpoint, OpenOptions};
use safetensors::SafeTensors;
use serde_json::{Map, Value as Json};

use crate::pass::{distance, run};

pub const BOUND: f32 = 1e-3;

#[derive(serde::Deserialize)]
pub struct Case {
    #[serde(skip)]
    pub folder: PathBuf,
    ids: Vec<i32>,
    /// Changes to the config that each switch one feature off.
    off: Vec<Map<String, Json>>,
    #[serde(skip)]
    expected: Vec<f32>,
}

impl Case {
    pub fn new(name: &str) -> Self {
        Self::expecting(name, "expected.st")
    }

    pub fn expecting(name: &str, results: &str) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/families").join(name);
        let file = fs::read(folder.join(results)).unwrap();
        let (_, header) = SafeTensors::read_metadata(&file).unwrap();
        let values = SafeTensors::deserialize(&file).unwrap().tensor("values").unwrap();
        let expected = values.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        Self {
            folder,
            expected,
            ..serde_json::from_str(&header.metadata().as_ref().unwrap()["cases"]).unwrap()
        }
    }

    pub fn open(&self) -> Checkpoint {
        Checkpoint::open(&self.folder, OpenOptions::default()).unwrap()
    }

    /// Opens a copy of the folder whose language model's config was changed.
    pub fn open_changed(&self, change: impl FnOnce(&mut Map<String, Json>)) -> Result<Checkpoint, Error> {
        let copy = tempfile::tempdir().unwrap();
        for file in fs::read_dir(&self.folder).unwrap().flatten() {
            fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
        }
        let mut config: Json =
            serde_json::from_slice(&fs::read(self.folder.join("config.json")).unwrap()).unwrap();
        let text = if config.get("text_config").is_some() { &mut config["text_config"] } else { &mut config };
        change(text.as_object_mut().unwrap());
        fs::write(copy.path().join("config.json"), config.to_string()).unwrap();
        Ok(in_memory(
            &Checkpoint::open(copy.path(), OpenOptions { mmap: false, ..OpenOptions::default() })?,
            |name| name.into(),
        ))
    }

    /// The largest difference from the expected values.
    pub fn miss(&self, checkpoint: &Checkpoint) -> f32 {
        let rows = Vec::from_iter(0..self.ids.len() as i32);
        distance(&run(checkpoint, &self.ids, &rows).unwrap(), &self.expected)
    }
}

fn in_memory(checkpoint: &Checkpoint, rename: impl Fn(&str) -> String) -> Checkpoint {
    let tensors = checkpoint.tensors().map(|info| {
        let mut renamed = info.clone();
        renamed.name = rename(&info.name);
        (renamed, checkpoint.read(&info.name).unwrap())
    });
    Checkpoint::from_parts(checkpoint.metadata().clone(), tensors.collect())
}

fn check(name: &str) {
    let case = Case::new(name);
    let miss = case.miss(&case.open());
    println!("{name}: {miss:.1e}");
    assert!(miss < BOUND, "{name} is off by {miss}");
    for changes in &case.off {
        match case.open_changed(|config| config.extend(changes.clone())) {
            Ok(checkpoint) => assert!(case.miss(&checkpoint) > 10.0 * BOUND, "{changes:?} changes nothing"),
            Err(error) => assert!(error.to_string().contains("is not supported"), "{changes:?}: {error}"),
        }
    }
}

macro_rules! agree_with_transformers {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check(&stringify!($name).replace('_', "-"));
        }
    )*};
}

agree_with_transformers!(
    qwen2,
    qwen3,
    qwen3moe,
    qwen35,
    qwen35moe,
    gemma3,
    gemma4,
    gemma4_moe,
    gemma4_unified,
    gpt_oss,
    gpt_oss_mxfp4,
    mixtral,
    mistral3,
    phi3,
    phi3_window,
    gpt2,
    bert
);

#[test]
fn configs_as_first_released_mean_the_same() {
    let check = |name, removed: &[&str], added: Json| {
        let case = Case::new(name);
        let checkpoint = case.open_changed(|config| {
            config.retain(|key, _| !removed.contains(&key.as_str()));
            config.extend(added.as_object().unwrap().clone());
        });
        assert!(case.miss(&checkpoint.unwrap()) < BOUND, "{name}");
    };
    let gemma3 = serde_json::json!({
        "rope_theta": 500, "rope_local_base_freq": 100, "sliding_window_pattern": 3,
        "rope_scaling": {"rope_type": "linear", "factor": 4}
    });
    check("gemma3", &["rope_parameters", "layer_types"], gemma3);
    let gemma4 = serde_json::json!({"global_head_dim": 32, "num_global_key_value_heads": 1});
    check("gemma4-moe", &["per_layer_config"], gemma4);
    let phi3 = serde_json::json!({
        "rope_theta": 500, "partial_rotary_factor": 0.75,
        "rope_scaling": {"type": "longrope", "long_factor": [1.5, 3, 6], "short_factor": [1, 1, 1]}
    });
    check("phi3", &["rope_parameters"], phi3);
}

#[test]
fn the_experts_of_gemma4_are_scaled_under_ollamas_name() {
    let case = Case::new("gemma4-moe");
    let miss = |alias| case.miss(&in_memory(&case.open(), |name| name.replace("ffn_down_exps.scale", alias)));
    assert!(miss("ffn_gate_inp.per_expert_scale") < BOUND);
    assert!(miss("unknown") > BOUND);
}

#[test]
fn an_ollama_blob_of_qwen35_loads_and_so_does_a_block_for_drafting() {
    let case = Case::new("qwen35");
    let renamed = in_memory(&case.open(), |name| name.replace("ssm_dt.bias", "ssm_dt"));
    let mut metadata = renamed.metadata().clone();
    metadata.insert("qwen35.rope.dimension_sections", vec![2, 1, 1]);
    metadata.insert("qwen35.attention.head_count_kv", vec![0u32, 0, 2, 2]);
    metadata.insert("qwen35.block_count", 4u32);
    metadata.insert("qwen35.nextn_predict_layers", 1u32);
    let norm = renamed.info("output_norm.weight").unwrap();
    let extras =
        ["v.blk.9.attn_q.weight", "mtp.norm.weight", "blk.3.nextn.enorm.weight"].map(|name| (name, norm));
    let tensors =
        renamed.tensors().map(|info| (info.name.as_str(), info)).chain(extras).map(|(name, info)| {
            (
                llamero_models::checkpoint::TensorInfo { name: name.into(), ..info.clone() },
                renamed.read(&info.name).unwrap(),
            )
        });
    assert!(case.miss(&Checkpoint::from_parts(metadata, tensors.collect())) < BOUND);
}
