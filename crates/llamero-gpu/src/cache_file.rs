//! Files in the cache folder. Drivers trust what they are given, so each has a checksum.

use std::io::{self, Write};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

/// What [`write`] put there, if it is whole.
pub(crate) fn read(file: &Path) -> Option<Vec<u8>> {
    let contents = std::fs::read(file).ok()?;
    let (checksum, data) = contents.split_first_chunk()?;
    (u64::from_le_bytes(*checksum) == xxh3_64(data)).then(|| data.to_vec())
}

pub(crate) fn write(file: &Path, data: &[u8]) -> io::Result<()> {
    let folder = file.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(&xxh3_64(data).to_le_bytes())?;
    draft.write_all(data)?;
    draft.persist(file).map(drop).map_err(|error| error.error)
}
