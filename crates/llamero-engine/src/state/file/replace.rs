//! Replacing a file so that its path always has the old contents or the new.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

const SUFFIX: &str = ".llamero-part";
const RANDOM_CHARS: usize = 6;

/// A file that takes the place of another in [`Replacement::finish`]. Dropping it before then leaves nothing.
pub(super) struct Replacement {
    draft: NamedTempFile,
    target: PathBuf,
}

impl Replacement {
    pub fn begin(path: &Path) -> io::Result<Self> {
        // A symbolic link stays one.
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let (Some(folder), Some(name)) = (target.parent(), target.file_name()) else {
            return Err(io::ErrorKind::IsADirectory.into());
        };
        let mut prefix = OsString::from(name);
        prefix.push(".");
        remove_leftovers(folder, |target| target == name.as_encoded_bytes())?;
        let draft = tempfile::Builder::new()
            .prefix(&prefix)
            .rand_bytes(RANDOM_CHARS)
            .suffix(SUFFIX)
            .tempfile_in(folder)?;
        // Where files cannot be locked, none is taken for a leftover either.
        let _ = draft.as_file().lock();
        Ok(Self { draft, target })
    }

    pub fn file(&self) -> &File {
        self.draft.as_file()
    }

    pub fn finish(self) -> io::Result<()> {
        self.file().sync_all()?;
        self.draft.persist(&self.target)?;
        Ok(())
    }
}

/// Removes the drafts that killed writers left of files whose name `is_ours`. A live writer locks its draft before it
/// writes a byte.
pub(crate) fn remove_leftovers(folder: &Path, is_ours: impl Fn(&[u8]) -> bool) -> io::Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
        entries => entries?,
    };
    for entry in entries.flatten() {
        let name = entry.file_name();
        let rest = name.as_encoded_bytes().strip_suffix(SUFFIX.as_bytes()).unwrap_or_default();
        if rest[..rest.len().saturating_sub(RANDOM_CHARS)].strip_suffix(b".").is_some_and(&is_ours)
            && entry.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            // One that stays only takes up space.
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}
