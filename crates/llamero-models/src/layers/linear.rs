//! A matrix or a stack of experts' matrices, with all that a file may attach to it.

use llamero_tensor::{Result, Tensor};

use super::Layer;
use crate::Error;
use crate::loader::{Adapter, Loader, Part};

pub(crate) struct Linear {
    weight: Tensor,
    adapters: Vec<Adapter>,
    /// One factor for each matrix, as NVFP4 files and Gemma 4's experts have.
    scale: Option<Tensor>,
    bias: Option<Tensor>,
}

impl Linear {
    pub fn load(loader: &mut Loader<'_>, name: &str, inputs: usize, outputs: usize) -> Result<Self, Error> {
        Self::load_stack(loader, name, &[inputs, outputs])
    }

    /// A matrix, or with a third dimension one for each expert.
    pub fn load_stack(loader: &mut Loader<'_>, name: &str, shape: &[usize]) -> Result<Self, Error> {
        let (outputs, count) = (shape[1], shape.get(2).copied().unwrap_or(1));
        // Some of Ollama's files of Gemma 4 have the experts' factors under the router's name.
        let alias = name.strip_suffix("down_exps").map(|start| format!("{start}gate_inp.per_expert_scale"));
        let scale = alias.filter(|alias| loader.has(alias)).unwrap_or_else(|| format!("{name}.scale"));
        let bias = format!("{name}.bias");
        let mut linear = Self::load_bare(loader, Part::of(name), name, shape)?;
        linear.scale = loader.has(&scale).then(|| loader.floats(&scale, &[count])).transpose()?;
        linear.bias = loader.has(&bias).then(|| loader.floats(&bias, &[outputs, count])).transpose()?;
        Ok(linear)
    }

    /// The weight and its adapters alone.
    pub fn load_bare(
        loader: &mut Loader<'_>,
        part: Part,
        name: &str,
        shape: &[usize],
    ) -> Result<Self, Error> {
        let name = format!("{name}.weight");
        let weight = loader.matrix(part, &name, shape)?;
        Ok(Self { weight, adapters: loader.adapters(part, &name, shape)?, scale: None, bias: None })
    }

    /// Applies several layers to one input, through the experts in `choices` if they are stacks. The matmuls come
    /// first, side by side, so that they can be fused.
    pub fn together<const N: usize>(
        layers: [&Self; N],
        x: &Tensor,
        choices: Option<&Tensor>,
    ) -> Result<[Tensor; N]> {
        let multiply = |matrix: &Tensor, x: &Tensor| match choices {
            Some(choices) => matrix.routed_matmul(x, choices),
            None => matrix.matmul(x),
        };
        // `table` has a row for each expert.
        let chosen = |table: &Tensor| match choices {
            Some(choices) => {
                let [used, tokens, ..] = choices.shape();
                table.get_rows(&choices.reshape(&[used * tokens])?)?.reshape(&[
                    table.shape()[0],
                    used,
                    tokens,
                ])
            }
            None => Ok(table.clone()),
        };
        let mut results = layers.map(|_| x.clone());
        for (y, layer) in results.iter_mut().zip(layers) {
            *y = multiply(&layer.weight, x)?;
        }
        for (y, layer) in results.iter_mut().zip(layers) {
            if let Some(scale) = &layer.scale {
                *y = y.mul(&chosen(&scale.reshape(&[1, scale.elements()])?)?)?;
            }
            for Adapter { down, up, scale } in &layer.adapters {
                *y = multiply(up, &multiply(down, x)?.scale(*scale)?)?.add(y)?;
            }
            if let Some(bias) = &layer.bias {
                *y = y.add(&chosen(bias)?)?;
            }
        }
        Ok(results)
    }
}

impl Layer for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Self::together([self], x, None).map(|[y]| y)
    }
}
