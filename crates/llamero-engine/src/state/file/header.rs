//! The typed sections that say what a state file holds.

use llamero_models::AttentionShape;
use llamero_tensor::DType;

use crate::FileProblem;
use crate::state::contents::{Contents, Entry, Identity, Layer};

const MODEL: [u8; 4] = *b"MODL";
const SEQUENCE: [u8; 4] = *b"SEQN";
const ATTENTION: [u8; 4] = *b"ATTN";

const MALFORMED: FileProblem = FileProblem::Damaged("its header is malformed");

pub(super) fn encode(Contents { identity, entries }: &Contents) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut section = |tag: [u8; 4], numbers: &[u64], tokens: &[u32]| {
        bytes.extend(tag);
        bytes.extend(((size_of_val(numbers) + size_of_val(tokens)) as u64).to_le_bytes());
        bytes.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
        bytes.extend(tokens.iter().flat_map(|token| token.to_le_bytes()));
    };
    section(MODEL, &[identity.fingerprint], &[]);
    for Entry { tokens, shared, parent } in entries {
        section(SEQUENCE, &[*shared as u64, *parent as u64], tokens);
    }
    for Layer { shape, key_type, value_type } in &identity.layers {
        let [heads, key_width, value_width] =
            [shape.kv_heads, shape.key_width, shape.value_width].map(|n| n as u64);
        let [key_type, value_type] = [key_type, value_type].map(|dtype| dtype.ggml_id().into());
        section(ATTENTION, &[heads, key_type, key_width, value_type, value_width], &[]);
    }
    bytes
}

pub(super) fn decode(bytes: &[u8]) -> Result<Contents, FileProblem> {
    let (mut header, mut fingerprint, mut layers, mut entries) =
        (Reader(bytes), None, Vec::new(), Vec::new());
    while !header.0.is_empty() {
        let (tag, len) = (header.array()?, header.count()?);
        let (body, rest) = header.0.split_at_checked(len).ok_or(MALFORMED)?;
        let mut body = Reader(body);
        match tag {
            MODEL if fingerprint.is_none() => fingerprint = Some(body.number()?),
            MODEL => return Err(MALFORMED),
            SEQUENCE => entries.push(body.entry()?),
            ATTENTION => layers.push(body.layer()?),
            [b'a'..=b'z', ..] => body.0 = &[],
            _ => return Err(FileProblem::Unsupported(format!("a section of type {}", tag.escape_ascii()))),
        }
        if !body.0.is_empty() {
            return Err(MALFORMED);
        }
        header.0 = rest;
    }
    let contents =
        Contents { identity: Identity { fingerprint: fingerprint.ok_or(MALFORMED)?, layers }, entries };
    if contents.is_consistent() { Ok(contents) } else { Err(MALFORMED) }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], FileProblem> {
        let (array, rest) = self.0.split_first_chunk().ok_or(MALFORMED)?;
        self.0 = rest;
        Ok(*array)
    }

    fn number(&mut self) -> Result<u64, FileProblem> {
        self.array().map(u64::from_le_bytes)
    }

    fn count(&mut self) -> Result<usize, FileProblem> {
        self.number()?.try_into().map_err(|_| MALFORMED)
    }

    fn dtype(&mut self) -> Result<DType, FileProblem> {
        let id = self.number()?;
        let dtype = id.try_into().ok().and_then(DType::from_ggml_id);
        dtype.ok_or_else(|| FileProblem::Unsupported(format!("cache type number {id}")))
    }

    fn entry(&mut self) -> Result<Entry, FileProblem> {
        let (shared, parent) = (self.count()?, self.count()?);
        let (tokens, rest) = self.0.as_chunks();
        self.0 = rest;
        Ok(Entry { tokens: tokens.iter().copied().map(u32::from_le_bytes).collect(), shared, parent })
    }

    fn layer(&mut self) -> Result<Layer, FileProblem> {
        let (kv_heads, key_type, key_width) = (self.count()?, self.dtype()?, self.count()?);
        let (value_type, value_width) = (self.dtype()?, self.count()?);
        Ok(Layer {
            shape: AttentionShape { kv_heads, key_width, value_width, window: None },
            key_type,
            value_type,
        })
    }
}
