//! The reference back end: each op as its definition, in scalar `f64`. It is the oracle for the others.

mod array;
mod attention;
mod convert;
mod elementwise;
mod experts;
mod ops;
mod recurrent;
mod rows;
mod verbatim;
mod window;

use std::sync::Arc;

use crate::backend::{Bindings, Layout, Node, Program, host_buffer_type};
use crate::{Backend, Buffer, BufferType, Device, DeviceKind, Op, Result, Tensor};
use array::Array;
pub use convert::convert;

/// A slow back end that is plainly correct.
#[derive(Debug)]
pub struct Reference(Device);

impl Reference {
    /// The reference back end, which computes in host memory.
    pub fn new() -> Self {
        Self(Device::new("Reference", "scalar reference", DeviceKind::Cpu))
    }

    /// A program that computes `steps` on the host and reaches their memory only through transfers.
    ///
    /// It works for any buffer type, so a new back end can start from it.
    pub fn interpret(steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        let tensor = |operand| bindings.locate(operand).and_then(|(buffer, layout)| over(buffer, layout));
        let mut bound = Vec::new();
        for node in steps.iter().copied().flatten() {
            let inputs = node.inputs.iter().map(tensor).collect::<Result<_>>()?;
            bound.push(BoundNode { op: node.op, inputs, output: tensor(&node.output)? });
        }
        Ok(Box::new(Interpreter(bound)))
    }
}

impl Default for Reference {
    fn default() -> Self {
        Self::new()
    }
}

impl Backend for Reference {
    fn device(&self) -> &Device {
        &self.0
    }

    fn buffer_type(&self) -> Arc<dyn BufferType> {
        host_buffer_type()
    }

    fn supports(&self, _: &Node) -> bool {
        true
    }

    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        Self::interpret(steps, bindings)
    }
}

/// A tensor with `layout`, counted from the start of `buffer`.
fn over(buffer: &Buffer, layout: Layout) -> Result<Tensor> {
    Ok(Tensor::in_buffer(buffer, 0, crate::DType::I8, &[buffer.size()])?.with_layout(layout))
}

struct BoundNode {
    op: Op,
    inputs: Vec<Tensor>,
    output: Tensor,
}

struct Interpreter(Vec<BoundNode>);

impl Program for Interpreter {
    fn run(&mut self) -> Result<()> {
        for BoundNode { op, inputs, output } in &self.0 {
            match (op, &inputs[..]) {
                (Op::Copy, [source]) => verbatim::copy(source, output)?,
                (Op::Concat { dim }, [first, second]) => verbatim::concat(first, second, *dim, output)?,
                (Op::Pad { before }, [source]) => verbatim::pad(source, *before, output)?,
                (Op::SetRows, [rows, indices]) => {
                    ops::set_rows(output, &Array::read(rows)?, &Array::read(indices)?)?
                }
                _ => {
                    let inputs = inputs.iter().map(Array::read).collect::<Result<Vec<_>>>()?;
                    match op {
                        Op::KeepHistory | Op::KeepMemory => ops::advance(&inputs, Array::read(output)?),
                        _ => ops::evaluate(*op, &inputs, output.shape()),
                    }?
                    .write(output)?;
                }
            }
        }
        Ok(())
    }
}
