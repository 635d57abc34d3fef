//! What two engines must agree on to exchange state.

use llamero_models::{Spec, StateShape};
use llamero_tensor::DType;

use crate::cache::Form;
use crate::ledger::{ByKind, Kind, Window};
use crate::{Error, Options};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    pub fingerprint: u64,
    /// The blocks that have state.
    pub layers: Vec<Layer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layer {
    pub shape: StateShape,
    /// Those of its two tensors.
    pub types: [DType; 2],
}

impl Identity {
    pub fn new(fingerprint: u64, spec: &Spec, options: &Options) -> Self {
        let layer = |&shape: &StateShape| match Kind::of(&shape)? {
            Kind::Slot => Some(Layer { shape, types: [DType::F32; 2] }),
            _ => Some(Layer { shape, types: [options.key_type, options.value_type] }),
        };
        Self { fingerprint, layers: spec.layers.iter().filter_map(layer).collect() }
    }

    /// Refuses state that was `saved` under another identity.
    pub fn accept(&self, saved: &Self) -> Result<(), Error> {
        if self.fingerprint != saved.fingerprint || !self.shapes().eq(saved.shapes()) {
            return Err(Error::OtherModel);
        }
        match self.layers.iter().zip(&saved.layers).find(|(ours, saved)| ours != saved) {
            Some((ours, saved)) => Err(Error::OtherCacheTypes { saved: saved.types, ours: ours.types }),
            None => Ok(()),
        }
    }

    pub fn window(&self) -> Option<Window> {
        Window::widest(self.shapes())
    }

    /// The bytes that these `rows` take, unless that overflows or is no whole number of blocks.
    pub fn bytes(&self, rows: ByKind<usize>) -> Option<usize> {
        let mut forms = self.layers.iter().flat_map(|layer| Form::of(&layer.shape, layer.types));
        forms.try_fold(0usize, |sum, (kind, form)| sum.checked_add(form.bytes(rows[kind])?))
    }

    fn shapes(&self) -> impl Iterator<Item = &StateShape> {
        self.layers.iter().map(|layer| &layer.shape)
    }
}
