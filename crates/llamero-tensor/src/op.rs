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
    /// `[experts, x, choices]`. The choices are contiguous.
    RoutedMatMul,
    /// `[results, scores, choices]`. The choices are contiguous.
    Blend,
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
    /// `[queries, keys, values, positions, table starts, pages]`, and then `sinks` if there are any.
    PagedAttention {
        /// Scales the scores.
        scale: f32,
        /// The most positions that a token attends to. It is not zero.
        window: Option<usize>,
    },
    /// `[x, source slots, target slots, kernel, history]`. The history is contiguous.
    CausalConv,
    /// The first three inputs of a [`Op::CausalConv`], in place on its history.
    KeepHistory,
    /// `[queries, keys, values, decays, rates, source slots, target slots, memory]`. The memory is contiguous.
    DeltaRule,
    /// The first seven inputs of a [`Op::DeltaRule`], in place on its memory.
    KeepMemory,
    /// `[x]`, of the output's shape.
    Unary(Unary),
    /// `[x]`, of the output's shape.
    CausalMask {
        /// Row `i` of each matrix keeps its first `past + i + 1` values. At most the length of a row.
        past: usize,
        /// Replaces the others.
        fill: f32,
    },
    /// `[x]`, f32 with dense rows.
    LayerNorm {
        /// Added to the variance.
        epsilon: f32,
    },
    /// `[x]`, f32 with dense rows.
    L2Norm {
        /// The smallest divisor.
        epsilon: f32,
    },
    /// `[x]`, f32, or `[x, mask]`, with dense rows. The mask is of any float type, and its rows repeat.
    Softmax {
        /// Scales `x` before the mask is added.
        scale: f32,
    },
    /// `[x]`, f32 with dense rows. Each row gives one value.
    Reduce(Reduction),
    /// `[x]`, f32 with dense rows. The output's rows may be shorter: they hold the first indices in order.
    Argsort(SortOrder),
    /// `[first, second]`, of the output's type, with dense rows.
    Concat {
        /// The dimension along which they are joined.
        dim: usize,
    },
    /// `[x]`, of the output's type, with dense rows. The output is zero around it.
    Pad {
        /// Where `x` starts along each dimension.
        before: [usize; 4],
    },
    /// `[x]`, f32 `[W, H, C, N]` with dense rows, gives `[size[0] * size[1] * C, OW, OH, N]`: a row for each
    /// position of a window, holding the values under it, and zeros for padding.
    Unfold {
        /// The window's taps along dimensions 0 and 1.
        size: [usize; 2],
        /// How it moves along them.
        sliding: [Sliding; 2],
    },
    /// `[x]`, f32 `[W, H, C, N]` with dense rows, gives `[OW, OH, C, N]`.
    Pool {
        /// What to make of the values under the window.
        pooling: Pooling,
        /// The window's taps along dimensions 0 and 1.
        size: [usize; 2],
        /// How it moves along them.
        sliding: [Sliding; 2],
    },
}

impl Op {
    /// Whether each result needs only the values at its own index, so that it may overwrite an input.
    pub fn is_elementwise(self) -> bool {
        matches!(
            self,
            Self::Copy | Self::Binary(_) | Self::Gated(_) | Self::Unary(_) | Self::CausalMask { .. }
        )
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

/// A function of one value. Each gives NaN for NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Unary {
    /// `x / (1 + exp(-x))`
    Silu,
    /// `x * scale + bias`
    Affine {
        /// The factor.
        scale: f32,
        /// Added to the product.
        bias: f32,
    },
    /// The nearest value from `min` to `max`.
    Clamp {
        /// The lower bound.
        min: f32,
        /// The upper bound, which is not below `min`.
        max: f32,
    },
    /// `|x|`
    Abs,
    /// `-x`
    Neg,
    /// -1, 0 or 1.
    Sign,
    /// 1 above zero, else 0.
    Step,
    /// `x * x`
    Square,
    /// The square root.
    Sqrt,
    /// `e` to the power of `x`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The sine, of radians.
    Sin,
    /// The cosine, of radians.
    Cos,
    /// The hyperbolic tangent.
    Tanh,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds to the nearest whole number, and halves away from zero.
    Round,
    /// Rounds toward zero.
    Trunc,
    /// `1 / (1 + exp(-x))`
    Sigmoid,
    /// `(x + 3) / 6`, clamped between 0 and 1.
    HardSigmoid,
    /// `x` times its [`Unary::HardSigmoid`].
    HardSwish,
    /// `max(x, 0)`
    Relu,
    /// `x` above zero, else `x * slope`.
    LeakyRelu {
        /// The factor for negative values.
        slope: f32,
    },
    /// `x` above zero, else `exp(x) - 1`.
    Elu,
    /// `ln(1 + exp(x))`
    Softplus,
    /// `x / 2 * (1 + tanh(sqrt(2 / π) * (x + 0.044715 * x³)))`, the approximation that ggml calls GELU.
    Gelu,
    /// `x / 2 * (1 + erf(x / sqrt(2)))`, the exact GELU.
    GeluErf,
    /// `x / (1 + exp(-1.702 * x))`
    GeluQuick,
}

/// One value from a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The mean.
    Mean,
    /// The largest value, or NaN if there is one.
    Max,
}

/// The direction of a sort. NaN counts as larger than every number, and equal values keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortOrder {
    /// Smallest first.
    Ascending,
    /// Largest first.
    Descending,
}

/// One value from those under a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The largest value, or NaN if there is one. Padding counts as minus infinity.
    Max,
    /// The mean, with padding counted as zeros.
    Mean,
    /// The mean of the values that are not padding, or 0 if there are none.
    MeanUnpadded,
}

/// How the window of a convolution or a pooling moves along one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sliding {
    /// Values from one position of the window to the next.
    pub stride: usize,
    /// Values added at each end of the input.
    pub padding: usize,
    /// Values from one tap of the window to the next.
    pub dilation: usize,
}

impl Default for Sliding {
    /// One value at a time, with no padding and no gaps.
    fn default() -> Self {
        Self { stride: 1, padding: 0, dilation: 1 }
    }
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
