//! Normalization of each row.

use llamero_tensor::{Result, Tensor};

use super::Layer;
use crate::Error;
use crate::loader::Loader;

const RMS_EPSILON: &str = "attention.layer_norm_rms_epsilon";

pub(crate) enum Norm {
    Rms { weight: Option<Tensor>, epsilon: f32 },
    Centred { weight: Tensor, bias: Tensor, epsilon: f32 },
}

impl Norm {
    pub fn rms(loader: &mut Loader<'_>, name: &str, width: usize) -> Result<Self, Error> {
        let weight = loader.floats(&format!("{name}.weight"), &[width])?;
        Self::rms_with(loader, Some(weight))
    }

    /// An RMS norm of the stream in `block`.
    pub fn of_block(loader: &mut Loader<'_>, block: usize, name: &str) -> Result<Self, Error> {
        Self::rms(loader, &format!("blk.{block}.{name}"), loader.count("embedding_length")?)
    }

    pub fn rms_with(loader: &Loader<'_>, weight: Option<Tensor>) -> Result<Self, Error> {
        Ok(Self::Rms { weight, epsilon: loader.number(RMS_EPSILON)? })
    }

    /// What is usually called LayerNorm.
    pub fn centred(loader: &mut Loader<'_>, name: &str, width: usize) -> Result<Self, Error> {
        Ok(Self::Centred {
            weight: loader.floats(&format!("{name}.weight"), &[width])?,
            bias: loader.floats(&format!("{name}.bias"), &[width])?,
            epsilon: loader.number("attention.layer_norm_epsilon")?,
        })
    }

    /// Gives rows of `width` values a Euclidean length of `length`.
    pub fn euclidean(loader: &mut Loader<'_>, name: &str, width: usize, length: f32) -> Result<Self, Error> {
        let weight = loader.constant(name, &[width], &vec![length / (width as f32).sqrt(); width])?;
        Ok(Self::Rms { weight: Some(weight), epsilon: loader.number(RMS_EPSILON)? / width as f32 })
    }
}

impl Layer for Norm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Rms { weight, epsilon } => x.rms_norm(weight.as_ref(), *epsilon),
            Self::Centred { weight, bias, epsilon } => x.layer_norm(*epsilon)?.mul(weight)?.add(bias),
        }
    }
}
