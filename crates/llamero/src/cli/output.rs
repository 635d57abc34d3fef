//! Files of results. Each appears only once it is whole.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::cli::failure::{Failure, Result};

/// A file that is deleted unless it is persisted, which replaces `path` in one step.
pub fn create_beside(path: &Path) -> io::Result<NamedTempFile> {
    // Renaming over a device such as /dev/null would remove it.
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("this is not a regular file"));
    }
    // Opened here because `tempfile` would make the file private to its owner.
    tempfile::Builder::new()
        .suffix(".part")
        .make_in(path.parent().unwrap_or(path), |path| File::create_new(path))
}

pub fn check_writable(path: &Path) -> Result<()> {
    create_beside(path).map(drop).map_err(|cause| Failure::at(path, cause))
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    let written = create_beside(path).and_then(|mut draft| {
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(path)?)
    });
    written.map(drop).map_err(|cause| Failure::at(path, cause))
}
