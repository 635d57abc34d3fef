//! `WIND` and `RECR` sections, against bytes that follow `docs/formats.md` alone.

use std::sync::Arc;

use llamero_engine::{Engine, Logits, Options};
use llamero_models::{AttentionShape, LayerState, Model, Pass, RecurrentShape, Spec, StateShape};
use llamero_tensor::{DType, DeltaInputs, Reference, Result, Scoring, Tensor};

use crate::common::{feed, start};
use crate::support::*;

const VOCABULARY: usize = 50;
// No two are equal, so that a swap of axes shows.
const HEADS: usize = 2;
const KEPT: usize = 3;
const KEY: usize = 4;
const VALUE: usize = 6;
const WINDOW: usize = 8;
const CHANNELS: usize = HEADS * VALUE;

/// What `token` puts at `index`, counted across the heads. It is between 1024 and 2047.
fn code(token: u32, index: usize) -> u16 {
    1024 + 16 * token as u16 + index as u16
}

/// A model whose state is known without running it. Keys, inputs and what is learned are codes, and values are
/// their negatives. Token `t` replaces row `t % KEY` of each head's memory.
struct Recorder(Spec);

impl Recorder {
    fn engine() -> Engine {
        let attention =
            AttentionShape { kv_heads: HEADS, key_width: KEY, value_width: VALUE, window: Some(WINDOW) };
        let recurrent = RecurrentShape { history: [CHANNELS, KEPT], memory: [VALUE, KEY, HEADS] };
        let spec = Spec {
            vocabulary: VOCABULARY,
            width: CHANNELS,
            trained_context: 256,
            has_fixed_context: false,
            is_causal: true,
            pooling: None,
            layers: vec![StateShape::Attention(attention), StateShape::Recurrent(recurrent)],
            blocks: 0..2,
        };
        Engine::new(
            Arc::new(Self(spec)),
            Arc::new(Reference::new()),
            Options { checkpoints: 1, ..options(256, 2) },
        )
        .unwrap()
    }
}

fn table(width: usize, rows: usize, value: impl Fn(u32, usize) -> f32) -> Result<Tensor> {
    let bytes = (0..width * rows).flat_map(|at| value((at / width) as u32, at % width).to_le_bytes());
    Tensor::weight(&Reference::new(), DType::F32, &[width, rows], Vec::from_iter(bytes))
}

impl Model for Recorder {
    fn spec(&self) -> &Spec {
        &self.0
    }

    fn hidden(&self, pass: &mut Pass) -> Result<Tensor> {
        let count = pass.tokens.elements();
        let by_head = |width: usize, value: &dyn Fn(u32, usize) -> f32| {
            table(HEADS * width, VOCABULARY, value)?.get_rows(&pass.tokens)?.reshape(&[width, HEADS, count])
        };
        let codes = |width, sign: f32| by_head(width, &|token, index| sign * f32::from(code(token, index)));
        let constant = |value| by_head(1, &|_, _| value)?.reshape(&[HEADS, count]);
        let rows = by_head(KEY, &|token, index| f32::from(token as usize % KEY == index % KEY))?;
        let [LayerState::Attention(window), LayerState::Recurrent(recurrent)] = &mut pass.state[..] else {
            unreachable!()
        };

        window.keys = window.keys.set_rows(&codes(KEY, 1.0)?.permute([0, 2, 1, 3])?, &window.cells)?;
        window.values = window.values.set_rows(&codes(VALUE, -1.0)?.permute([0, 2, 1, 3])?, &window.cells)?;
        let mut scoring = Scoring::from(0.001);
        scoring.window = Some(WINDOW);
        let attended = rows.paged_attention(&window.keys, &window.values, &window.table, scoring)?;

        let (inputs, kernel) = (codes(VALUE, 1.0)?, table(CHANNELS, KEPT + 1, |tap, _| tap as f32 + 1.0)?);
        let (convolved, history) =
            inputs.reshape(&[CHANNELS, count])?.causal_conv(&kernel, &recurrent.history, &recurrent.slots)?;
        let (queries, decays, rates) = (codes(KEY, 1.0)?, constant(0.0)?, constant(1.0)?);
        let learned = DeltaInputs { queries, keys: rows, values: inputs, decays, rates };
        let (recalled, memory) = recurrent.memory.delta_rule(&learned, &recurrent.slots)?;
        (recurrent.history, recurrent.memory) = (history, memory);
        attended.add(&recalled)?.reshape(&[CHANNELS, count])?.add(&convolved)?.get_rows(&pass.wanted)
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        table(CHANNELS, VOCABULARY, |token, index| f32::from(token as usize == index))?.matmul(hidden)
    }
}

struct Saved {
    tokens: Vec<u32>,
    checkpoint: usize,
    groups: &'static [u64],
}

fn file(sequences: &[Saved]) -> Vec<u8> {
    let mut header = section(b"MODL", &[FINGERPRINT], &[]);
    for Saved { tokens, checkpoint, groups } in sequences {
        header.extend(section(b"SEQN", &[0, 0], tokens));
        header.extend(section(
            b"KEPT",
            &[&[1, *checkpoint as u64, groups.len() as u64], *groups].concat(),
            &[],
        ));
    }
    header.extend(section(b"WIND", &[HEADS, 1, KEY, 1, VALUE, WINDOW].map(|n| n as u64), &[]));
    header.extend(section(b"RECR", &[CHANNELS, KEPT, VALUE, KEY, HEADS].map(|n| n as u64), &[]));

    let mut rows = Vec::new();
    // In f16, 1024 + n is 0x6400 + n.
    for (width, first) in [(KEY, 0x6400), (VALUE, 0xE400)] {
        for head in 0..HEADS {
            for Saved { tokens, groups, .. } in sequences {
                for &token in groups.iter().flat_map(|&group| tokens.chunks(32).nth(group as usize).unwrap())
                {
                    let codes = (0..width).map(|index| code(token, head * width + index));
                    rows.extend(codes.flat_map(|code| (first + (code - 1024)).to_le_bytes()));
                }
            }
        }
    }
    let mut write = |token: Option<&u32>, indices: std::ops::Range<usize>| {
        let values = indices.map(|index| token.map_or(0.0, |&token| f32::from(code(token, index))));
        rows.extend(values.flat_map(f32::to_le_bytes));
    };
    let stops = || sequences.iter().flat_map(|saved| [&saved.tokens[..saved.checkpoint], &saved.tokens]);
    for tokens in stops() {
        (0..KEPT).rev().for_each(|age| write(tokens.iter().nth_back(age), 0..CHANNELS));
    }
    for tokens in stops() {
        for (head, row) in (0..HEADS).flat_map(|head| (0..KEY).map(move |row| (head, row))) {
            write(
                tokens.iter().rfind(|&&token| token as usize % KEY == row),
                head * VALUE..(head + 1) * VALUE,
            );
        }
    }
    seal(&header, &rows)
}

#[test]
fn windows_and_recurrent_state_are_laid_out_as_documented() {
    let sequences = [
        Saved { tokens: Vec::from_iter((0..110).map(|at| at * 7 % 47)), checkpoint: 20, groups: &[0, 3] },
        Saved { tokens: vec![49, 2, 8, 5, 3], checkpoint: 2, groups: &[0] },
    ];
    let (folder, expected) = (tempfile::tempdir().unwrap(), file(&sequences));
    let (mut reader, mut writer) = (Recorder::engine(), Recorder::engine());
    let restored =
        reader.restore_all(FINGERPRINT, &open(&folder.path().join("state"), &expected).unwrap()).unwrap();
    assert!(file_of(&reader, &restored) == expected);

    for (Saved { tokens, checkpoint, .. }, restored) in sequences.iter().zip(restored) {
        let computed = start(&mut writer, &tokens[..*checkpoint]);
        writer.checkpoint(computed).unwrap();
        feed(&mut writer, computed, &tokens[*checkpoint..], Logits::None);
        for len in [tokens.len(), *checkpoint] {
            let [theirs, ours] =
                [(&mut reader, restored), (&mut writer, computed)].map(|(engine, sequence)| {
                    assert_eq!(engine.rewind(sequence, len).unwrap(), len);
                    feed(engine, sequence, &[9], Logits::Last)
                });
            assert_eq!(theirs, ours, "after {len} tokens");
        }
    }
}
