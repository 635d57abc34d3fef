//! The data of a model's tensors.

use std::path::Path;

use llamero_models::checkpoint::{Checkpoint, OpenOptions};

use crate::error::Internal;
use crate::tensor::SharedBytes;
use crate::{Contents, Error, ErrorKind, Result};

/// A model's open files, from which tensors are read one at a time.
#[derive(Clone, Debug)]
pub struct Weights(Checkpoint);

impl Weights {
    /// Opens what [`Contents::open`] does.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let options = OpenOptions { mmap: false, quant: None };
        Checkpoint::open(path.as_ref(), options).map(Self).map_err(Internal::public)
    }

    /// The metadata and the table of tensors.
    pub fn contents(&self) -> Contents {
        Contents::of(&self.0)
    }

    /// A tensor's bytes, in the type that the table gives. [`DType::decode`](crate::DType::decode) makes them floats.
    pub fn read(&self, name: &str) -> Result<SharedBytes> {
        if self.0.info(name).is_none() {
            return Err(Error::new(ErrorKind::InvalidInput, format_args!("no tensor is named {name:?}")));
        }
        self.0.read(name).map_err(Internal::public)
    }
}
