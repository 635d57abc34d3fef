//! The fixtures come from `scripts/fixtures/hub_checkpoint.py`.

use std::fs;
use std::path::PathBuf;

use llamero_gguf::Value;
use llamero_quant::DType;
use serde_json::{Value as Json, json};
use tempfile::{TempDir, tempdir};

use super::*;

const FIRST_SHARD: &str = "model-00001-of-00002.safetensors";
const SECOND_SHARD: &str = "model-00002-of-00002.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const ROPE_FACTORS: &str = "rope_freqs.weight";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoint").join(name)
}

fn open(path: &Path, quant: Option<Quantization>) -> Checkpoint {
    Checkpoint::open(path, OpenOptions { quant, ..OpenOptions::default() }).unwrap()
}

fn values(checkpoint: &Checkpoint, name: &str) -> Vec<f32> {
    let info = checkpoint.info(name).unwrap();
    let mut values = vec![0.0; info.shape.iter().product()];
    info.dtype.decode(&checkpoint.read(name).unwrap(), &mut values).unwrap();
    values
}

/// A copy of the fixture's folder, to be changed.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempdir().unwrap());
        for entry in fs::read_dir(fixture("hub")).unwrap().flatten() {
            fs::copy(entry.path(), folder.0.path().join(entry.file_name())).unwrap();
        }
        folder
    }

    fn write(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    fn remove(self, names: &[&str]) -> Self {
        names.iter().for_each(|name| fs::remove_file(self.0.path().join(name)).unwrap());
        self
    }

    fn configure(self, changes: Json) -> Self {
        let mut config: Json =
            serde_json::from_slice(&fs::read(self.0.path().join("config.json")).unwrap()).unwrap();
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.write("config.json", config.to_string())
    }

    /// Replaces the weights with matrices of 40 rows of 32 values, after a header of odd length.
    fn weights(self, names: &[&str], dtype: &str, width: usize) -> Self {
        let size = 40 * 32 * width;
        let entry =
            |i: usize| json!({"dtype": dtype, "shape": [40, 32], "data_offsets": [i * size, (i + 1) * size]});
        let mut table =
            Json::from_iter(names.iter().enumerate().map(|(i, &name)| (name, entry(i)))).to_string();
        table += &" ".repeat(table.len() % 2 + 1);
        let file =
            [&(table.len() as u64).to_le_bytes(), table.as_bytes(), &vec![1; names.len() * size]].concat();
        self.remove(&[FIRST_SHARD, SECOND_SHARD, INDEX]).write("model.safetensors", file)
    }

    fn open(&self) -> Result<Checkpoint, Error> {
        Checkpoint::open(self.0.path(), OpenOptions { mmap: false, quant: None })
    }
}

#[test]
fn a_folder_looks_like_its_conversion() {
    let expected = open(&fixture("converted.gguf"), None);
    for (path, mmap) in [(fixture("hub"), true), (fixture("hub").join(SECOND_SHARD), false)] {
        let folder = Checkpoint::open(&path, OpenOptions { mmap, quant: None }).unwrap();
        for (key, value) in expected.metadata().iter().filter(|(key, _)| !key.starts_with("tokenizer.")) {
            assert_eq!(folder.metadata().get(key), Some(value), "{key}");
        }
        assert_eq!(folder.tensors().len(), expected.tensors().len());
        for info in expected.tensors() {
            assert_eq!(folder.info(&info.name), Some(info));
            if info.name != ROPE_FACTORS {
                assert!(
                    *folder.read(&info.name).unwrap() == *expected.read(&info.name).unwrap(),
                    "{}",
                    info.name
                );
            }
        }
        // `transformers` computes these in f32.
        for (ours, theirs) in values(&folder, ROPE_FACTORS).into_iter().zip(values(&expected, ROPE_FACTORS)) {
            assert!((ours / theirs - 1.0).abs() < 1e-6, "{ours} against {theirs}");
        }
        assert_eq!(folder.read(EMBEDDING).unwrap().is_mapped(), mmap);
    }
}

#[test]
fn the_generation_config_adds_end_tokens() {
    let checkpoint = open(&fixture("hub"), None);
    let id =
        |role| checkpoint.metadata().optional::<u32>(&format!("tokenizer.ggml.{role}_token_id")).unwrap();
    assert_eq!(["eos", "eot", "eom"].map(id), [Some(2), Some(7), None]);
}

#[test]
fn both_forms_of_rope_scaling_are_translated() {
    let rope = |changes| {
        let checkpoint = Folder::new().configure(changes).open().unwrap();
        assert_eq!(checkpoint.info(ROPE_FACTORS), None);
        let keys = [
            "freq_base",
            "scaling.type",
            "scaling.factor",
            "scaling.original_context_length",
            "scaling.yarn_beta_fast",
        ];
        keys.map(|key| checkpoint.metadata().get(&format!("llama.rope.{key}")).cloned())
    };
    let number = |x| Some(Value::F32(x));
    assert_eq!(rope(json!({"rope_parameters": null})), [number(1e4), None, None, None, None]);
    assert_eq!(
        rope(
            json!({"rope_parameters": null, "rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 2}})
        ),
        [number(500.0), Some("linear".into()), number(2.0), None, None]
    );
    let yarn = json!({
        "rope_type": "yarn", "rope_theta": 1e6, "factor": 4, "original_max_position_embeddings": 128, "beta_fast": 16
    });
    assert_eq!(
        rope(json!({"rope_parameters": yarn})),
        [number(1e6), Some("yarn".into()), number(4.0), Some(Value::U32(128)), number(16.0)]
    );
}

#[test]
fn a_tied_head_is_one_aligned_tensor_under_either_name() {
    for name in ["model.embed_tokens.weight", "lm_head.weight"] {
        let changes = json!({"tie_word_embeddings": true, "rope_parameters": null, "architectures": ["MistralForCausalLM"]});
        let folder = Folder::new().configure(changes).weights(
            &[name, "model.layers.0.self_attn.rotary_emb.inv_freq"],
            "F32",
            4,
        );
        let checkpoint = open(folder.0.path(), None);
        assert!(checkpoint.tensors().eq([&TensorInfo::new(EMBEDDING, DType::F32, [32, 40])]));
        assert!(checkpoint.read(EMBEDDING).unwrap().as_ptr().cast::<f32>().is_aligned());
    }
}

#[test]
fn a_config_in_utf16_is_read() {
    let text = fs::read_to_string(fixture("hub/config.json")).unwrap();
    let bytes: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let checkpoint = Folder::new().write("config.json", bytes).open().unwrap();
    let mut metadata = checkpoint.metadata().clone();
    metadata.insert("general.name", "hub");
    assert_eq!(&metadata, open(&fixture("hub"), None).metadata());
}

#[test]
fn a_bad_folder_is_explained() {
    let configured = |changes| Folder::new().configure(changes);
    let no_weights = || Folder::new().remove(&[FIRST_SHARD, SECOND_SHARD, INDEX]);
    let embedding = "model.embed_tokens.weight";
    let shard = fs::read(fixture("hub").join(FIRST_SHARD)).unwrap();
    let cases = [
        (
            configured(json!({"architectures": ["X\x1b"]})),
            "architecture X\\u{1b}; known are LlamaForCausalLM",
        ),
        (configured(json!({"quantization_config": {"quant_method": "awq"}})), "quantized with awq"),
        (configured(json!({"hidden_size": null})), "config.json: hidden_size is missing"),
        (configured(json!({"hidden_size": "wide"})), "hidden_size: invalid type"),
        (configured(json!({"num_attention_heads": 0})), "num_attention_heads is zero"),
        (configured(json!({"head_dim": 7})), "cannot have 7 dimensions"),
        (configured(json!({"head_dim": 6})), "not made of heads of 6 rows"),
        (configured(json!({"hidden_act": "gelu"})), "activation gelu"),
        (configured(json!({"vocab_size": 41})), "vocab_size is 41"),
        (configured(json!({"rope_scaling": {"type": "axial"}})), "RoPE scaling axial"),
        (Folder::new().write("config.json", "{"), "bad JSON"),
        (Folder::new().remove(&["config.json"]), "need the model's config.json"),
        (Folder::new().remove(&[SECOND_SHARD]), SECOND_SHARD),
        (Folder::new().remove(&[INDEX]), "index.json is missing"),
        (Folder::new().write(INDEX, r#"{"weight_map": {"a": "../b"}}"#), "../b is not the name of a file"),
        (Folder::new().write(FIRST_SHARD, "version https://git-lfs.github.com/spec/v1"), "Git LFS pointer"),
        (Folder::new().write(FIRST_SHARD, &shard[..shard.len() - 1]), "truncated"),
        (Folder::new().write(FIRST_SHARD, b"\x01\0\0\0\0\0\0\0?"), "damaged"),
        (Folder::new().weights(&[embedding], "F32", 4), "no output head"),
        (Folder::new().weights(&[embedding], "F8_E4M3", 1), "embed_tokens.weight has type F8_E4M3"),
        (Folder::new().weights(&[embedding], "I8", 1), "holds i8"),
        (Folder::new().weights(&["vision.weight"], "F32", 4), "has no tensor vision.weight"),
        (no_weights().write("pytorch_model.bin", "x"), "pickle"),
        (no_weights().write("model.gguf", "x"), "name the GGUF file"),
        (no_weights(), "directory with no safetensors"),
    ];
    for (folder, words) in cases {
        let message = folder.open().expect_err(words).to_string();
        assert!(message.contains(words), "{message:?} does not say {words:?}");
    }
}

#[test]
fn both_formats_quantize_alike() {
    let original = open(&fixture("converted.gguf"), None);
    for path in ["hub", "converted.gguf"].map(fixture) {
        let checkpoint = open(&path, Some(Quantization::Q4_0));
        for (name, dtype) in [
            (EMBEDDING, DType::Q4_0),
            (HEAD, DType::Q8_0),
            ("blk.1.attn_q.weight", DType::Q4_0),
            ("blk.1.attn_q.bias", DType::F32),
            ("blk.1.ffn_norm.weight", DType::F32),
            ("blk.1.ffn_down.weight", DType::BF16),
        ] {
            let info = checkpoint.info(name).unwrap();
            assert_eq!(info.dtype, dtype, "{name}");
            assert!(
                *checkpoint.read(name).unwrap() == info.encode(&values(&original, name)).unwrap(),
                "{name}"
            );
        }
    }
}

/// A model of one tied matrix that takes several pieces to convert, the last of them partial.
fn large_model(dtype: DType, seed: u64) -> Checkpoint {
    let mut metadata = Metadata::new();
    metadata.insert(ARCHITECTURE, "llama");
    let mut random = fastrand::Rng::with_seed(seed);
    let info = TensorInfo::new(EMBEDDING, dtype, [256, 606]);
    let data = info.encode(&(0..256 * 606).map(|_| random.f32() - 0.5).collect::<Vec<_>>()).unwrap();
    Checkpoint::from_parts(metadata, vec![(info, data.into())])
}

#[test]
fn a_tied_embedding_keeps_six_bits_and_a_quantized_model_is_left_alone() {
    for (stored, target, expected) in [
        (DType::F16, Quantization::Q4_0, DType::Q6K),
        (DType::F16, Quantization::Q8_0, DType::Q8_0),
        (DType::Q8_0, Quantization::Q4_0, DType::Q8_0),
    ] {
        let mut checkpoint = large_model(stored, 0);
        quantize::at_load(&mut checkpoint, target).unwrap();
        assert_eq!(checkpoint.info(EMBEDDING).unwrap().dtype, expected);
    }
}

#[test]
fn missing_and_missized_tensors_are_errors() {
    let short = (TensorInfo::new("short", DType::F32, [2]), vec![0; 4].into());
    let checkpoint = Checkpoint::from_parts(Metadata::new(), vec![short]);
    assert!(matches!(checkpoint.read("short"), Err(Error::TensorSize(_))));
    assert!(matches!(checkpoint.read("absent"), Err(Error::MissingTensor(_))));
}

#[test]
fn the_fingerprint_follows_the_weights_and_not_their_place() {
    let original = open(&fixture("hub"), None).fingerprint().unwrap();
    assert_eq!(Folder::new().open().unwrap().fingerprint().unwrap(), original);
    assert_ne!(open(&fixture("hub"), Some(Quantization::Q8_0)).fingerprint().unwrap(), original);
    assert_ne!(
        Folder::new().configure(json!({"rms_norm_eps": 0.1})).open().unwrap().fingerprint().unwrap(),
        original
    );

    let mut renamed = large_model(DType::F16, 0);
    renamed.metadata.insert("general.name", "another name");
    assert_eq!(renamed.fingerprint().unwrap(), large_model(DType::F16, 0).fingerprint().unwrap());
    assert_ne!(renamed.fingerprint().unwrap(), large_model(DType::F16, 1).fingerprint().unwrap());
}
