//! `llamero inspect`: a model's metadata, its tensors, and the size of each type.

use std::cmp::Reverse;

use indicatif::HumanBytes;
use llamero::{Contents, DType, MetadataEntry, MetadataValue, TensorEntry};
use serde::{Serialize, Serializer};
use serde_json::{Value as Json, json};

use crate::cli::failure::{Failure, Result};
use crate::cli::{console, flags};

/// How much of a value a table shows.
const SHOWN_CHARS: usize = 60;
const SHOWN_ITEMS: usize = 6;

const EXAMPLES: &str = "\
Examples:
  llamero inspect model.gguf
  llamero inspect -hf HuggingFaceTB/SmolLM2-135M-Instruct --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print one JSON object, with every value in full
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: flags::Operand,
}

pub fn execute(args: &Args) -> Result<()> {
    let contents = Contents::open(args.source.locate()?)?;
    if args.json {
        console::print_json(as_json(&contents)? + "\n")
    } else {
        console::print(as_tables(&contents))
    }
}

/// The sums over some tensors.
#[derive(Serialize)]
struct Totals {
    tensors: usize,
    parameters: u64,
    bytes: u64,
}

impl Totals {
    fn of<'a>(tensors: impl Iterator<Item = &'a TensorEntry> + Clone) -> Self {
        let values = |tensor: &TensorEntry| {
            tensor.shape.iter().fold(1_u64, |count, &extent| count.saturating_mul(extent as u64))
        };
        Self {
            tensors: tensors.clone().count(),
            parameters: tensors.clone().map(values).sum(),
            bytes: tensors.map(|tensor| tensor.size_bytes).sum(),
        }
    }

    /// Those of each type in use, largest first.
    fn by_type(tensors: &[TensorEntry]) -> Vec<(DType, Self)> {
        let of_type = |&dtype| (dtype, Self::of(tensors.iter().filter(move |tensor| tensor.dtype == dtype)));
        let mut all = Vec::from_iter(DType::ALL.iter().map(of_type).filter(|(_, totals)| totals.tensors > 0));
        all.sort_by_key(|(_, totals)| Reverse(totals.bytes));
        all
    }

    fn row(&self, label: &str) -> [String; 5] {
        let bits = 8.0 * self.bytes as f64 / self.parameters.max(1) as f64;
        let size = HumanBytes(self.bytes).to_string();
        [label.into(), self.tensors.to_string(), self.parameters.to_string(), size, format!("{bits:.2}")]
    }
}

fn as_json(Contents { metadata, tensors, .. }: &Contents) -> Result<String> {
    #[derive(Serialize)]
    struct Whole<'a> {
        #[serde(serialize_with = "by_key")]
        metadata: &'a [MetadataEntry],
        tensors: Json,
        types: Json,
        total: Totals,
    }
    let tensor = |tensor: &TensorEntry| json!({"name": tensor.name, "type": tensor.dtype.name(), "shape": tensor.shape, "bytes": tensor.size_bytes});
    let types = Totals::by_type(tensors).into_iter().map(|(dtype, totals)| (dtype.name(), json!(totals)));
    let (types, total) = (types.collect(), Totals::of(tensors.iter()));
    let whole = Whole { metadata, tensors: tensors.iter().map(tensor).collect(), types, total };
    serde_json::to_string(&whole).map_err(Failure::new)
}

fn by_key<S: Serializer>(metadata: &[MetadataEntry], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Typed<'a> {
        r#type: &'a str,
        value: Streamed<'a>,
    }
    serializer.collect_map(
        metadata
            .iter()
            .map(|entry| (&entry.key, Typed { r#type: &entry.stored_type, value: Streamed(&entry.value) })),
    )
}

/// Writes a value as it goes, since a tree of JSON would be many times the size of a long list.
struct Streamed<'a>(&'a MetadataValue);

impl Serialize for Streamed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            MetadataValue::Bool(flag) => flag.serialize(serializer),
            MetadataValue::Integer(number) => number.serialize(serializer),
            MetadataValue::Float(number) => number.serialize(serializer),
            MetadataValue::Text(text) => text.serialize(serializer),
            MetadataValue::Bytes(bytes) => serializer.collect_seq(bytes),
            MetadataValue::List(items) => serializer.collect_seq(items.iter().map(Streamed)),
        }
    }
}

fn as_tables(Contents { metadata, tensors, .. }: &Contents) -> String {
    let pair = |entry: &MetadataEntry| [one_line(&entry.key), entry.stored_type.clone(), brief(&entry.value)];
    let tensor = |TensorEntry { name, dtype, shape, size_bytes, .. }: &TensorEntry| {
        [one_line(name), dtype.to_string(), format!("{shape:?}"), HumanBytes(*size_bytes).to_string()]
    };
    let types = Totals::by_type(tensors).into_iter().map(|(dtype, totals)| totals.row(dtype.name()));
    [
        table(["key", "type", "value"], metadata.iter().map(pair)),
        table(["tensor", "type", "shape", "size"], tensors.iter().map(tensor)),
        table(
            ["type", "tensors", "parameters", "size", "bits per weight"],
            types.chain([Totals::of(tensors.iter()).row("total")]),
        ),
    ]
    .join("\n")
}

fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = Vec::from_iter([titles.map(String::from)].into_iter().chain(rows));
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        format!("{}\n", String::from_iter(cells).trim_end())
    };
    rows.iter().map(line).collect()
}

fn brief(value: &MetadataValue) -> String {
    let item = |item: &MetadataValue| match item {
        MetadataValue::List(inner) => format!("({} items)", inner.len()),
        MetadataValue::Bytes(inner) => format!("({} items)", inner.len()),
        _ => brief(item),
    };
    match value {
        MetadataValue::Text(text) => format!("\"{}\"", one_line(text)),
        // Nearly all are stored as f32, whose noise in the later digits says nothing.
        MetadataValue::Float(x) if f64::from(*x as f32) == *x => format!("{:?}", *x as f32),
        MetadataValue::Float(x) => format!("{x:?}"),
        MetadataValue::Bool(flag) => flag.to_string(),
        MetadataValue::Integer(number) => number.to_string(),
        MetadataValue::Bytes(bytes) => first_items(bytes, u8::to_string),
        MetadataValue::List(items) => first_items(items, item),
    }
}

fn first_items<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    let shown = Vec::from_iter(items.iter().take(SHOWN_ITEMS).map(show)).join(", ");
    match items.len() {
        ..=SHOWN_ITEMS => format!("[{shown}]"),
        count => format!("[{shown}, ...] ({count} items)"),
    }
}

/// The start of a text, with escapes for line ends and all else that is invisible.
fn one_line(text: &str) -> String {
    let end = text.char_indices().nth(SHOWN_CHARS).map_or(text.len(), |(at, _)| at);
    format!("{}{}", text[..end].escape_debug(), if end < text.len() { "..." } else { "" })
}
