//! The ops that compute each value by itself. Their kernel is a copy, with the op as the first stage of its epilogue.

use llamero_tensor::backend::Node;
use llamero_tensor::{Op, Result};

use super::epilogue::{Epilogue, Stage, is_operand, read_operand};
use super::rows::{self, THREADS, over_output};
use super::{Lowering, is_f32};
use crate::capabilities::Capabilities;
use crate::dispatch::Template;

pub(super) fn supports(capabilities: &Capabilities, node: &Node) -> bool {
    (node.op == Op::Copy || Stage::new(node.op, 0).is_some())
        && is_f32(&node.output.layout)
        && node.inputs.iter().all(|input| is_operand(&input.layout))
        && rows::is_sliceable(capabilities, node)
}

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, node: &Node, epilogue: &Epilogue) -> Result<()> {
        for (inputs, output) in self.slices(node, &epilogue.output)? {
            let own = Stage::new(node.op, 0).map(|stage| stage.with(inputs.get(1).cloned()));
            let (layout, stages) = (output.layout, own.into_iter().chain(epilogue.stages.clone()).collect());
            let copy = self.begin(Template::Elementwise).argument("output_stride0", layout.strides[0]);
            let copy = over_output(
                read_operand(copy, "x", &inputs[0], layout.shape),
                &output,
                layout.elements().div_ceil(THREADS),
            );
            self.dispatches.push(Epilogue { stages, output }.add_to(copy));
        }
        Ok(())
    }
}
