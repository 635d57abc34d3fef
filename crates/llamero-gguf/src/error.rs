//! What can go wrong with a model file or its metadata.

use std::io;
use std::path::{Path, PathBuf};

use crate::{printable, printable_path};

/// A model file or a metadata value that cannot be used. Each message is complete in itself.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read or written.
    #[error("{}: {problem}", printable_path(path))]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: FileProblem,
    },
    /// A required metadata key is absent.
    #[error("the model's metadata has no {}", printable(.0))]
    MissingKey(String),
    /// A metadata value has the wrong type, range or length.
    #[error("the model's {} should be {expected}, but is {found}", printable(key))]
    BadValue {
        /// The value's key.
        key: String,
        /// What was asked for.
        expected: String,
        /// A short description of the value.
        found: String,
    },
}

/// Why a file cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileProblem {
    /// The operating system refused.
    #[error("{0}")]
    Io(io::Error),
    /// The path names a directory.
    #[error("this is a directory, not a model file")]
    Directory,
    /// The path names a pipe, a socket or a device.
    #[error("this is not a regular file")]
    NotRegular,
    /// The file has no bytes.
    #[error("the file is empty")]
    Empty,
    /// The file is the stand-in that Git leaves when LFS is not installed.
    #[error("this is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")]
    LfsPointer,
    /// A download saved a web page.
    #[error("this is an HTML page, not a model; the download probably failed or used the page's address")]
    Html,
    /// The file is in one of the formats that GGUF replaced.
    #[error("this is an old GGML file; download the model again as GGUF")]
    OldGgml,
    /// The file is something else.
    #[error("this is not a GGUF file")]
    NotGguf,
    /// The file was written for a big-endian machine.
    #[error("big-endian GGUF files are not supported")]
    BigEndian,
    /// The format's version is not 2 or 3.
    #[error("GGUF version {0} is not supported, only 2 and 3")]
    Version(u32),
    /// The file is shorter than its header says.
    #[error("the file is truncated: it has {len} bytes but needs at least {needed}; download it again")]
    Truncated {
        /// The file's length.
        len: u64,
        /// The end of the part that was looked for.
        needed: u64,
    },
    /// The content breaks a rule of its format. The text is already [`printable()`].
    #[error("the file is damaged: {0}")]
    Damaged(String),
    /// A tensor has a type with no codec.
    #[error("tensor {} has type {}, which is not supported", printable(tensor), printable(dtype))]
    UnsupportedType {
        /// The tensor's name.
        tensor: String,
        /// The type's name, or its number if it has none.
        dtype: String,
    },
    /// One file of a split model is absent.
    #[error("shard {number} of {count} is missing")]
    MissingShard {
        /// The shard, counted from 1.
        number: usize,
        /// How many the model has.
        count: usize,
    },
    /// The other files of a split model cannot be found from this one's name.
    #[error("this is shard {number} of {count}, so its name must end in -{number:05}-of-{count:05}.gguf")]
    ShardName {
        /// The shard, counted from 1.
        number: usize,
        /// How many the model has.
        count: usize,
    },
    /// There is no room for this many bytes of the file.
    #[error("not enough memory to read {0} bytes")]
    OutOfMemory(usize),
    /// What was given to the writer would not make a valid file.
    #[error("cannot write the file: {0}")]
    Unwritable(String),
}

impl FileProblem {
    /// The error for this problem in the file at `path`.
    pub fn at(self, path: &Path) -> Error {
        Error::File { path: path.to_owned(), problem: self }
    }
}

impl From<io::Error> for FileProblem {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
