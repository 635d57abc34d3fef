//! Qwen 2 and 2.5, and Qwen 3, dense or with experts.

use llamero_tensor::RopeStyle;

use super::llama;
use crate::layers::AttentionOptions;
use crate::loader::Loader;
use crate::{Error, Model};

pub(super) fn load_2(loader: &mut Loader<'_>) -> Result<Box<dyn Model>, Error> {
    llama::load_variant(loader, RopeStyle::Halves, AttentionOptions::default())
}

pub(super) fn load_3(loader: &mut Loader<'_>) -> Result<Box<dyn Model>, Error> {
    llama::load_variant(loader, RopeStyle::Halves, AttentionOptions { normed: true, ..Default::default() })
}
