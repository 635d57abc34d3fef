//! The tiny model of each family, through the binary, against `transformers`.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::SafeTensors;
use serde_json::Value as Json;
use tempfile::TempDir;

use crate::command::{Done, finish, gpu, llamero};

const BOUND: f32 = 1e-3;
/// State and weights in `f32`, and a context beyond Phi-3's original one.
const EXACT: &str = "-ctk f32 -ctv f32 -c 128";

pub fn families() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../llamero-models/tests/fixtures/families")
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

/// A copy of a family's folder, with its token ids in a file.
struct Family(TempDir);

impl Family {
    fn new(name: &str) -> Self {
        let family = Self(tempfile::tempdir().unwrap());
        for entry in fs::read_dir(families().join(name)).unwrap().flatten() {
            fs::copy(entry.path(), family.path(entry.file_name())).unwrap();
        }
        let (_, header) = SafeTensors::read_metadata(&fs::read(family.path("expected.st")).unwrap()).unwrap();
        let cases: Json = serde_json::from_str(&header.metadata().as_ref().unwrap()["cases"]).unwrap();
        let ids = cases["ids"].as_array().unwrap().iter().map(|id| format!("{id} "));
        fs::write(family.path("ids"), String::from_iter(ids)).unwrap();
        family
    }

    /// Those that predict tokens.
    fn all() -> impl Iterator<Item = (String, Self)> {
        let names =
            fs::read_dir(families()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let names = Vec::from_iter(names.filter(|name| !name.starts_with('.') && name != "bert"));
        assert!(names.len() >= 15);
        names.into_iter().map(|name| (name.clone(), Self::new(&name)))
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, line: &str) -> Done {
        finish(llamero(line).current_dir(self.0.path()), b"")
    }

    fn logits(&self, flags: &str) -> Vec<f32> {
        self.run_in_place(&format!("logits --ids ids -o out.npy {EXACT} {flags}"));
        floats(&fs::read(self.path("out.npy")).unwrap()[128..])
    }

    /// Fails if any work is moved off the device that was asked for.
    fn run_in_place(&self, line: &str) -> Done {
        let done = self.run(line).succeeded();
        assert!(
            !["runs on the CPU", "has no kernel"].iter().any(|text| done.stderr.contains(text)),
            "{line}: {done:?}"
        );
        done
    }

    fn miss(&self, logits: &[f32], oracle: &str) -> f32 {
        let file = fs::read(self.path(oracle)).unwrap();
        let expected = floats(SafeTensors::deserialize(&file).unwrap().tensor("values").unwrap().data());
        assert_eq!(logits.len(), expected.len());
        logits.iter().zip(expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
    }

    /// Writes `f32.gguf`. MXFP4 weights, which would round their activations, are decoded too.
    fn convert(&self) {
        self.run("convert . -o stored.gguf").succeeded();
        self.run("quantize --allow-requantize stored.gguf f32.gguf f32").succeeded();
    }
}

#[test]
fn each_family_agrees_on_the_cpu_and_has_the_same_bits_in_any_batches() {
    for (name, family) in Family::all() {
        family.convert();
        let whole = family.logits("-m f32.gguf -t 1");
        let miss = family.miss(&whole, "expected.st");
        assert!(miss < BOUND, "{name} is off by {miss}");
        assert!(whole == family.logits("-m f32.gguf -t 3 -ub 7"), "{name}");
        assert!(
            family.logits("-m . --quant q8_0 -ub 1") == family.logits("-m . --quant q8_0 -ub 33"),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn each_family_agrees_on_a_gpu() {
    for (name, family) in Family::all() {
        family.convert();
        for flags in ["-ngl all", "-ngl all -ub 1", "-ngl 2 -ub 7 --cpu-moe"] {
            let miss =
                family.miss(&family.logits(&format!("-m f32.gguf -dev {} {flags}", gpu())), "expected.st");
            println!("{name} {flags}: {miss:.1e}");
            assert!(miss < BOUND, "{name} with {flags} is off by {miss}");
        }
    }
}

#[test]
fn a_hybrid_reuses_its_prompt_cache_and_replies_the_same() {
    // Each line end is a token, and so is the start of the text.
    for (name, reused) in [("qwen35", [0, 60 - 16, 60]), ("gemma3", [0, 59, 60])] {
        let family = Family::new(name);
        let run = |len: usize, flags: &str| {
            let prompt = "\\n".repeat(len - 1);
            family.run(&format!("run -m . -no-cnv -p {prompt} -n 30 -s 1 --ignore-eos {flags}")).succeeded()
        };
        for (len, reused) in [60, 60, 90].into_iter().zip(reused) {
            let cached = run(len, "--prompt-cache state");
            assert!(
                cached.stderr.contains(&format!("reused {reused} of {len} tokens")),
                "{name}: {cached:?}"
            );
            assert!(cached.stdout.len() > 30 && cached.stdout == run(len, "").stdout, "{name}");
        }
        let warnings = run(9, "--prompt-cache other -ctxcp 0").warnings().join("\n");
        assert_eq!(warnings.contains("more checkpoints"), name == "qwen35", "{warnings}");
    }
}

/// Checks BERT's hidden states and each way to pool them, for two texts in one batch.
fn check_bert(flags: &str) {
    let family = Family::new("bert");
    family.convert();
    // Its vocabulary has the prompt's first and last tokens as CLS and SEP.
    let ids = fs::read_to_string(family.path("ids")).unwrap();
    let ids = Vec::from_iter(ids.split_whitespace());
    let words = Vec::from_iter(ids[1..ids.len() - 1].iter().map(|id| format!("t{id}")));
    fs::write(family.path("texts"), format!("t9 t8 t7\n{}", words.join(" "))).unwrap();
    let embed = |more: &str| -> Vec<Vec<f32>> {
        let line =
            format!("embed -m f32.gguf -f texts -ctk f32 -ctv f32 --embd-output-format array {flags} {more}");
        serde_json::from_str(&family.run_in_place(&line).stdout).unwrap()
    };
    let rows = embed("--pooling none --embd-normalize -1").split_off(5);
    let miss = family.miss(&rows.concat(), "expected.st");
    println!("bert {flags}: {miss:.1e}");
    assert!(miss < BOUND, "bert is off by {miss}");

    let sum = Vec::from_iter((0..rows[0].len()).map(|i| rows.iter().map(|row| row[i]).sum::<f32>()));
    for (pooling, direction) in [("mean", &sum), ("cls", &rows[0]), ("last", &rows[rows.len() - 1])] {
        let (pooled, length) =
            (embed(&format!("--pooling {pooling}")), direction.iter().map(|x| x * x).sum::<f32>().sqrt());
        assert_eq!((pooled.len(), pooled[1].len()), (2, direction.len()));
        assert!(pooled[1].iter().zip(direction).all(|(a, b)| (a - b / length).abs() < 1e-4), "{pooling}");
    }
    family.run("run -m f32.gguf -p t9").failed(1, "embed");
}

#[test]
fn bert_embeds_on_the_cpu() {
    check_bert("-ngl 0");
}

#[test]
#[ignore = "needs a GPU"]
fn bert_embeds_on_a_gpu() {
    check_bert(&format!("-dev {} -ngl all", gpu()));
}

#[test]
fn adapters_change_a_model_as_merging_them_does() {
    let family = Family::new("qwen3moe");
    let miss = |flags| family.miss(&family.logits(&format!("-m . {flags}")), "adapted.st");
    assert!(miss("--lora-scaled lora.gguf:0.6") < BOUND);
    assert!(miss("--lora lora.gguf --lora-scaled lora.gguf:-0.4") < BOUND);
    assert!(miss("--lora lora.gguf") > 0.1 && miss("") > 0.1);
}

#[test]
fn a_wrong_adapter_is_explained() {
    let (family, other) = (Family::new("qwen3moe"), Family::new("qwen3"));
    fs::copy(family.path("lora.gguf"), other.path("lora.gguf")).unwrap();
    family.run("convert . -o model.gguf").succeeded();
    let run = |family: &Family, flags| family.run(&format!("logits --ids ids -o out.npy {flags}"));
    run(&other, "-m . --lora lora.gguf").failed(1, "for qwen3moe, not for qwen3");
    run(&family, "-m . --lora model.gguf").failed(1, "not a LoRA adapter");
    run(&family, "-m . --lora absent.gguf").failed(1, "absent.gguf");
    run(&family, "-m . --lora-scaled lora.gguf").failed(2, "a colon and a number");
    run(&family, "-m lora.gguf").failed(1, "--lora");
}

#[test]
fn flags_scale_rope_as_a_config_does() {
    let yarn = "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 128 --rope-freq-base 500";
    for (name, unscaled, flags) in [
        ("qwen2", r#"{"rope_theta": 9000}"#, yarn),
        (
            "gemma3",
            r#"{"rope_theta": 500, "sliding_attention": {"rope_theta": 100}}"#,
            "--rope-freq-scale 0.25",
        ),
    ] {
        let family = Family::new(name);
        let miss = |flags| family.miss(&family.logits(&format!("-m . {flags}")), "expected.st");
        assert!(miss("--rope-scaling none") > 0.1 && miss("--rope-freq-base 0 --yarn-ext-factor -1") < BOUND);
        let mut config: Json =
            serde_json::from_slice(&fs::read(family.path("config.json")).unwrap()).unwrap();
        config["rope_parameters"] = serde_json::from_str(unscaled).unwrap();
        fs::write(family.path("config.json"), config.to_string()).unwrap();
        assert!(miss("") > 0.1 && miss(flags) < BOUND, "{name}");
    }
}
