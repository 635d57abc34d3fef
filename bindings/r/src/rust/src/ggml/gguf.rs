//! Reading GGUF files.

use llamero::{Contents, MetadataEntry, MetadataValue, TensorEntry, Weights};

use super::data::decode;
use crate::bridge::{Args, Handle, Object, Value};
use crate::{Result, unknown};

struct File {
    weights: Weights,
    contents: Contents,
}

impl Object for File {
    const KIND: &'static str = "GGUF file";
}

impl File {
    fn tensor(&self, args: &Args) -> Result<&TensorEntry> {
        let name = args.get("name").text()?;
        let found = self.contents.tensors.iter().find(|tensor| tensor.name == name);
        found.ok_or_else(|| format!("Tensor '{name}' not found").into())
    }
}

pub fn call(name: &str, args: &Args) -> Result<Value> {
    Ok(match name {
        "open" => {
            let weights = Weights::open(args.get("path").text()?)?;
            let contents = weights.contents();
            let (tensors, pairs) =
                (Value::count(contents.tensors.len()), Value::count(contents.metadata.len()));
            let file = Handle::new(File { weights, contents });
            Value::record([("ptr", file.into()), ("n_tensors", tensors), ("n_kv", pairs)])
        }
        "free" => args.get("x").free::<File>()?.map(drop).into(),
        _ => of_file(name, &*args.handle::<File>("x")?.get()?, args)?,
    })
}

fn of_file(name: &str, file: &File, args: &Args) -> Result<Value> {
    Ok(match name {
        "metadata" => {
            let pair = |entry: &MetadataEntry| (entry.key.clone(), convert(&entry.value, &entry.stored_type));
            Value::Record(file.contents.metadata.iter().map(pair).collect())
        }
        "names" => Value::Texts(file.contents.tensors.iter().map(|tensor| tensor.name.clone()).collect()),
        "info" => {
            let TensorEntry { name, dtype, shape, size_bytes: bytes, .. } = file.tensor(args)?;
            let dims = shape.iter().rposition(|&len| len != 1).unwrap_or(0) + 1;
            let shape = shape.iter().take(dims).map(|&len| i32::try_from(len)).collect::<Result<_, _>>()?;
            Value::record([
                ("name", name.as_str().into()),
                ("shape", Value::Integers(shape)),
                ("type", dtype.name().into()),
                ("size_bytes", (*bytes).into()),
            ])
        }
        "data" => {
            let tensor = file.tensor(args)?;
            decode(tensor.dtype, &file.weights.read(&tensor.name)?)?
        }
        _ => return unknown(name),
    })
}

/// A value is a vector of length one. Whole numbers are R's integers if their stored type fits those.
fn convert(value: &MetadataValue, stored_type: &str) -> Value {
    use MetadataValue::{Bool, Float, Integer, List, Text};
    let items = if let List(items) = value { items } else { std::slice::from_ref(value) };
    let number = |item: &MetadataValue| match item {
        Integer(integer) => *integer as f64,
        Float(float) => *float,
        _ => f64::NAN,
    };
    if matches!(items.first(), Some(List(_))) {
        return Value::List(items.iter().map(|item| convert(item, "")).collect());
    }
    match (stored_type.trim_matches(['[', ']']), items.first()) {
        ("bool", _) | (_, Some(Bool(_))) => {
            Value::Flags(items.iter().map(|item| *item == Bool(true)).collect())
        }
        ("string", _) | (_, Some(Text(_))) => {
            let text = |item: &MetadataValue| if let Text(text) = item { Some(text.clone()) } else { None };
            Value::Texts(items.iter().filter_map(text).collect())
        }
        ("u8" | "i8" | "u16" | "i16" | "i32", _) => {
            Value::Integers(items.iter().map(|item| number(item) as i32).collect())
        }
        _ => Value::Reals(items.iter().map(number).collect()),
    }
}
