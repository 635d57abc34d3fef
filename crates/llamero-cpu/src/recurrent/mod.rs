//! Recurrent layers: one scan over the tokens gives the outputs and the new state.
//!
//! The columns of the state never mix. A task therefore copies a few of them into the first-level cache, takes them
//! through all the tokens of a run and copies them back, so stored state is read once and written once. Each token
//! does the same arithmetic on the same `f32` state wherever a run starts, which is where the same bits come from.

mod convolution;
mod delta;

use llamero_tensor::fusion;
use llamero_tensor::{Op, Result};

use crate::arena::{Binder, Frame, Scanned, StepId};
use crate::program::Workers;
use crate::simd::Simd;

pub(crate) struct Scan {
    is_convolution: bool,
    shape: Scanned,
}

impl Scan {
    pub fn bind(scan: &fusion::Scan<'_>, binder: &mut Binder<'_>) -> Result<(Self, StepId)> {
        let nodes = || scan.outputs.into_iter().chain(scan.keep);
        let is_convolution = nodes().any(|node| matches!(node.op, Op::CausalConv | Op::KeepHistory));
        let [width, rows, n2, n3] = scan.state.layout.shape;
        let (heads, slots) = if is_convolution { (1, n2) } else { (n2, n3) };
        let (gives, keeps) = (scan.outputs.is_some(), scan.keep.is_some());
        // State that is written is an output alone.
        let inputs =
            scan.outputs.map_or(scan.inputs, |node| &node.inputs[..node.inputs.len() - usize::from(keeps)]);
        let step = binder.step(inputs, &Vec::from_iter(nodes().map(|node| node.output)))?;
        Ok((Self { is_convolution, shape: Scanned { width, rows, heads, slots, gives, keeps } }, step))
    }

    /// The bytes of state that one run reads.
    pub fn state_bytes(&self) -> usize {
        size_of::<f32>() * self.shape.width * self.shape.rows * self.shape.heads
    }

    pub fn run<S: Simd>(&self, s: S, frame: &mut Frame<'_>, workers: &mut Workers) -> Result<()> {
        let Workers { pool, runs, .. } = workers;
        let sources = if self.is_convolution { 1 } else { 5 };
        runs.cut(
            frame.input(sources)?.row([0; 3])?,
            frame.input(sources + 1)?.row([0; 3])?,
            self.shape.slots,
        )?;
        match self.is_convolution {
            true => convolution::run(s, self.shape, runs, frame, pool),
            false => delta::run(s, self.shape, runs, frame, pool),
        }
    }
}
