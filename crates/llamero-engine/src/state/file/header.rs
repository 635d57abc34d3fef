//! The typed sections that say what a state file holds.

use std::collections::BTreeSet;

use llamero_models::{AttentionShape, RecurrentShape, StateShape};
use llamero_tensor::{DType, PAGE_TOKENS};

use crate::FileProblem;
use crate::state::contents::{Contents, Entry};
use crate::state::identity::{Identity, Layer};

const MODEL: [u8; 4] = *b"MODL";
const SEQUENCE: [u8; 4] = *b"SEQN";
const KEPT: [u8; 4] = *b"KEPT";
const ATTENTION: [u8; 4] = *b"ATTN";
const WINDOWED: [u8; 4] = *b"WIND";
const RECURRENT: [u8; 4] = *b"RECR";

const _: () = assert!(PAGE_TOKENS == 32, "the format counts the rows of windowed layers in groups of 32");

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
    let wide = |counts: &[usize]| Vec::from_iter(counts.iter().map(|&count| count as u64));
    for Entry { tokens, shared, parent, checkpoints, recent } in entries {
        section(SEQUENCE, &wide(&[*shared, *parent]), tokens);
        if !(checkpoints.is_empty() && recent.is_empty()) {
            let list = |set: &BTreeSet<usize>| Vec::from_iter([set.len()].iter().chain(set).copied());
            section(KEPT, &wide(&[list(checkpoints), list(recent)].concat()), &[]);
        }
    }
    for Layer { shape, types } in &identity.layers {
        match *shape {
            StateShape::Borrowed(_) => {}
            StateShape::Attention(AttentionShape { kv_heads, key_width, value_width, window }) => {
                let [key_type, value_type] = types.map(|dtype| dtype.ggml_id() as usize);
                let numbers = [&[kv_heads, key_type, key_width, value_type, value_width], window.as_slice()];
                section(window.map_or(ATTENTION, |_| WINDOWED), &wide(&numbers.concat()), &[]);
            }
            StateShape::Recurrent(RecurrentShape { history, memory }) => {
                section(RECURRENT, &wide(&[&history[..], &memory].concat()), &[]);
            }
        }
    }
    bytes
}

pub(super) fn decode(bytes: &[u8]) -> Result<Contents, FileProblem> {
    let (mut header, mut fingerprint, mut layers, mut entries) =
        (Reader(bytes), None, Vec::new(), Vec::<Entry>::new());
    while !header.0.is_empty() {
        let (tag, len) = (header.array()?, header.count()?);
        let (body, rest) = header.0.split_at_checked(len).ok_or(MALFORMED)?;
        let mut body = Reader(body);
        match tag {
            MODEL if fingerprint.is_none() => fingerprint = Some(body.number()?),
            MODEL => return Err(MALFORMED),
            SEQUENCE => entries.push(body.entry()?),
            KEPT => body.kept(entries.last_mut().ok_or(MALFORMED)?)?,
            ATTENTION | WINDOWED => layers.push(body.attention(tag == WINDOWED)?),
            RECURRENT => layers.push(body.recurrent()?),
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
        Ok(Entry {
            tokens: tokens.iter().copied().map(u32::from_le_bytes).collect(),
            shared,
            parent,
            ..Entry::default()
        })
    }

    fn kept(&mut self, entry: &mut Entry) -> Result<(), FileProblem> {
        for set in [&mut entry.checkpoints, &mut entry.recent] {
            for _ in 0..self.count()? {
                let number = self.count()?;
                if set.last() >= Some(&number) {
                    return Err(MALFORMED);
                }
                set.insert(number);
            }
        }
        Ok(())
    }

    fn attention(&mut self, has_window: bool) -> Result<Layer, FileProblem> {
        let (kv_heads, key_type, key_width) = (self.count()?, self.dtype()?, self.count()?);
        let (value_type, value_width) = (self.dtype()?, self.count()?);
        let window = has_window.then(|| self.count()).transpose()?;
        let shape = StateShape::Attention(AttentionShape { kv_heads, key_width, value_width, window });
        Ok(Layer { shape, types: [key_type, value_type] })
    }

    fn recurrent(&mut self) -> Result<Layer, FileProblem> {
        let history = [self.count()?, self.count()?];
        let memory = [self.count()?, self.count()?, self.count()?];
        Ok(Layer { shape: StateShape::Recurrent(RecurrentShape { history, memory }), types: [DType::F32; 2] })
    }
}
