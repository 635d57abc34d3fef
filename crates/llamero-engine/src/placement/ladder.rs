//! The order in which a model moves to GPUs, so that one number says how much of it has.

use std::fmt;

use llamero_models::checkpoint::Checkpoint;
use llamero_models::{Spec, Weight};
use llamero_tensor::Tensor;

use super::{Request, quietly};
use crate::Error;

/// How much of a model is on GPUs, whichever they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offload {
    /// The layers on GPUs.
    pub layers: usize,
    /// The first blocks, whose experts are on the host wherever the rest of them is.
    pub host_experts: usize,
}

impl fmt::Display for Offload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} layers{}", self.layers, self.reservation())
    }
}

impl Offload {
    /// What a message must add to the number of layers.
    pub(super) fn reservation(&self) -> String {
        match self.host_experts {
            0 => String::new(),
            blocks => format!(" (less the experts of the first {blocks})"),
        }
    }
}

/// Each rung offloads one more layer. If the planner places the experts, they stay on the host meanwhile, because
/// a token reads few of their bytes. Further rungs then move them, from the last block back.
#[derive(Clone, Copy)]
pub(super) struct Ladder {
    blocks: usize,
    /// The blocks whose experts stay on the host, unless the planner chooses.
    fixed: Option<usize>,
    pub has_experts: bool,
}

impl Ladder {
    pub fn new(request: &Request<'_>) -> Result<(Self, Spec), Error> {
        let (spec, has_experts) = survey_experts(request.checkpoint)?;
        let blocks = spec.blocks.len();
        let fixed = match request.host_experts {
            _ if !has_experts => Some(0),
            Some(asked) => Some(asked.min(blocks)),
            None => request.layers.map(|_| 0),
        };
        Ok((Self { blocks, fixed, has_experts }, spec))
    }

    /// The first rung with every layer on GPUs.
    pub fn all_layers(self) -> usize {
        self.blocks + 1
    }

    pub fn top(self) -> usize {
        self.all_layers() + if self.fixed.is_some() { 0 } else { self.blocks }
    }

    pub fn at(self, rung: usize) -> Offload {
        let host_experts = self.fixed.unwrap_or(self.top().saturating_sub(rung));
        self.offload(rung, host_experts)
    }

    /// These numbers within their ranges. Experts of blocks that are on the host anyway need no mention.
    pub fn offload(self, layers: usize, host_experts: usize) -> Offload {
        let (layers, host_experts) = (layers.min(self.all_layers()), host_experts.min(self.blocks));
        let is_moot = !self.has_experts || host_experts + layers <= self.all_layers();
        Offload { layers, host_experts: if is_moot { 0 } else { host_experts } }
    }

    /// The highest rung that offloads no more than `offload` does.
    pub fn rung(self, Offload { layers, host_experts }: Offload) -> usize {
        if layers == self.all_layers() && self.fixed.is_none() { self.top() - host_experts } else { layers }
    }
}

/// The sizes of the model in `checkpoint`, and whether it has experts. No weight is read.
pub(super) fn survey_experts(checkpoint: &Checkpoint) -> Result<(Spec, bool), Error> {
    let mut has_experts = false;
    let mut describe = |weight: Weight<'_>| {
        has_experts |= weight.is_routed;
        Ok(Tensor::new(weight.dtype, weight.shape)?)
    };
    let spec = quietly(|| llamero_models::load(checkpoint, &mut describe))?.spec().clone();
    Ok((spec, has_experts))
}
