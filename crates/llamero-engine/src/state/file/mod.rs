//! The state file, which `docs/formats.md` describes.

mod header;
mod replace;

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use llamero_tensor::backend::try_vec;
use llamero_tensor::{get_n, set_n};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::contents::Contents;
use super::rows::RowMap;
use crate::cache::Cache;
use crate::{Error, FileProblem};
use replace::Replacement;
pub(crate) use replace::remove_leftovers;

const MAGIC: [u8; 8] = *b"LLMRSTAT";
const VERSION: u64 = 1;
/// Each block has its own checksum, so that no damaged byte reaches a device and one block is all that is held.
pub(super) const BLOCK_BYTES: usize = 4 << 20;

const WRONG_SIZE: FileProblem = FileProblem::Damaged("its size does not match its header");

/// The part of an open file that holds rows.
#[derive(Debug)]
pub(super) struct FileRows {
    path: PathBuf,
    file: Mutex<File>,
    start: u64,
    /// The checksum of the block before them.
    seed: u64,
}

impl FileRows {
    /// Copies rows of the cache to a nameless temporary file.
    pub fn spill(cache: &Cache, map: &RowMap) -> Result<Self, Error> {
        let path = std::env::temp_dir();
        let file = tempfile::tempfile().map_err(|error| FileProblem::from(error).at(&path))?;
        write_rows(&mut Blocks { file: &file, seed: 0 }, &path, cache, map)?;
        Ok(Self { path, file: Mutex::new(file), start: 0, seed: 0 })
    }

    pub fn write_back(&self, cache: &Cache, map: &RowMap) -> Result<(), Error> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.start)).map_err(|error| FileProblem::from(error).at(&self.path))?;
        let (mut blocks, len) = (Blocks { file: &file, seed: self.seed }, map.bytes(cache));
        let mut buffer = try_vec(len.min(BLOCK_BYTES))?;
        for window in windows(len) {
            let block = &mut buffer[..window.len()];
            blocks.read(block).map_err(|problem| problem.at(&self.path))?;
            cache.batching.run(&map.transfers(cache, window), |batch| set_n(batch, block))?;
        }
        Ok(())
    }
}

pub(super) fn save(path: &Path, contents: &Contents, cache: &Cache, map: &RowMap) -> Result<(), Error> {
    write(path, contents, |blocks| write_rows(blocks, path, cache, map))
}

pub(super) fn save_bytes(path: &Path, contents: &Contents, rows: &[u8]) -> Result<(), Error> {
    write(path, contents, |blocks| {
        rows.chunks(BLOCK_BYTES)
            .try_for_each(|block| blocks.write(block))
            .map_err(|error| FileProblem::from(error).at(path))
    })
}

fn write(
    path: &Path,
    contents: &Contents,
    rows: impl FnOnce(&mut Blocks<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let failed = |error: io::Error| FileProblem::from(error).at(path);
    match open_after_magic(path) {
        Err(FileProblem::Io(error)) if error.kind() == io::ErrorKind::NotFound => {}
        existing => drop(existing.map_err(|problem| problem.at(path))?),
    }
    let (draft, header) = (Replacement::begin(path).map_err(failed)?, header::encode(contents));
    let preamble = preamble(header.len() as u64);
    draft.file().write_all(&preamble).map_err(failed)?;
    let mut blocks = Blocks { file: draft.file(), seed: xxh3_64(&preamble) };
    header.chunks(BLOCK_BYTES).try_for_each(|block| blocks.write(block)).map_err(failed)?;
    rows(&mut blocks)?;
    draft.finish().map_err(failed)
}

pub(super) fn open(path: &Path) -> Result<(Contents, FileRows), Error> {
    try_open(path).map_err(|problem| problem.at(path))
}

fn try_open(path: &Path) -> Result<(Contents, FileRows), FileProblem> {
    let mut file = open_after_magic(path)?;
    let version = read_number(&file)?;
    if version != VERSION {
        return Err(FileProblem::Unsupported(format!("version {version} of the format")));
    }
    let (header_len, size) = (read_number(&file)?, file.metadata()?.len());
    let (mut blocks, mut header) = (Blocks { file: &file, seed: xxh3_64(&preamble(header_len)) }, Vec::new());
    // The header grows by checked blocks, so a damaged length allocates little.
    for window in windows(usize::try_from(header_len).ok().filter(|_| header_len <= size).ok_or(WRONG_SIZE)?)
    {
        header.try_reserve(window.len()).map_err(|_| io::Error::from(io::ErrorKind::OutOfMemory))?;
        header.resize(window.end, 0);
        blocks.read(&mut header[window])?;
    }
    let (contents, seed) = (header::decode(&header)?, blocks.seed);

    let (start, len) = (file.stream_position()?, contents.identity.bytes(contents.rows()).ok_or(WRONG_SIZE)?);
    let checksums = (len.div_ceil(BLOCK_BYTES) * size_of::<u64>()) as u64;
    if size.checked_sub(start + checksums) != Some(len as u64) {
        return Err(WRONG_SIZE);
    }
    Ok((contents, FileRows { path: path.to_owned(), file: Mutex::new(file), start, seed }))
}

/// Opens a file that starts as a state file does, for as far as it goes.
fn open_after_magic(path: &Path) -> Result<File, FileProblem> {
    // Opening a pipe could wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(FileProblem::NotState);
    }
    let (file, mut magic) = (File::open(path)?, Vec::new());
    (&file).take(MAGIC.len() as u64).read_to_end(&mut magic)?;
    if MAGIC.starts_with(&magic) { Ok(file) } else { Err(FileProblem::NotState) }
}

fn preamble(header_len: u64) -> Vec<u8> {
    [MAGIC, VERSION.to_le_bytes(), header_len.to_le_bytes()].concat()
}

fn write_rows(blocks: &mut Blocks<'_>, path: &Path, cache: &Cache, map: &RowMap) -> Result<(), Error> {
    let len = map.bytes(cache);
    let mut buffer = try_vec(len.min(BLOCK_BYTES))?;
    for window in windows(len) {
        let block = &mut buffer[..window.len()];
        cache.batching.run(&map.transfers(cache, window), |batch| get_n(batch, block))?;
        blocks.write(block).map_err(|error| FileProblem::from(error).at(path))?;
    }
    Ok(())
}

/// Cuts `len` bytes into blocks.
fn windows(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(BLOCK_BYTES).map(move |start| start..len.min(start + BLOCK_BYTES))
}

/// A chain of blocks. Each is followed by its checksum, which is the seed of the next.
struct Blocks<'a> {
    file: &'a File,
    seed: u64,
}

impl Blocks<'_> {
    fn write(&mut self, block: &[u8]) -> io::Result<()> {
        self.seed = xxh3_64_with_seed(block, self.seed);
        self.file.write_all(block)?;
        self.file.write_all(&self.seed.to_le_bytes())
    }

    fn read(&mut self, block: &mut [u8]) -> Result<(), FileProblem> {
        self.file.read_exact(block)?;
        self.seed = xxh3_64_with_seed(block, self.seed);
        if read_number(self.file)? == self.seed {
            Ok(())
        } else {
            Err(FileProblem::Damaged("a checksum is wrong"))
        }
    }
}

fn read_number(mut file: &File) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}
