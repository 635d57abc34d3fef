//! One repository's part of the cache, laid out as `huggingface_hub` does it:
//!
//! ```text
//! models--OWNER--REPO/blobs/HASH              contents; HASH.incomplete while downloading
//! models--OWNER--REPO/snapshots/COMMIT/NAME   a relative link to a blob
//! models--OWNER--REPO/refs/main               the commit last fetched
//! models--OWNER--REPO/llamero/HASH            ours alone: the record of a blob that we downloaded
//! .locks/models--OWNER--REPO/HASH.lock
//! ```

use std::cmp::Reverse;
use std::fs::{self, File, TryLockError};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::at;

/// The most components in a file's name.
const MAX_DEPTH: usize = 16;
/// Fetches share this lock, and a removal holds it alone.
pub(crate) const REPOSITORY_LOCK: &str = "llamero";

pub(crate) struct RepoCache {
    folder: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub(crate) fn new(root: &Path, repo: &str) -> Self {
        let name = format!("models--{}", repo.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub(crate) fn blob(&self, hash: &str) -> PathBuf {
        self.folder.join("blobs").join(hash)
    }

    pub(crate) fn partial(&self, hash: &str) -> PathBuf {
        self.blob(hash).with_extension("incomplete")
    }

    pub(crate) fn records(&self) -> PathBuf {
        self.folder.join("llamero")
    }

    pub(crate) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// Every snapshot folder: the main branch's, then the others from the newest.
    pub(crate) fn snapshots(&self) -> Vec<PathBuf> {
        let main = self.main_commit().map(|commit| self.snapshot(&commit));
        let entries = fs::read_dir(self.folder.join("snapshots")).into_iter().flatten().flatten();
        let mut folders: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        folders.sort_by_cached_key(|folder| {
            Reverse((Some(folder) == main.as_ref(), folder.metadata().and_then(|meta| meta.modified()).ok()))
        });
        folders
    }

    /// The files and links in all snapshots.
    pub(crate) fn snapshot_files(&self) -> Vec<PathBuf> {
        let root = self.folder.join("snapshots");
        walk(&root).files.iter().map(|name| join(&root, name)).collect()
    }

    /// Removes the folders that are empty, and the branches and tags whose snapshots were among them.
    pub(crate) fn prune(&self) -> Result<()> {
        let snapshots = self.folder.join("snapshots");
        // A folder that is not empty refuses.
        walk(&snapshots).folders.iter().rev().for_each(|name| drop(fs::remove_dir(join(&snapshots, name))));
        let refs = self.folder.join("refs");
        for path in walk(&refs).files.iter().map(|name| join(&refs, name)) {
            if fs::read_to_string(&path).is_ok_and(|commit| !self.snapshot(commit.trim()).exists()) {
                remove(&path)?;
            }
        }
        let _ = fs::remove_dir(self.records());
        // Other tools take a repository that has blobs and no `snapshots` for damaged.
        if walk(&self.folder).files.is_empty() {
            ["blobs", "refs", "snapshots"]
                .iter()
                .for_each(|name| drop(fs::remove_dir(self.folder.join(name))));
            let _ = fs::remove_dir(&self.folder);
        }
        Ok(())
    }

    fn main_ref(&self) -> PathBuf {
        self.folder.join("refs").join("main")
    }

    fn main_commit(&self) -> Option<String> {
        Some(fs::read_to_string(self.main_ref()).ok()?.trim().to_owned())
    }

    /// Writes nothing if the commit is already recorded, so a read-only cache works.
    pub(crate) fn set_main_commit(&self, commit: &str) -> Result<()> {
        if self.main_commit().as_deref() == Some(commit) {
            return Ok(());
        }
        let _lock = self.lock("main", &mut || {})?;
        // Staged outside `refs`, where other tools would take it for a branch.
        replace(&self.main_ref(), &self.folder.join("main.incomplete"), commit)
    }

    /// Holds the lock until the file is dropped or the process dies. Calls `waiting` before it blocks.
    pub(crate) fn lock(&self, name: &str, waiting: &mut dyn FnMut()) -> Result<File> {
        if let Some(file) = self.try_lock(name)? {
            return Ok(file);
        }
        waiting();
        let path = self.lock_path(name);
        let file = open_for_update(&path)?;
        file.lock().map_err(at(&path))?;
        Ok(file)
    }

    /// Nothing if another holds the lock.
    pub(crate) fn try_lock(&self, name: &str) -> Result<Option<File>> {
        let path = self.lock_path(name);
        let file = open_for_update(&path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            other => other.map(|()| Some(file)).map_err(io::Error::from).map_err(at(&path)),
        }
    }

    /// The names of the locks that any program has ever taken for a blob.
    pub(crate) fn blob_locks(&self) -> Vec<String> {
        let names = walk(&self.locks).files;
        let hashes = names.iter().filter_map(|name| name.strip_suffix(".lock"));
        hashes.filter(|&name| name != REPOSITORY_LOCK).map(String::from).collect()
    }

    /// Keeps removals away until the file is dropped. A read-only cache gives none, and needs none.
    pub(crate) fn share(&self) -> Option<File> {
        open_for_update(&self.lock_path(REPOSITORY_LOCK)).ok().filter(|file| file.lock_shared().is_ok())
    }

    /// These files are never removed, or two processes could each lock one of the same name.
    fn lock_path(&self, name: &str) -> PathBuf {
        self.locks.join(format!("{name}.lock"))
    }

    /// Makes a finished blob appear in a snapshot. The caller holds the blob's lock.
    pub(crate) fn link(&self, hash: &str, commit: &str, name: &str) -> Result<()> {
        let (blob, path) = (self.blob(hash), join(&self.snapshot(commit), name));
        create_parent(&path)?;
        remove(&path)?;
        let target: PathBuf = name.split('/').map(|_| "..").chain(["..", "blobs", hash]).collect();
        // Windows allows symbolic links only in developer mode, and FAT has no links at all.
        symlink(target, &path)
            .or_else(|_| fs::hard_link(&blob, &path))
            .or_else(|_| fs::rename(&blob, &path))
            .map_err(at(&path))
    }
}

/// The names of the files in a snapshot. Links to deleted blobs do not count.
pub(crate) fn file_names(snapshot: &Path) -> Vec<String> {
    walk(snapshot).files.into_iter().filter(|name| join(snapshot, name).is_file()).collect()
}

/// Names below a folder, with slashes. A link counts as a file, wherever it leads.
#[derive(Default)]
struct Tree {
    files: Vec<String>,
    /// Each comes before those in it.
    folders: Vec<String>,
}

fn walk(root: &Path) -> Tree {
    let (mut tree, mut prefixes) = (Tree::default(), vec![String::new()]);
    while let Some(prefix) = prefixes.pop() {
        for entry in fs::read_dir(root.join(&prefix)).into_iter().flatten().flatten() {
            let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                prefixes.push(format!("{name}/"));
                tree.folders.push(name);
            } else {
                tree.files.push(name);
            }
        }
    }
    tree
}

/// Gives `path` new contents in one step, by way of `staged`. The caller holds a lock that covers both.
pub(crate) fn replace(path: &Path, staged: &Path, text: &str) -> Result<()> {
    create_parent(path)?;
    let replaced = fs::write(staged, text).and_then(|()| fs::rename(staged, path));
    replaced.inspect_err(|_| drop(fs::remove_file(staged))).map_err(at(path))
}

/// Removes a file or a link, if there is one.
pub(crate) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.map_err(at(path)),
    }
}

/// Appends a repository's file name with the platform's separators.
pub(crate) fn join(folder: &Path, name: &str) -> PathBuf {
    name.split('/').fold(folder.to_owned(), |path, part| path.join(part))
}

pub(crate) fn has_size(path: &Path, size: u64) -> bool {
    path.metadata().is_ok_and(|meta| meta.is_file() && meta.len() == size)
}

/// Opens a file for reading and writing, creating it and its folder if need be.
pub(crate) fn open_for_update(path: &Path) -> Result<File> {
    create_parent(path)?;
    File::options().read(true).write(true).create(true).truncate(false).open(path).map_err(at(path))
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(at(parent)))
}

pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether a name from the server stays inside its folder on every platform, and is safe to print.
pub(crate) fn is_safe_name(name: &str) -> bool {
    let is_windows_device = |part: &str| {
        let base = part.split('.').next().unwrap_or(part).trim_end().to_ascii_uppercase();
        let port = base.strip_prefix("COM").or_else(|| base.strip_prefix("LPT"));
        matches!(base.as_str(), "CON" | "PRN" | "AUX" | "NUL" | "CONIN$" | "CONOUT$")
            || port.is_some_and(|number| number.chars().count() == 1 && number.chars().all(char::is_numeric))
    };
    // Windows drops a final dot or space. Refusing those also refuses `.` and `..`.
    let is_plain = |part: &str| !part.is_empty() && !part.ends_with(['.', ' ']) && !is_windows_device(part);
    !name.contains(|c: char| c.is_control() || c == '\\' || c == ':')
        && name.split('/').count() <= MAX_DEPTH
        && name.split('/').all(is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_relative_names_are_safe() {
        for name in ["config.json", "Q4/é 1..2.gguf", ".gitattributes", "command-r.gguf"] {
            assert!(is_safe_name(name), "{name}");
        }
        for name in [
            "", "/a", "../a", "a/../b", "a/./b", "a//b", "a\\b", "C:a", ".. /a", "nul.gguf", "a/COM1",
            "\x1b[m",
        ] {
            assert!(!is_safe_name(name), "{name}");
        }
    }
}
