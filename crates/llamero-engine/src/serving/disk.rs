//! The store's folder. Each prefix is a state file, and the time of its last change is that of its last use.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_64;

use super::store::tokens_of;
use crate::state::remove_leftovers;
use crate::{Error, FileProblem, Options, SavedState};

/// No file without it is ever counted or removed.
const EXTENSION: &str = "llamero-prefix";
/// Each file of the running model is kept open.
const MOST_FILES: usize = 128;

pub(super) struct Disk {
    folder: PathBuf,
    cap: u64,
    /// What the names of this model's files start with.
    stem: String,
    files: Vec<(PathBuf, Arc<SavedState>)>,
    /// A write in the background, which gives its path if it succeeds, and the bytes of its state.
    writing: Option<(JoinHandle<Option<PathBuf>>, u64)>,
}

impl Disk {
    pub fn open(folder: &Path, cap: u64, fingerprint: u64, options: &Options) -> Result<Self, Error> {
        let is_writable = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        is_writable.map_err(|error| FileProblem::Io(error).at(folder))?;
        remove_leftovers(folder, |name| name.ends_with(EXTENSION.as_bytes()))
            .map_err(|error| FileProblem::Io(error).at(folder))?;
        let stem = format!("{fingerprint:016x}-{}-{}-", options.key_type, options.value_type);
        let mut disk = Self { folder: folder.to_owned(), cap, stem, files: Vec::new(), writing: None };
        for (_, _, path) in disk.trim(0) {
            if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(disk.stem.as_bytes()))
            {
                disk.add(path);
            }
        }
        Ok(disk)
    }

    pub fn states(&self) -> impl Iterator<Item = &Arc<SavedState>> {
        self.files.iter().map(|(_, state)| state)
    }

    /// Those of this model, with any that are being written.
    pub fn bytes(&self) -> u64 {
        let pending = self.writing.iter().map(|(_, bytes)| *bytes);
        self.states().map(|state| state.bytes() as u64).chain(pending).sum()
    }

    /// Marks the file of these tokens as used now.
    pub fn touch(&self, tokens: &[u32]) {
        // At worst the file leaves earlier.
        let _ = File::options()
            .write(true)
            .open(self.path(tokens))
            .and_then(|file| file.set_modified(SystemTime::now()));
    }

    /// Returns where to write the state of `tokens`, unless it is there already or would exceed the cap.
    pub fn make_room(&mut self, tokens: &[u32], bytes: u64) -> Option<PathBuf> {
        self.finish_writing();
        // The header has the tokens, and each block a checksum.
        let size = bytes + bytes / 1024 + 8 * tokens.len() as u64 + (16 << 10);
        if size > self.cap || self.states().any(|state| tokens_of(state) == tokens) {
            return None;
        }
        self.trim(size);
        Some(self.path(tokens))
    }

    /// Writes a state from host memory in the background. [`Disk::make_room`] gave the path.
    pub fn write(&mut self, state: Arc<SavedState>, path: PathBuf) {
        let bytes = state.bytes() as u64;
        let write = move || match state.write_file(&path) {
            Ok(()) => Some(path),
            Err(error) => {
                tracing::warn!("a prefix was not written to disk: {error}");
                None
            }
        };
        let started = thread::Builder::new().name("llamero-store".to_owned()).spawn(write);
        let started =
            started.inspect_err(|error| tracing::warn!("a prefix was not written to disk: {error}"));
        self.writing = started.ok().map(|thread| (thread, bytes));
    }

    pub fn add(&mut self, path: PathBuf) {
        match SavedState::open(&path) {
            Ok(state) => {
                // Its own prefixes go only now that it is whole.
                self.remove(|other| tokens_of(&state).starts_with(tokens_of(other)));
                self.files.push((path, Arc::new(state)));
            }
            Err(error) => {
                tracing::warn!("a stored prefix is ignored: {error}");
                if matches!(
                    error,
                    Error::File { problem: FileProblem::Damaged(_) | FileProblem::NotState, .. }
                ) {
                    let _ = fs::remove_file(path);
                }
            }
        }
    }

    pub fn discard(&mut self, state: &Arc<SavedState>) {
        self.remove(|other| Arc::ptr_eq(other, state));
    }

    fn remove(&mut self, is_unwanted: impl Fn(&Arc<SavedState>) -> bool) {
        for (path, state) in self.files.extract_if(.., |(_, state)| is_unwanted(state)) {
            drop(state);
            // One that stays is still counted against the cap.
            let _ = fs::remove_file(path);
        }
    }

    fn path(&self, tokens: &[u32]) -> PathBuf {
        self.folder.join(format!("{}{:016x}.{EXTENSION}", self.stem, xxh3_64(bytemuck::cast_slice(tokens))))
    }

    fn finish_writing(&mut self) {
        if let Some(Ok(Some(path))) = self.writing.take().map(|(thread, _)| thread.join()) {
            self.add(path);
        }
    }

    /// Removes the oldest files, of any model, until one of `size` bytes fits. Returns the time, size and path of the rest.
    fn trim(&mut self, size: u64) -> Vec<(SystemTime, u64, PathBuf)> {
        let describe = |entry: fs::DirEntry| {
            let (path, metadata) = (entry.path(), entry.metadata().ok()?);
            (path.extension()? == EXTENSION).then_some((metadata.modified().ok()?, metadata.len(), path))
        };
        let mut files =
            Vec::from_iter(fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(describe));
        files.sort_unstable_by(|a, b| b.cmp(a));
        let (mut total, mut count) = (size, usize::from(size > 0));
        files.retain(|(_, len, path)| {
            let fits = count < MOST_FILES && total.saturating_add(*len) <= self.cap;
            match fits {
                true => (total, count) = (total + len, count + 1),
                false => drop(fs::remove_file(path)),
            }
            fits
        });
        self.files.retain(|(path, _)| files.iter().any(|file| file.2 == *path));
        files
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.finish_writing();
    }
}
