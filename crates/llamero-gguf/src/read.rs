//! Opens a GGUF model, whether it is one file or several.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::header::{Header, check_tensors};
use crate::{Error, FileProblem, FileRange, Metadata, TensorInfo};

const SHARD_INDEX: &str = "split.no";
const SHARD_COUNT: &str = "split.count";
const TENSOR_COUNT: &str = "split.tensors.count";

/// The content of a GGUF model. All of it has been checked, but no tensor data has been read.
#[derive(Debug, Clone)]
pub struct Gguf {
    /// The key-value pairs. Those that describe a split into shards are left out.
    pub metadata: Metadata,
    /// The tensors, in the order of the files' tables, each with the place of its data.
    pub tensors: Vec<(TensorInfo, FileRange)>,
}

impl Gguf {
    /// Opens a file of version 2 or 3. Any one shard of a split model opens them all.
    pub fn open(path: &Path, mmap: bool) -> Result<Self, Error> {
        let given = Self::open_one(path, mmap)?;
        let Some(shard) = Shard::of(&given.metadata)? else { return Ok(given) };
        let open = |number| Self::open_shard(&shard.sibling(path, number)?, Shard { number, ..shard }, mmap);
        let mut model = open(1)?;
        for number in 2..=shard.count {
            model.tensors.extend(open(number)?.tensors);
        }
        model.check_shards_agree(path)?;
        for key in [SHARD_INDEX, SHARD_COUNT, TENSOR_COUNT] {
            model.metadata.remove(key);
        }
        Ok(model)
    }

    /// The paths of all the files of the model that `path` is one of.
    pub fn files(path: &Path) -> Result<Vec<PathBuf>, Error> {
        match Shard::of(&Self::open_one(path, false)?.metadata)? {
            Some(shard) => (1..=shard.count).map(|number| shard.sibling(path, number)).collect(),
            None => Ok(vec![path.to_owned()]),
        }
    }

    fn open_one(path: &Path, mmap: bool) -> Result<Self, Error> {
        let file = FileRange::open(path, mmap)?;
        let Header { metadata, tensors } = Header::read(&file).map_err(|problem| problem.at(path))?;
        // Checked as a whole first, so that the message for a truncated file gives its full size.
        let ends = tensors.iter().map(|(info, offset)| offset.saturating_add(info.byte_len() as u64));
        file.slice(0, ends.max().unwrap_or(0))?;
        let locate = |(info, offset): (TensorInfo, u64)| {
            file.slice(offset, info.byte_len() as u64).map(|data| (info, data))
        };
        Ok(Self { metadata, tensors: tensors.into_iter().map(locate).collect::<Result<_, _>>()? })
    }

    fn open_shard(path: &Path, shard: Shard, mmap: bool) -> Result<Self, Error> {
        let Shard { number, count } = shard;
        let file = match Self::open_one(path, mmap) {
            Err(Error::File { problem: FileProblem::Io(error), .. })
                if error.kind() == ErrorKind::NotFound =>
            {
                return Err(FileProblem::MissingShard { number, count }.at(path));
            }
            result => result?,
        };
        if Shard::of(&file.metadata)? != Some(shard) {
            return Err(
                FileProblem::Damaged(format!("its content is not shard {number} of {count}")).at(path)
            );
        }
        Ok(file)
    }

    fn check_shards_agree(&self, path: &Path) -> Result<(), Error> {
        let damaged = |why| FileProblem::Damaged(why).at(path);
        let found = self.tensors.len();
        match self.metadata.optional::<usize>(TENSOR_COUNT)? {
            Some(stated) if stated != found => {
                Err(damaged(format!("its shards hold {found} tensors instead of {stated}")))
            }
            _ => check_tensors(self.tensors.iter().map(|(info, _)| info)).map_err(damaged),
        }
    }
}

/// A file's place in a split model.
#[derive(Clone, Copy, PartialEq)]
struct Shard {
    /// Counted from 1, as in the file's name.
    number: usize,
    count: usize,
}

impl Shard {
    /// `None` for a whole model. Merging shards leaves a count of 0.
    fn of(metadata: &Metadata) -> Result<Option<Self>, Error> {
        let Some(count @ 2..) = metadata.optional::<u16>(SHARD_COUNT)? else { return Ok(None) };
        let number = metadata.required::<usize>(SHARD_INDEX)?.saturating_add(1);
        Ok(Some(Self { number, count: count.into() }))
    }

    fn suffix(self) -> String {
        format!("-{:05}-of-{:05}.gguf", self.number, self.count)
    }

    /// The path of shard `number`, given the path of this one.
    fn sibling(self, path: &Path, number: usize) -> Result<PathBuf, Error> {
        let stem = path.file_name().and_then(|name| name.to_str()?.strip_suffix(&self.suffix()));
        let stem = stem.ok_or(FileProblem::ShardName { number: self.number, count: self.count }.at(path))?;
        Ok(path.with_file_name(format!("{stem}{}", Self { number, ..self }.suffix())))
    }
}
