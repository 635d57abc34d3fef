//! Whole models on the reference back end. The fixtures come from `hub_checkpoint.py` and `families.py` in
//! `scripts/fixtures`.

#![allow(clippy::unwrap_used)]

mod families;
mod logits;
mod pass;
mod settings;
mod text_files;

use std::path::{Path, PathBuf};

use llamero_models::checkpoint::Checkpoint;
use llamero_models::{Error, Model};
use llamero_tensor::{Reference, Tensor};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoint").join(name)
}

fn load(checkpoint: &Checkpoint) -> Result<Box<dyn Model>, Error> {
    let backend = Reference::new();
    llamero_models::load(checkpoint, &mut |weight| {
        Ok(Tensor::weight(&backend, weight.dtype, weight.shape, weight.read()?)?)
    })
}
