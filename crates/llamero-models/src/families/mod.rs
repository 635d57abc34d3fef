//! The registry of families.

mod llama;

use llamero_tensor::Tensor;

use crate::checkpoint::Checkpoint;
use crate::loader::Loader;
use crate::{Error, Model, Weight};

type Load = fn(&mut Loader<'_>) -> Result<Box<dyn Model>, Error>;

/// Each family by its `general.architecture`.
const FAMILIES: &[(&str, Load)] = &[("llama", llama::load)];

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
    if checkpoint.tensors().len() == 0 {
        return Err(Error::NoWeights);
    }
    load(&mut Loader { checkpoint, architecture, place })
}
