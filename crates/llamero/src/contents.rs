//! What a model's files hold, read from their headers alone.

use std::path::Path;

use llamero_gguf::{Array, Value};
use llamero_models::checkpoint::{Checkpoint, TensorInfo};

use crate::{DType, Result, Weights};

/// A model's metadata and its table of tensors, in GGUF's names.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Contents {
    /// The key-value pairs, in their stored order.
    pub metadata: Vec<MetadataEntry>,
    /// The tensors, in their stored order.
    pub tensors: Vec<TensorEntry>,
}

/// One key-value pair of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MetadataEntry {
    /// The key, such as `general.architecture`.
    pub key: String,
    /// The type that the value is stored in, such as `u32`, `string` or `[f32]`.
    pub stored_type: String,
    /// The value.
    pub value: MetadataValue,
}

/// A metadata value, whatever its stored width.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum MetadataValue {
    /// True or false.
    Bool(bool),
    /// A whole number.
    Integer(i128),
    /// A floating-point number.
    Float(f64),
    /// A string.
    Text(String),
    /// A list of `u8`, which is how a model embeds a file.
    Bytes(Vec<u8>),
    /// Values of any other one type.
    List(Vec<MetadataValue>),
}

/// One tensor of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorEntry {
    /// The name, such as `blk.0.attn_q.weight`.
    pub name: String,
    /// How its values are stored.
    pub dtype: DType,
    /// The extents, with the length of a row first.
    pub shape: Vec<usize>,
    /// The size of its data.
    pub size_bytes: u64,
}

impl Contents {
    /// Reads a GGUF file of any architecture, any shard of one, or a Hugging Face safetensors folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Weights::open(path)?.contents())
    }

    pub(crate) fn of(checkpoint: &Checkpoint) -> Self {
        let pair = |(key, value): (&str, &Value)| MetadataEntry {
            key: key.to_owned(),
            stored_type: value.type_name(),
            value: widen(value.clone()),
        };
        let tensor = |info: &TensorInfo| TensorEntry {
            name: info.name.clone(),
            dtype: info.dtype,
            shape: info.shape.clone(),
            size_bytes: info.byte_len() as u64,
        };
        Self {
            metadata: checkpoint.metadata().iter().map(pair).collect(),
            tensors: checkpoint.tensors().map(tensor).collect(),
        }
    }
}

fn widen(value: Value) -> MetadataValue {
    use MetadataValue::{Bool, Bytes, Float, Integer, List, Text};
    match value {
        Value::Bool(flag) => Bool(flag),
        Value::U8(n) => Integer(n.into()),
        Value::I8(n) => Integer(n.into()),
        Value::U16(n) => Integer(n.into()),
        Value::I16(n) => Integer(n.into()),
        Value::U32(n) => Integer(n.into()),
        Value::I32(n) => Integer(n.into()),
        Value::U64(n) => Integer(n.into()),
        Value::I64(n) => Integer(n.into()),
        Value::F32(x) => Float(x.into()),
        Value::F64(x) => Float(x),
        Value::String(text) => Text(text),
        Value::Array(Array::U8(bytes)) => Bytes(bytes),
        Value::Array(items) => List((0..items.len()).filter_map(|at| items.get(at)).map(widen).collect()),
    }
}
