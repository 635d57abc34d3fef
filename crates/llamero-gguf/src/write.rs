//! Writes a GGUF file piece by piece, and makes it appear only once it is whole.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::header::{Header, alignment};
use crate::{Error, FileProblem, Metadata, TensorInfo, printable};

/// Writes a whole model that is in memory.
///
/// ```
/// use llamero_gguf::{Gguf, Metadata, TensorInfo};
/// use llamero_quant::DType;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("tiny.gguf");
/// let mut metadata = Metadata::new();
/// metadata.insert("general.architecture", "llama");
/// let info = TensorInfo::new("token_embd.weight", DType::Q8_0, [32, 2]);
/// let data = info.encode(&[0.5; 64])?;
/// llamero_gguf::write(&path, &metadata, &[(info, data)])?;
///
/// assert_eq!(Gguf::open(&path, true)?.metadata, metadata);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn write(
    path: &Path,
    metadata: &Metadata,
    tensors: &[(TensorInfo, impl Deref<Target = [u8]>)],
) -> Result<(), Error> {
    let infos: Vec<_> = tensors.iter().map(|(info, _)| info.clone()).collect();
    let mut writer = Writer::create(path, metadata, &infos)?;
    for (info, data) in tensors {
        if data.len() != info.byte_len() {
            let (name, needed, given) = (printable(&info.name), info.byte_len(), data.len());
            return Err(FileProblem::Unwritable(format!("{name} takes {needed} bytes, not {given}")).at(path));
        }
        writer.append(data)?;
    }
    writer.finish()
}

/// A GGUF file in the making. Dropping it before [`finish`](Self::finish) leaves nothing behind.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    output: BufWriter<NamedTempFile>,
    alignment: u64,
    position: u64,
    /// The bytes still missing from each part of the file that is not complete.
    missing: VecDeque<usize>,
}

impl Writer {
    /// Writes the header of a file that will hold `tensors`, beside `path`.
    pub fn create(path: &Path, metadata: &Metadata, tensors: &[TensorInfo]) -> Result<Self, Error> {
        let unwritable = |why| FileProblem::Unwritable(why).at(path);
        let header = Header::encode(metadata, tensors).map_err(unwritable)?;
        // Opened here because `tempfile` would make the file private to its owner.
        let file = tempfile::Builder::new()
            .suffix(".part")
            .make_in(path.parent().unwrap_or(path), |path| File::create_new(path))
            .map_err(|error| FileProblem::Io(error).at(path))?;
        let mut writer = Self {
            path: path.to_owned(),
            output: BufWriter::new(file),
            alignment: alignment(metadata).map_err(unwritable)?,
            position: 0,
            missing: [header.len()].into_iter().chain(tensors.iter().map(TensorInfo::byte_len)).collect(),
        };
        writer.append(&header)?;
        Ok(writer)
    }

    /// Adds the next bytes of the tensors' data, in the order of their table and in pieces of any size.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.try_append(bytes).map_err(|problem| problem.at(&self.path))
    }

    fn try_append(&mut self, mut bytes: &[u8]) -> Result<(), FileProblem> {
        while let Some(missing) = self.missing.front_mut() {
            let (piece, rest) = bytes.split_at(bytes.len().min(*missing));
            self.output.write_all(piece)?;
            self.position += piece.len() as u64;
            *missing -= piece.len();
            if *missing > 0 {
                return Ok(());
            }
            let padding = self.position.next_multiple_of(self.alignment) - self.position;
            self.position += io::copy(&mut io::repeat(0).take(padding), &mut self.output)?;
            self.missing.pop_front();
            bytes = rest;
        }
        if !bytes.is_empty() {
            return Err(FileProblem::Unwritable("there is more data than the tensors hold".into()));
        }
        Ok(())
    }

    /// Puts the file at its path, in place of any that was there.
    pub fn finish(self) -> Result<(), Error> {
        let Self { path, output, missing, .. } = self;
        if !missing.is_empty() {
            return Err(FileProblem::Unwritable("there is less data than the tensors hold".into()).at(&path));
        }
        persist(output, &path).map_err(|error| FileProblem::Io(error).at(&path))
    }
}

fn persist(output: BufWriter<NamedTempFile>, path: &Path) -> io::Result<()> {
    let file = output.into_inner()?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
