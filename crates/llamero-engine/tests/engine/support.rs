//! Ways to look at an engine from outside, and a state file writer that follows `docs/formats.md` alone.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use llamero_cpu::{Cpu, CpuOptions, Isa};
use llamero_engine::{Engine, Error, Options, SavedState, SequenceId};
use llamero_tensor::Reference;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::common::TINY;

pub const FINGERPRINT: u64 = 0x0123_4567_89ab_cdef;
pub const BLOCK: usize = 4 << 20;
/// The heads of [`TINY`], counting keys and values of every layer, and the size of one's `f16` row.
pub const HEADS: usize = 8;
pub const ROW: usize = 64;

pub fn options(context: usize, max_sequences: usize) -> Options {
    Options { max_sequences, max_batch: 64, ..Options::new(context) }
}

pub fn reference(context: usize, max_sequences: usize) -> Engine {
    TINY.engine(Arc::new(Reference::new()), options(context, max_sequences))
}

pub fn cpu(isa: Isa) -> Arc<Cpu> {
    Arc::new(Cpu::new(CpuOptions { threads: 1, isa: Some(isa), keep_packed: true }).unwrap())
}

pub fn file_of(engine: &Engine, sequences: &[SequenceId]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    engine.save_file(FINGERPRINT, sequences, &path).unwrap();
    fs::read(path).unwrap()
}

/// The ids, the free pages, and every token and byte of state.
pub fn everything(engine: &Engine) -> (Vec<SequenceId>, usize, Vec<u8>) {
    (engine.sequences(), engine.free_pages(), file_of(engine, &engine.sequences()))
}

pub fn open(path: &Path, bytes: &[u8]) -> Result<SavedState, Error> {
    fs::write(path, bytes).unwrap();
    SavedState::open(path)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Medium {
    Memory,
    Device,
    File,
}

pub const MEDIA: [Medium; 3] = [Medium::Memory, Medium::Device, Medium::File];

impl Medium {
    pub fn save(self, engine: &Engine, sequences: &[SequenceId], folder: &Path, state: &mut SavedState) {
        match self {
            Self::Memory => engine.save(FINGERPRINT, sequences, state).unwrap(),
            Self::Device => engine.snapshot(FINGERPRINT, sequences, state).unwrap(),
            Self::File => {
                let (_, path) = tempfile::NamedTempFile::new_in(folder).unwrap().keep().unwrap();
                engine.save_file(FINGERPRINT, sequences, &path).unwrap();
                *state = SavedState::open(&path).unwrap();
            }
        }
    }
}

pub fn section(tag: &[u8; 4], numbers: &[u64], tokens: &[u32]) -> Vec<u8> {
    let numbers = numbers.iter().flat_map(|number| number.to_le_bytes());
    let body: Vec<_> = numbers.chain(tokens.iter().flat_map(|token| token.to_le_bytes())).collect();
    [&tag[..], &(body.len() as u64).to_le_bytes(), &body].concat()
}

/// The header for [`TINY`] with `f16` state, around these sections.
pub fn header(sections: &[Vec<u8>]) -> Vec<u8> {
    let layer = section(b"ATTN", &[2, 1, 32, 1, 32], &[]);
    [section(b"MODL", &[FINGERPRINT], &[]), sections.concat(), layer.clone(), layer].concat()
}

pub fn seal(header: &[u8], rows: &[u8]) -> Vec<u8> {
    let mut file = [*b"LLMRSTAT", 1u64.to_le_bytes(), (header.len() as u64).to_le_bytes()].concat();
    let mut checksum = xxh3_64(&file);
    for block in header.chunks(BLOCK).chain(rows.chunks(BLOCK)) {
        checksum = xxh3_64_with_seed(block, checksum);
        file.extend(block);
        file.extend(checksum.to_le_bytes());
    }
    file
}

/// A file of one sequence with random bytes for state: a long sequence, without the time it takes to compute one.
pub fn noise_file(seed: u64, len: usize) -> Vec<u8> {
    let mut rows = vec![0; HEADS * len * ROW];
    fastrand::Rng::with_seed(seed).fill(&mut rows);
    seal(&header(&[section(b"SEQN", &[0, 0], &TINY.prompt(seed, len))]), &rows)
}

/// A new sequence with the contents of a file.
pub fn start_from(engine: &mut Engine, file: &[u8]) -> SequenceId {
    let (folder, sequence) = (tempfile::tempdir().unwrap(), engine.add_sequence().unwrap());
    engine
        .restore(FINGERPRINT, &open(&folder.path().join("state"), file).unwrap(), 0, None, sequence)
        .unwrap();
    sequence
}
