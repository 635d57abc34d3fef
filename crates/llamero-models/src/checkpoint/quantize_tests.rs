//! Quantizing and exporting. The fixtures come from llama.cpp, through `scripts/fixtures/quantization.py`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use llamero_quant::DType;
use serde::Deserialize;
use tempfile::tempdir;

use super::importance::Importance;
use super::quantize::Plan;
use super::*;

const DOWN: &str = "blk.0.ffn_down_exps.weight";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/quantization").join(name)
}

fn model(tensors: &[(&str, DType, &[usize])], value: impl Fn(usize) -> f32) -> Checkpoint {
    let mut metadata = Metadata::new();
    metadata.insert(ARCHITECTURE, "llama");
    let tensor = |&(name, dtype, shape): &(&str, DType, &[usize])| {
        let info = TensorInfo::new(name, dtype, shape);
        let values = Vec::from_iter((0..shape.iter().product()).map(&value));
        let data =
            if dtype.can_encode() { info.encode(&values).unwrap() } else { vec![0x77; info.byte_len()] };
        (info, data.into())
    };
    Checkpoint::from_parts(metadata, tensors.iter().map(tensor).collect())
}

fn noise(at: usize) -> f32 {
    fastrand::Rng::with_seed(at as u64).f32() - 0.5
}

fn to(target: Quantization) -> ExportOptions {
    ExportOptions { quant: Some(target), ..ExportOptions::default() }
}

fn exported(
    checkpoint: &Checkpoint,
    options: &ExportOptions,
) -> Result<BTreeMap<String, (DType, Vec<u8>)>, Error> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.gguf");
    let written = Export::of(checkpoint.clone(), &path, options).and_then(Export::finish);
    assert_eq!(folder.path().read_dir().unwrap().count(), usize::from(written.is_ok()));
    written?;
    let tensors = Gguf::open(&path, false)?.tensors.into_iter();
    Ok(tensors.map(|(info, data)| (info.name, (info.dtype, data.read().unwrap().to_vec()))).collect())
}

#[test]
fn every_tensor_gets_the_type_that_llama_cpp_gives_it() {
    #[derive(Deserialize)]
    struct Mixes {
        targets: String,
        models: Vec<Case>,
    }
    #[derive(Deserialize)]
    struct Case {
        title: String,
        architecture: String,
        settings: BTreeMap<String, u32>,
        tensors: Vec<Alike>,
    }
    #[derive(Deserialize)]
    struct Alike {
        types: String,
        shape: Vec<usize>,
        names: String,
    }

    let Mixes { targets, models } =
        serde_json::from_slice(&fs::read(fixture("mixes.json")).unwrap()).unwrap();
    for Case { title, architecture, settings, tensors } in models {
        let named = || tensors.iter().flat_map(|alike| alike.names.split(' ').map(move |name| (name, alike)));
        let parts = Vec::from_iter(named().map(|(name, alike)| (name, DType::F32, &alike.shape[..])));
        let mut original = model(&parts, |_| 0.0);
        settings
            .iter()
            .for_each(|(key, &count)| original.metadata.insert(format!("{architecture}.{key}"), count));
        original.metadata.insert(ARCHITECTURE, architecture);

        for (column, word) in targets.split(' ').enumerate() {
            let (mut checkpoint, target) = (original.clone(), word.trim_end_matches('+').parse().unwrap());
            quantize::apply(&mut checkpoint, Plan { target, guided: word.ends_with('+'), requantize: false })
                .unwrap();
            for (name, alike) in named() {
                let expected = alike.types.split(' ').nth(column).unwrap().parse().unwrap();
                assert_eq!(checkpoint.info(name).unwrap().dtype, expected, "{title}, {word}, {name}");
            }
        }
    }
}

#[test]
fn small_tensors_are_exported_as_f32() {
    let names = ["position_embd.weight", "blk.0.ssm_conv1d.weight", "blk.0.ffn_up_exps.bias", EMBEDDING];
    let checkpoint = model(&names.map(|name| (name, DType::BF16, &[32, 2][..])), noise);
    for (options, matrix) in [(ExportOptions::default(), DType::BF16), (to(Quantization::F16), DType::F16)] {
        let file = exported(&checkpoint, &options).unwrap();
        assert_eq!(names.map(|name| file[name].0), [DType::F32, DType::F32, DType::F32, matrix]);
    }
}

#[test]
fn a_large_tensor_is_written_in_several_steps() {
    const SHAPE: [usize; 3] = [96, 1001, 2];
    let checkpoint = model(&[("empty", DType::F32, &[0, 9]), (DOWN, DType::F32, &SHAPE)], noise);
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.gguf");
    let mut export = Export::of(checkpoint, &path, &to(Quantization::Q8_0)).unwrap();
    export.step_values = 96 * 900;
    let progress = Vec::from_iter(std::iter::from_fn(|| export.advance().unwrap().then_some(export.written)));
    assert_eq!(progress, [0, 900, 1800, 2002].map(|rows| rows * 3 * 34));
    export.finish().unwrap();

    let written = Checkpoint::open(&path, OpenOptions::default()).unwrap();
    assert!(
        *written.read(DOWN).unwrap() == *model(&[(DOWN, DType::Q8_0, &SHAPE)], noise).read(DOWN).unwrap()
    );
}

#[test]
fn quantized_tensors_change_only_on_request_and_mxfp4_is_copied() {
    let again = ExportOptions { requantize: true, ..to(Quantization::Q4_0) };
    let quantized = model(&[(DOWN, DType::Q8_0, &[32, 2])], noise);
    assert!(matches!(exported(&quantized, &to(Quantization::Q4_0)), Err(Error::Requantize { .. })));
    assert_eq!(exported(&quantized, &to(Quantization::Q8_0)).unwrap()[DOWN].0, DType::Q8_0);
    assert_eq!(exported(&quantized, &again).unwrap()[DOWN].0, DType::Q4_0);

    let mut trained = model(&[(DOWN, DType::MXFP4, &[32, 2, 2]), (HEAD, DType::BF16, &[32, 2])], noise);
    assert_eq!(exported(&trained, &to(Quantization::F32)).unwrap()[DOWN], (DType::MXFP4, vec![0x77; 4 * 17]));
    assert_eq!(exported(&trained, &again).unwrap()[DOWN].0, DType::Q4_0);
    quantize::at_load(&mut trained, Quantization::Q8_0).unwrap();
    assert!(trained.tensors().map(|info| info.dtype).eq([DType::MXFP4, DType::Q8_0]));
}

#[test]
fn a_weight_that_cannot_be_held_is_an_error() {
    for (bad, target) in [(f32::NAN, Quantization::Q4_0), (-7e4, Quantization::F16)] {
        let checkpoint = model(&[(DOWN, DType::F32, &[32, 2])], |at| if at == 40 { bad } else { 1.0 });
        assert!(matches!(exported(&checkpoint, &to(target)), Err(Error::Range { .. })), "{bad}");
    }
}

#[test]
fn both_forms_of_importance_matrix_are_read() {
    let expected = fs::read(fixture("ffn_down_exps.f32")).unwrap();
    for name in ["imatrix.gguf", "imatrix.dat"] {
        let importance = Importance::open(&fixture(name)).unwrap();
        let weights = importance.of(&TensorInfo::new(DOWN, DType::Q4_0, [32, 32, 3])).unwrap();
        assert_eq!(weights.len() * 4, expected.len());
        for (weight, bytes) in weights.iter().zip(expected.as_chunks().0) {
            assert!((weight / f32::from_le_bytes(*bytes) - 1.0).abs() < 1e-5, "{name}");
        }
        let mut metadata = Metadata::new();
        importance.describe(&mut metadata);
        assert_eq!(metadata.required::<&str>("quantize.imatrix.dataset").unwrap(), "text.txt");
    }
}

#[test]
fn each_expert_is_rounded_by_its_own_importance() {
    const ROWS: usize = 20;
    let checkpoint = model(&[(DOWN, DType::F32, &[32, ROWS, 3])], noise);
    let options = ExportOptions { importance: Some(fixture("imatrix.dat")), ..to(Quantization::Q4_0) };
    let (dtype, bytes) = exported(&checkpoint, &options).unwrap().remove(DOWN).unwrap();
    let importance = Importance::open(&fixture("imatrix.dat")).unwrap();
    let weights = importance.of(&TensorInfo::new(DOWN, dtype, [32])).unwrap().as_chunks::<32>().0;
    assert_eq!(bytes.len(), 3 * ROWS * 18);
    for (row, block) in bytes.chunks(18).enumerate() {
        let (values, mut expected) = (Vec::from_iter((32 * row..).take(32).map(noise)), [0; 18]);
        dtype.encode_weighted(&values, &weights[row / ROWS], &mut expected).unwrap();
        assert_eq!(block, expected, "row {row}");
    }
}

#[test]
fn a_bad_importance_matrix_is_explained() {
    let good = fs::read(fixture("imatrix.dat")).unwrap();
    let negative =
        [&1_i32.to_le_bytes()[..], &[1, 0, 0, 0, b'x', 1, 0, 0, 0, 1, 0, 0, 0], &(-1_f32).to_le_bytes()];
    let folder = tempdir().unwrap();
    for (bytes, name, experts, words) in [
        (&good[..], DOWN, 2, "has 64 inputs, but the importance matrix has 96"),
        (&good, "blk.7.attn_q.weight", 1, "names no tensor of this model"),
        (&good[..500], DOWN, 3, "truncated"),
        (&[0xff, 0xff, 0xff, 0x7f, 0xff, 0xff, 0xff, 0x7f], DOWN, 3, "not an importance matrix"),
        (&negative.concat(), DOWN, 3, "x is negative"),
        (b"<html>", DOWN, 3, "HTML"),
    ] {
        let path = folder.path().join("imatrix");
        fs::write(&path, bytes).unwrap();
        let options = ExportOptions { importance: Some(path), ..to(Quantization::Q4_0) };
        let message =
            exported(&model(&[(name, DType::F32, &[32, 2, experts])], noise), &options).unwrap_err();
        assert!(message.to_string().contains(words), "{message} does not say {words}");
    }
}
