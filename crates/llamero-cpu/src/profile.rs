//! The time and the work of each kind of step.

use std::time::Duration;

use llamero_tensor::Op;
use llamero_tensor::backend::{Layout, Node};

/// The totals of the steps that have one name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpTime {
    /// The op. A product has the types and the size of its matrices, and includes what is fused with it.
    pub name: String,
    /// How often it ran.
    pub calls: u64,
    /// How long that took.
    pub time: Duration,
    /// The bytes of weights and of state that it read. Activations, which stay in the caches, are not counted.
    pub bytes: u64,
    /// Its multiplications and additions. They are counted only for products and attention.
    pub operations: u64,
    /// Whether those were of 8-bit integers, and not of `f32`.
    pub is_integer: bool,
}

impl OpTime {
    /// One call of `step`, with the work that its shapes fix. Of experts, the bytes are those of a single one.
    pub(crate) fn of(step: &[Node]) -> Self {
        let products =
            Vec::from_iter(step.iter().filter(|node| matches!(node.op, Op::MatMul | Op::RoutedMatMul)));
        let Some(first) = products.first() else {
            let op = step.first().map(|node| format!("{:?}", node.op)).unwrap_or_default();
            return Self {
                name: op.split(" {").next().unwrap_or_default().to_owned(),
                calls: 1,
                ..Self::default()
            };
        };
        let matrices = || products.iter().map(|node| &node.inputs[0].layout);
        let mut types = Vec::from_iter(matrices().map(|matrix| matrix.dtype.name()));
        types.dedup();
        let (width, rows) =
            (first.inputs[0].layout.shape[0], matrices().map(|matrix| matrix.shape[1]).sum::<usize>());
        let planes = |matrix: &Layout| if first.op == Op::MatMul { 1 } else { matrix.shape[2] };
        Self {
            name: format!("{:?} {} {rows}x{width}", first.op, types.join("+")),
            calls: 1,
            time: Duration::ZERO,
            bytes: matrices().map(|matrix| (matrix.byte_len() / planes(matrix)) as u64).sum(),
            operations: products
                .iter()
                .map(|node| 2 * width as u64 * node.output.layout.elements() as u64)
                .sum(),
            is_integer: matrices().any(|matrix| matrix.dtype.is_quantized()),
        }
    }

    pub(crate) fn add_to(self, totals: &mut Vec<Self>) {
        match totals.iter_mut().find(|total| total.name == self.name) {
            Some(total) => {
                total.calls += self.calls;
                total.time += self.time;
                total.bytes += self.bytes;
                total.operations += self.operations;
            }
            None => totals.push(self),
        }
    }
}
