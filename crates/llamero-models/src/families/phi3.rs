//! Phi-3, Phi-3.5 and Phi-4: Llama with fused matrices, and in some a window over every block.

use llamero_tensor::RopeStyle;

use super::llama;
use crate::layers::AttentionOptions;
use crate::loader::Loader;
use crate::{Error, Model};

pub(super) fn load(loader: &mut Loader<'_>) -> Result<Box<dyn Model>, Error> {
    // Files say "no window" with zero, or with more than the context.
    let windows = 1..loader.count("context_length")?;
    let window =
        loader.optional_setting("attention.sliding_window")?.filter(|window| windows.contains(window));
    llama::load_variant(loader, RopeStyle::Halves, AttentionOptions { window, ..Default::default() })
}
