//! The two ends of a model: from tokens to vectors, and from vectors to logits.

use llamero_tensor::{Result, Tensor, Unary};

use super::{Layer, Linear};
use crate::loader::{Adapter, Loader, Part};
use crate::{Error, Pass, Pooling, Spec, StateShape};

const TOKENS: &str = "token_embd.weight";

pub(crate) struct Embedding {
    table: Tensor,
    adapters: Vec<Adapter>,
    scale: Option<f32>,
    /// A vector for each position.
    positions: Option<Tensor>,
}

impl Embedding {
    pub fn load(loader: &mut Loader<'_>) -> Result<Self, Error> {
        let shape = [loader.count("embedding_length")?, loader.rows(TOKENS)?];
        let table = loader.matrix(Part::Input, TOKENS, &shape)?;
        Ok(Self { table, adapters: loader.table_adapters(TOKENS, shape)?, scale: None, positions: None })
    }

    /// Multiplies each vector by the root of its width, as Gemma does.
    pub fn scaled(self) -> Self {
        Self { scale: Some((self.width() as f32).sqrt()), ..self }
    }

    /// Adds a learned vector for each position.
    pub fn with_positions(self, loader: &mut Loader<'_>) -> Result<Self, Error> {
        let shape = [self.width(), loader.count("context_length")?];
        Ok(Self { positions: Some(loader.matrix(Part::Input, "position_embd.weight", &shape)?), ..self })
    }

    pub fn width(&self) -> usize {
        self.table.shape()[0]
    }

    pub fn vocabulary(&self) -> usize {
        self.table.shape()[1]
    }

    /// The sizes of a causal model that starts with this embedding.
    pub fn spec(&self, loader: &Loader<'_>, layers: Vec<StateShape>) -> Result<Spec, Error> {
        let pooling = match loader.optional_setting::<i32>("pooling_type")? {
            Some(1) => Some(Pooling::Mean),
            Some(2) => Some(Pooling::First),
            Some(3) => Some(Pooling::Last),
            _ => None,
        };
        Ok(Spec {
            vocabulary: self.vocabulary(),
            width: self.width(),
            trained_context: loader.count("context_length")?,
            has_fixed_context: self.positions.is_some(),
            is_causal: true,
            pooling,
            layers,
            blocks: loader.stage()?,
        })
    }

    pub fn lookup(&self, pass: &Pass) -> Result<Tensor> {
        let mut x = self.table.get_rows(&pass.tokens)?;
        for Adapter { down, up, scale } in &self.adapters {
            x = up.matmul(&down.get_rows(&pass.tokens)?.scale(*scale)?)?.add(&x)?;
        }
        if let Some(scale) = self.scale {
            x = x.scale(scale)?;
        }
        match &self.positions {
            Some(positions) => x.add(&positions.get_rows(&pass.positions)?),
            None => Ok(x),
        }
    }
}

/// The output head, which is the token embedding when the checkpoint has no other.
pub(crate) struct Head {
    matrix: Box<dyn Layer>,
    /// Logits approach this bound smoothly.
    cap: Option<f32>,
}

impl Head {
    pub fn load(loader: &mut Loader<'_>, embedding: &Embedding) -> Result<Self, Error> {
        let shape = [embedding.width(), embedding.vocabulary()];
        let matrix: Box<dyn Layer> = if loader.has("output.weight") {
            Box::new(Linear::load_stack(loader, "output", &shape)?)
        } else {
            let tied = loader.matrix(Part::Head, TOKENS, &shape)?;
            Box::new(move |x: &Tensor| tied.matmul(x))
        };
        Ok(Self { matrix, cap: loader.optional_number("final_logit_softcapping")?.filter(|&cap| cap > 0.0) })
    }
}

impl Layer for Head {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let logits = self.matrix.forward(x)?;
        let Some(cap) = self.cap else { return Ok(logits) };
        logits
            .in_place(|x| x.scale(cap.recip()))?
            .in_place(|x| x.unary(Unary::Tanh))?
            .in_place(|x| x.scale(cap))
    }
}
