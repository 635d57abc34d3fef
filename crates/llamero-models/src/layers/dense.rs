//! Layers that treat each token alone.

use llamero_tensor::{Result, Tensor, Unary};

use crate::Error;
use crate::loader::{Loader, Part};

/// A matrix, and a bias if the checkpoint has one.
pub(crate) struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Linear {
    pub fn load(loader: &mut Loader<'_>, name: &str, inputs: usize, outputs: usize) -> Result<Self, Error> {
        let weight = loader.matrix(&format!("{name}.weight"), inputs, outputs)?;
        let bias = format!("{name}.bias");
        Ok(Self { weight, bias: loader.has(&bias).then(|| loader.vector(&bias, outputs)).transpose()? })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Self::together([self], x).map(|[y]| y)
    }

    /// Applies several layers to one input. The matmuls come first, side by side, so that they can be fused.
    pub fn together<const N: usize>(layers: [&Self; N], x: &Tensor) -> Result<[Tensor; N]> {
        let mut results = layers.map(|_| x.clone());
        for (y, layer) in results.iter_mut().zip(layers) {
            *y = layer.weight.matmul(x)?;
        }
        for (y, layer) in results.iter_mut().zip(layers) {
            if let Some(bias) = &layer.bias {
                *y = y.add(bias)?;
            }
        }
        Ok(results)
    }
}

pub(crate) struct RmsNorm {
    weight: Tensor,
    epsilon: f32,
}

impl RmsNorm {
    pub fn load(loader: &mut Loader<'_>, name: &str, width: usize) -> Result<Self, Error> {
        let epsilon = loader.number("attention.layer_norm_rms_epsilon")?;
        Ok(Self { weight: loader.vector(&format!("{name}.weight"), width)?, epsilon })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.rms_norm(Some(&self.weight), self.epsilon)
    }
}

/// `down(activation(gate(x)) * up(x))`
pub(crate) struct FeedForward {
    gate: Linear,
    up: Linear,
    down: Linear,
    activation: Unary,
}

impl FeedForward {
    pub fn load(
        loader: &mut Loader<'_>,
        prefix: &str,
        width: usize,
        hidden: usize,
        activation: Unary,
    ) -> Result<Self, Error> {
        Ok(Self {
            gate: Linear::load(loader, &format!("{prefix}.ffn_gate"), width, hidden)?,
            up: Linear::load(loader, &format!("{prefix}.ffn_up"), width, hidden)?,
            down: Linear::load(loader, &format!("{prefix}.ffn_down"), hidden, width)?,
            activation,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let [gate, up] = Linear::together([&self.gate, &self.up], x)?;
        self.down.forward(&gate.gated(self.activation, &up)?)
    }
}

/// The token embedding and the output head, which is the same matrix when the checkpoint has no other.
pub(crate) struct Embedding {
    table: Tensor,
    head: Tensor,
}

impl Embedding {
    pub fn load(loader: &mut Loader<'_>, width: usize) -> Result<Self, Error> {
        let (table, head) = ("token_embd.weight", "output.weight");
        let vocabulary = loader.rows(table)?;
        let head = if loader.has(head) { head } else { table };
        Ok(Self {
            table: loader.matrix(table, width, vocabulary)?,
            head: loader.matrix_for(Part::Head, head, width, vocabulary)?,
        })
    }

    pub fn vocabulary(&self) -> usize {
        self.table.shape()[1]
    }

    pub fn lookup(&self, tokens: &Tensor) -> Result<Tensor> {
        self.table.get_rows(tokens)
    }

    pub fn logits(&self, x: &Tensor) -> Result<Tensor> {
        self.head.matmul(x)
    }
}
