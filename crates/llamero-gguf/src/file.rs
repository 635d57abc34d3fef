//! Bytes of a model file in any format, mapped or read on demand.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use llamero_quant::SharedBytes;

use crate::sys::{self, Mapping};
use crate::{Error, FileProblem, printable_path};

/// Bytes at other offsets are copied rather than mapped, so that they can be viewed as `f32` or `f16`.
const MAPPED_ALIGNMENT: u64 = 4;

#[derive(Debug)]
struct OpenFile {
    path: PathBuf,
    handle: File,
    mapping: Option<SharedBytes>,
}

/// A part of an open file. It is known to lie within the file, and costs no memory until it is read.
#[derive(Debug, Clone)]
pub struct FileRange {
    file: Arc<OpenFile>,
    start: u64,
    len: u64,
}

impl FileRange {
    /// The whole of a file that is not empty. If it cannot be mapped, a warning says so and it is read.
    pub fn open(path: &Path, mmap: bool) -> Result<Self, Error> {
        Self::try_open(path, mmap).map_err(|problem| problem.at(path))
    }

    fn try_open(path: &Path, mmap: bool) -> Result<Self, FileProblem> {
        // Asked first, because opening a pipe would block.
        let kind = fs::metadata(path)?.file_type();
        if !kind.is_file() {
            return Err(if kind.is_dir() { FileProblem::Directory } else { FileProblem::NotRegular });
        }
        let handle = File::open(path)?;
        let len = handle.metadata()?.len();
        if len == 0 {
            return Err(FileProblem::Empty);
        }
        let warn = |error: &io::Error| {
            tracing::warn!("cannot map {} ({error}); reading it into memory", printable_path(path));
        };
        let mapping = mmap.then(|| Mapping::new(&handle).inspect_err(warn).ok()).flatten();
        let file = OpenFile { path: path.to_owned(), handle, mapping: mapping.map(SharedBytes::new) };
        Ok(Self { file: Arc::new(file), start: 0, len })
    }

    /// The path that the file was opened by.
    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// The number of bytes.
    pub fn size(&self) -> u64 {
        self.len
    }

    /// `len` bytes from `offset` on, or [`FileProblem::Truncated`].
    pub fn slice(&self, offset: u64, len: u64) -> Result<Self, Error> {
        let end = offset.saturating_add(len);
        if end > self.len {
            let (len, needed) = (self.start + self.len, self.start.saturating_add(end));
            return Err(FileProblem::Truncated { len, needed }.at(self.path()));
        }
        Ok(Self { file: self.file.clone(), start: self.start + offset, len })
    }

    /// The bytes: a view of the mapping if there is one, or else a copy of their own.
    pub fn read(&self) -> Result<SharedBytes, Error> {
        if let Some(bytes) = self.mapped() {
            return Ok(bytes);
        }
        let len = usize::try_from(self.len).unwrap_or(usize::MAX);
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).map_err(|_| FileProblem::OutOfMemory(len).at(self.path()))?;
        bytes.resize(len, 0);
        self.copy_to(0, &mut bytes)?;
        Ok(bytes.into())
    }

    /// Fills `buffer` from `offset` on. This bypasses the mapping, so none of its pages become resident.
    pub fn copy_to(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let part = self.slice(offset, buffer.len() as u64)?;
        part.reader().read_exact(buffer).map_err(|error| FileProblem::Io(error).at(self.path()))
    }

    pub(crate) fn reader(&self) -> impl Read + '_ {
        FileReader { handle: &self.file.handle, position: self.start }.take(self.len)
    }

    fn mapped(&self) -> Option<SharedBytes> {
        let mapping = self.file.mapping.as_ref().filter(|_| self.start.is_multiple_of(MAPPED_ALIGNMENT))?;
        mapping.slice(self.start.try_into().ok()?..(self.start + self.len).try_into().ok()?)
    }
}

struct FileReader<'a> {
    handle: &'a File,
    position: u64,
}

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = sys::read_at(self.handle, buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

/// Recognizes what a failed download leaves in place of a file of any format.
pub fn diagnose_download(file: &FileRange) -> Option<FileProblem> {
    let mut start = Vec::new();
    file.reader().take(256).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(&start).to_ascii_lowercase();
    let start = start.trim_start_matches('\u{feff}').trim_start();
    if start.starts_with("version https://git-lfs") {
        return Some(FileProblem::LfsPointer);
    }
    ["<!doctype html", "<html", "<head"].iter().any(|tag| start.starts_with(tag)).then_some(FileProblem::Html)
}
