//! State files. An input is the number of a model and a header, to which the harness adds rows and checksums.

use std::cell::RefCell;
use std::fs;

use llamero_engine::{Engine, Options, SavedState};
use llamero_models::StateShape;
use llamero_models::checkpoint::{Checkpoint, OpenOptions};
use llamero_tensor::PAGE_TOKENS;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Verdict;
use crate::fixtures::{engine, feed, path};

/// One with full attention, one with windows and one with recurrent layers.
const FAMILIES: [&str; 3] = ["qwen3", "gemma3", "qwen35"];
const FINGERPRINT: u64 = 7;
const MAGIC: &[u8] = b"LLMRSTAT";
const PREAMBLE_BYTES: usize = 24;
const BLOCK_BYTES: usize = 4 << 20;

thread_local! {
    static ENGINES: [RefCell<Engine>; 3] = FAMILIES.map(|family| start(family).into());
}

/// What was restored must go on, be saved again and give all its pages back. An input that starts as a state file
/// does is taken as it is.
pub fn check(input: &[u8]) -> Verdict {
    let (&model, header) = input.split_first().ok_or("no input")?;
    ENGINES.with(|engines| {
        let engine = &mut *engines[usize::from(model) % engines.len()].borrow_mut();
        let file = match input.starts_with(MAGIC) {
            true => input.to_vec(),
            false => seal(header, row_bytes(engine, header).filter(|&len| len <= BLOCK_BYTES).unwrap_or(0)),
        };
        let free = engine.free_pages();
        let verdict = restore(engine, &file);
        engine.sequences().into_iter().for_each(|sequence| engine.remove(sequence).unwrap());
        assert_eq!(engine.free_pages(), free);
        verdict
    })
}

fn restore(engine: &mut Engine, file: &[u8]) -> Verdict {
    let folder = tempfile::tempdir().unwrap();
    let [original, copy] = ["original", "copy"].map(|name| folder.path().join(name));
    fs::write(&original, file).unwrap();
    let state = SavedState::open(&original)?;

    let target = engine.add_sequence().unwrap();
    for (index, tokens) in state.sequences().enumerate() {
        let reached = engine.restore(FINGERPRINT, &state, index, Some(tokens.len() * 3 / 4), target)?;
        assert_eq!(engine.tokens(target).unwrap(), &tokens[..reached]);
    }
    let restored = engine.restore_all(FINGERPRINT, &state)?;
    engine.save_file(FINGERPRINT, &restored, &copy).unwrap();
    assert!(SavedState::open(&copy).unwrap().sequences().eq(state.sequences()));
    restored.into_iter().try_for_each(|sequence| {
        feed(engine, sequence, &[1])?;
        engine.checkpoint(sequence)?;
        engine.rewind(sequence, PAGE_TOKENS + 1)?;
        feed(engine, sequence, &[2])
    })
}

fn seal(header: &[u8], row_bytes: usize) -> Vec<u8> {
    let mut file = [MAGIC, &1u64.to_le_bytes(), &(header.len() as u64).to_le_bytes()].concat();
    let mut checksum = xxh3_64(&file);
    for block in header.chunks(BLOCK_BYTES).chain(vec![0; row_bytes].chunks(BLOCK_BYTES)) {
        checksum = xxh3_64_with_seed(block, checksum);
        file.extend([block, &checksum.to_le_bytes()].concat());
    }
    file
}

/// The size of the rows that `header` announces, by `docs/formats.md`.
fn row_bytes(engine: &Engine, mut header: &[u8]) -> Option<usize> {
    let numbers =
        |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().map(|&n| u64::from_le_bytes(n) as usize));
    let (mut full, mut windowed, mut stops, mut len) = (0, 0, 0, 0);
    while let Some(tag) = header.split_off(..4) {
        let size = numbers(header.split_off(..8)?)[0];
        let body = numbers(header.split_off(..size)?);
        if tag == b"SEQN" {
            len = size.checked_sub(16)? / 4;
            full += len.checked_sub(body[0])?;
            stops += usize::from(len > 0);
        } else if tag == b"KEPT" {
            let (checkpoints, pages) = body.get(1..)?.split_at_checked(body[0])?;
            stops += checkpoints.iter().filter(|&&at| at != len).count();
            let rows = |page: &usize| len.saturating_sub(page.saturating_mul(PAGE_TOKENS)).min(PAGE_TOKENS);
            windowed += pages.iter().skip(1).map(rows).sum::<usize>();
        }
    }
    let bytes = |layer: &StateShape| match layer {
        StateShape::Borrowed(_) => 0,
        StateShape::Attention(shape) => {
            shape.window.map_or(full, |_| windowed)
                * shape.kv_heads
                * (shape.key_width + shape.value_width)
                * 2
        }
        StateShape::Recurrent(shape) => {
            stops * (shape.history.iter().product::<usize>() + shape.memory.iter().product::<usize>()) * 4
        }
    };
    Some(engine.spec().layers.iter().map(bytes).sum())
}

fn start(family: &str) -> Engine {
    let checkpoint = Checkpoint::open(&path("models", &format!("families/{family}")), OpenOptions::default());
    let options = Options { max_batch: 16, max_sequences: 3, checkpoints: 2, ..Options::new(256) };
    engine(&checkpoint.unwrap(), options).unwrap()
}

/// For each model, one sequence and three that share a prefix. One is also there as a whole file.
pub fn seeds() -> Vec<Vec<u8>> {
    let (folder, mut seeds) = (tempfile::tempdir().unwrap(), Vec::new());
    for (family, number) in FAMILIES.into_iter().zip(0..) {
        let engine = &mut start(family);
        let mut sequences = vec![engine.add_sequence().unwrap()];
        for len in [3, 32] {
            feed(engine, sequences[0], &Vec::from_iter(0..len)).unwrap();
            engine.checkpoint(sequences[0]).unwrap();
            sequences.push(engine.fork(sequences[0]).unwrap());
        }
        feed(engine, sequences[0], &[5; 31]).unwrap();
        for saved in [&sequences[1..2], &sequences] {
            engine.save_file(FINGERPRINT, saved, &folder.path().join("state")).unwrap();
            let file = fs::read(folder.path().join("state")).unwrap();
            let len = u64::from_le_bytes(*file[..PREAMBLE_BYTES].last_chunk().unwrap()) as usize;
            seeds.push([&[number], &file[PREAMBLE_BYTES..][..len]].concat());
            if usize::from(MAGIC[0]) % FAMILIES.len() == usize::from(number) && saved.len() == 1 {
                seeds.push(file);
            }
        }
    }
    seeds
}
