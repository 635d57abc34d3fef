//! The ops that a graph is made of. The methods on [`Tensor`](crate::Tensor) that build them say what each computes.

/// What a node computes. Each variant lists the node's inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Op {
    /// `[source]`, of the output's shape and any type.
    Copy,
    /// `[left, right]`, both repeated to the output's shape.
    Binary(Binary),
    /// `[gate, up]`: the activation of `gate`, times `up`.
    Gated(Unary),
    /// `[x]` or `[x, weight]`.
    RmsNorm {
        /// Added to the mean square.
        epsilon: f32,
    },
    /// `[matrix, x]`.
    MatMul,
    /// `[table, indices]`.
    GetRows,
    /// `[rows, indices]`, always in place.
    SetRows,
    /// `[positions, frequencies]`.
    RopeTable {
        /// Scales the sines and cosines.
        magnitude: f32,
    },
    /// `[x, table]`.
    Rope(RopeStyle),
    /// `[queries, keys, values, positions, table starts, pages]`.
    PagedAttention {
        /// Scales the scores.
        scale: f32,
    },
}

impl Op {
    /// Whether each result needs only the values at its own index, so that it may overwrite an input.
    pub fn is_elementwise(self) -> bool {
        matches!(self, Self::Copy | Self::Binary(_) | Self::Gated(_))
    }
}

/// Arithmetic on two tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Binary {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`
    Div,
}

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Unary {
    /// `x / (1 + exp(-x))`
    Silu,
}

/// Which two values of a head form a rotating pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RopeStyle {
    /// Neighbours: `2i` and `2i + 1`.
    Adjacent,
    /// `i` and `i + pairs`, as in GPT-NeoX.
    Halves,
}

/// Tokens in one page of attention state.
pub const PAGE_TOKENS: usize = 32;
