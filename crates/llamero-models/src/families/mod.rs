//! The registry of families.

mod bert;
pub(crate) mod gemma3;
mod gemma4;
mod gpt2;
pub(crate) mod gpt_oss;
mod llama;
mod phi3;
mod qwen;
mod qwen35;

use llamero_tensor::Tensor;

use crate::checkpoint::Checkpoint;
use crate::loader::Loader;
use crate::{Error, Model, Spec, Weight};

type Load = fn(&mut Loader<'_>) -> Result<Box<dyn Model>, Error>;

/// Each family by its `general.architecture`.
const FAMILIES: &[(&str, Load)] = &[
    ("bert", bert::load),
    ("gemma3", gemma3::load),
    ("gemma4", gemma4::load),
    ("gpt-oss", gpt_oss::load),
    ("gpt2", gpt2::load),
    ("llama", llama::load),
    ("mistral3", llama::load),
    ("phi3", phi3::load),
    ("qwen2", qwen::load_2),
    ("qwen3", qwen::load_3),
    ("qwen35", qwen35::load),
    ("qwen35moe", qwen35::load),
    ("qwen3moe", qwen::load_3),
];

/// Builds the model in `checkpoint`. `place` decides where each weight lives; tensors that the family does not use
/// are skipped.
pub fn load(
    checkpoint: &Checkpoint,
    place: &mut dyn FnMut(Weight<'_>) -> Result<Tensor, Error>,
) -> Result<Box<dyn Model>, Error> {
    let architecture: &str = checkpoint.metadata().required("general.architecture")?;
    let Some((_, load)) = FAMILIES.iter().find(|(name, _)| *name == architecture) else {
        let known = FAMILIES.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        return Err(Error::UnknownArchitecture { name: architecture.chars().take(64).collect(), known });
    };
    if checkpoint.metadata().get("adapter.type").is_some() {
        return Err(Error::Adapter);
    }
    if checkpoint.tensors().len() == 0 {
        return Err(Error::NoWeights);
    }
    let mut loader = Loader::new(checkpoint, architecture, place)?;
    let model = load(&mut loader)?;
    loader.finish()?;
    check_stage(model.spec())?;
    Ok(model)
}

fn check_stage(spec: &Spec) -> Result<(), Error> {
    if !spec.is_causal && !spec.is_whole() {
        return Err(Error::Stage("one that reads a text whole has no stages".to_owned()));
    }
    match [spec.blocks.start, spec.blocks.end].into_iter().find(|&block| !spec.can_cut_before(block)) {
        Some(block) => {
            Err(Error::Stage(format!("blocks from {block} on attend to the state of earlier ones")))
        }
        None => Ok(()),
    }
}
