//! Finding the runs of nodes that a back end can compute as one step.
//!
//! In a transformer these are norm + Q, K and V; output + residual; norm + gate + up + activation; and down + residual.
//! Experts add a routed gate + up + activation, and a recurrent layer its outputs + state.

use crate::backend::{Node, Operand};
use crate::{Binary, DType, Op, Unary};

/// Matmuls that share an input, with the norm before them and the op after them if those can be folded in.
#[derive(Clone, Copy, Debug)]
pub struct Group<'a> {
    /// An RMS norm that only the matmuls read.
    pub norm: Option<&'a Node>,
    /// One or more.
    pub matmuls: &'a [Node],
    /// The op that consumes all the products.
    pub finish: Option<(Finish, &'a Node)>,
}

/// What becomes of a group's products in place of being stored.
#[derive(Clone, Copy, Debug)]
pub enum Finish {
    /// The one product is added to this operand.
    Add(Operand),
    /// The first product gates the second.
    Gate(Unary),
}

impl Group<'_> {
    /// The number of nodes.
    pub fn node_count(&self) -> usize {
        usize::from(self.norm.is_some()) + self.matmuls.len() + usize::from(self.finish.is_some())
    }
}

/// The longest group that `nodes` start with.
pub fn matmuls(nodes: &[Node]) -> Option<Group<'_>> {
    let norm = nodes.first().filter(|node| matches!(node.op, Op::RmsNorm { .. }));
    let rest = &nodes[usize::from(norm.is_some())..];
    let first = rest.first().filter(|node| node.op == Op::MatMul)?;
    let is_sibling = |node: &&Node| {
        node.op == Op::MatMul
            && node.inputs[1] == first.inputs[1]
            && node.inputs[0].layout.shape[2..] == first.inputs[0].layout.shape[2..]
    };
    // A matrix that is computed inside the run is not ready when the step starts.
    let is_ready = |&(index, node): &(usize, &Node)| {
        norm.into_iter().chain(&rest[..index]).all(|earlier| earlier.output.storage != node.inputs[0].storage)
    };
    let count = rest.iter().take_while(is_sibling).enumerate().take_while(is_ready).count();
    let (matmuls, after) = rest.split_at(count);
    if norm.is_some_and(|norm| norm.in_place || norm.output != first.inputs[1] || norm.readers != Some(count))
        || count == 0
    {
        return None;
    }
    Some(Group { norm, matmuls, finish: after.first().and_then(|node| Some((finish(matmuls, node)?, node))) })
}

/// The longest group of [`Op::RoutedMatMul`] that `nodes` start with: one, or two with the same input, the same choices
/// and equally many experts. It has no norm, and its only finish is [`Finish::Gate`].
pub fn routed(nodes: &[Node]) -> Option<Group<'_>> {
    let first = nodes.first().filter(|node| node.op == Op::RoutedMatMul)?;
    let is_sibling = |second: &Node| {
        second.op == Op::RoutedMatMul
            && second.inputs[1..] == first.inputs[1..]
            && second.inputs[0].layout.shape[2] == first.inputs[0].layout.shape[2]
            && second.inputs[0].storage != first.output.storage
    };
    let (matmuls, after) = nodes.split_at(1 + usize::from(nodes.get(1).is_some_and(is_sibling)));
    let finish = after.first().and_then(|node| Some((finish(matmuls, node)?, node)));
    Some(Group {
        norm: None,
        matmuls,
        finish: finish.filter(|(finish, _)| matches!(finish, Finish::Gate(_))),
    })
}

/// A recurrent op, the op that stores its state, or both: one scan over the tokens.
#[derive(Clone, Copy, Debug)]
pub struct Scan<'a> {
    /// The inputs that both ops take: the first three of a convolution, or the first seven of a delta rule.
    pub inputs: &'a [Operand],
    /// The history or the memory. If the scan does both, no other input shares its storage.
    pub state: Operand,
    /// The [`Op::CausalConv`] or [`Op::DeltaRule`], if the outputs are wanted.
    pub outputs: Option<&'a Node>,
    /// The [`Op::KeepHistory`] or [`Op::KeepMemory`], if the new state is wanted.
    pub keep: Option<&'a Node>,
}

impl Scan<'_> {
    /// The number of nodes.
    pub fn node_count(&self) -> usize {
        usize::from(self.outputs.is_some()) + usize::from(self.keep.is_some())
    }
}

/// The longest scan that `nodes` start with.
pub fn scan(nodes: &[Node]) -> Option<Scan<'_>> {
    let first = nodes.first()?;
    let (keep, shared) = match first.op {
        Op::CausalConv => (Op::KeepHistory, 3),
        Op::DeltaRule => (Op::KeepMemory, 7),
        Op::KeepHistory | Op::KeepMemory => {
            return Some(Scan {
                inputs: &first.inputs,
                state: first.output,
                outputs: None,
                keep: Some(first),
            });
        }
        _ => return None,
    };
    let ((&state, others), inputs) = (first.inputs.split_last()?, &first.inputs[..shared]);
    let completes = |next: &&Node| {
        (next.op, next.output, &next.inputs[..]) == (keep, state, inputs)
            && others.iter().all(|other| other.storage != state.storage)
    };
    Some(Scan { inputs, state, outputs: Some(first), keep: nodes.get(1).filter(completes) })
}

fn finish(matmuls: &[Node], node: &Node) -> Option<Finish> {
    if node.in_place || matmuls.iter().any(|matmul| matmul.readers != Some(1)) {
        return None;
    }
    match (node.op, &node.inputs[..], matmuls) {
        (Op::Gated(activation), [gate, up], [first, second])
            if (*gate, *up) == (first.output, second.output) =>
        {
            Some(Finish::Gate(activation))
        }
        (Op::Binary(Binary::Add), [a, b], [product]) if *a == product.output || *b == product.output => {
            let other = if *a == product.output { *b } else { *a };
            let alike = other.layout.dtype == DType::F32 && other.layout.shape == product.output.layout.shape;
            (alike && other.layout.has_dense_rows()).then_some(Finish::Add(other))
        }
        _ => None,
    }
}
