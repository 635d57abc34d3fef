//! Settings that must stop a model from loading.

use llamero_gguf::Value;
use llamero_models::Error;
use llamero_models::checkpoint::{Checkpoint, OpenOptions, TensorInfo};
use llamero_quant::DType;

use crate::{fixture, load};

/// The fixture of two blocks, with one setting changed and with tensors that are not the language model's.
fn changed(key: &str, value: Value) -> Checkpoint {
    let original = Checkpoint::open(&fixture("converted.gguf"), OpenOptions::default()).unwrap();
    let mut metadata = original.metadata().clone();
    metadata.insert(key, value);
    let tensors = original.tensors().map(|info| (info.clone(), original.read(&info.name).unwrap()));
    let extras = ["v.blk.7.attn_q.weight", "mtp.blk.2.attn_q.weight"]
        .map(|name| (TensorInfo::new(name, DType::F32, [1]), vec![0; 4].into()));
    Checkpoint::from_parts(metadata, tensors.chain(extras).collect())
}

#[test]
fn tensors_of_other_models_are_skipped() {
    assert_eq!(load(&changed("llama.block_count", Value::U32(2))).unwrap().spec().layers.len(), 2);
}

#[test]
fn an_impossible_setting_is_named() {
    for (key, value) in [
        ("llama.block_count", Value::U32(1)),
        ("llama.context_length", Value::U32(0)),
        ("llama.attention.layer_norm_rms_epsilon", Value::F32(f32::NAN)),
        ("llama.attention.layer_norm_rms_epsilon", Value::F32(f32::INFINITY)),
        ("llama.attention.layer_norm_rms_epsilon", Value::F32(-1.0)),
        ("llama.rope.freq_base", Value::F32(-1e4)),
        ("llama.rope.freq_base", Value::F32(f32::INFINITY)),
        ("llama.rope.scaling.factor", Value::F32(-2.0)),
        ("llama.rope.scale_linear", Value::F32(-2.0)),
        ("llama.rope.scaling.attn_factor", Value::F32(f32::NAN)),
    ] {
        let error = load(&changed(key, value)).err();
        assert!(matches!(&error, Some(Error::Settings(cause)) if cause.contains(key)), "{key}: {error:?}");
    }
}
