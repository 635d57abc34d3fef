//! Small graphs that stand in for steps. Each is lowered to the variant of the kernel that its step is, as far as that
//! depends on types, widths, the number of tokens and what is fused.

use std::fmt;

use llamero_tensor::backend::Node;
use llamero_tensor::fusion::{self, Finish, Group};
use llamero_tensor::{
    DType, DeltaInputs, Op, PAGE_TOKENS, PageTable, Result, RopeStyle, Scoring, SlotTable, Tensor, Unary,
};

use super::inputs::Inputs;
use crate::lower;

#[derive(Clone, Copy, Debug)]
pub(super) enum Probe {
    Product(Product),
    Norm { op: Op, width: usize, has_gain: bool },
    Attention { types: [DType; 2], widths: [usize; 2], group: usize, tokens: usize, has_sinks: bool },
    Rotation(RopeStyle),
    Storing(DType),
    Lookup(DType),
    Choice,
    Convolution { taps: usize },
    DeltaRule { key_width: usize },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Product {
    matrix: DType,
    width: usize,
    tokens: usize,
    is_routed: bool,
    /// Whether the norm before it, if there is one, has a gain.
    norm: Option<bool>,
    /// The second matrix, and the function of the first product.
    gate: Option<(DType, Unary)>,
    has_addend: bool,
}

/// A width with the same alignment and the same ragged end, and not much above `most`.
fn narrowed(width: usize, most: usize) -> usize {
    width.min(most + width % 256)
}

impl Probe {
    pub fn all_of(step: &[Node]) -> Vec<Self> {
        if let Some(group) = fusion::matmuls(step).or_else(|| fusion::routed(step)) {
            let own = if group.finish.is_some() { &group.matmuls[..1] } else { group.matmuls };
            return own.iter().map(|node| Self::Product(Product::of(&group, node))).collect();
        }
        step.iter().filter_map(Self::of).collect()
    }

    fn of(node: &Node) -> Option<Self> {
        let input = |index: usize| &node.inputs[index].layout;
        Some(match node.op {
            op @ (Op::RmsNorm { .. } | Op::LayerNorm { .. } | Op::L2Norm { .. }) => {
                Self::Norm { op, width: narrowed(input(0).shape[0], 1280), has_gain: node.inputs.len() > 1 }
            }
            Op::PagedAttention { .. } => {
                let ([_, heads, tokens, _], state) = (node.output.layout.shape, [input(1), input(2)]);
                Self::Attention {
                    types: state.map(|layout| layout.dtype),
                    widths: state.map(|layout| layout.shape[0]),
                    group: (heads / state[0].shape[2]).min(32),
                    tokens: tokens.min(16).next_power_of_two(),
                    has_sinks: node.inputs.len() > 6,
                }
            }
            Op::Rope(style) => Self::Rotation(style),
            Op::SetRows => Self::Storing(node.output.layout.dtype),
            Op::GetRows => Self::Lookup(input(0).dtype),
            Op::Argsort(_) | Op::Blend => Self::Choice,
            Op::CausalConv => Self::Convolution { taps: input(3).shape[1] },
            Op::DeltaRule => Self::DeltaRule { key_width: input(0).shape[0] },
            _ => return None,
        })
    }

    pub fn has_fast_variant(&self) -> bool {
        matches!(self, Self::Product(_) | Self::Norm { .. })
    }

    pub fn build(&self, new: &mut Inputs<'_>) -> Result<Vec<Tensor>> {
        let slots = |new: &Inputs<'_>| -> Result<_> {
            Ok(SlotTable {
                sources: new.ints(&[9], |token| token / 7)?,
                targets: new.ints(&[9], |token| token / 7)?,
            })
        };
        Ok(match *self {
            Self::Product(product) => vec![product.build(new)?],
            Self::Norm { op, width, has_gain } => {
                let (x, gain) =
                    (new.random(&[width, 3])?, has_gain.then(|| new.random(&[width])).transpose()?);
                vec![match op {
                    Op::LayerNorm { epsilon } => x.layer_norm(epsilon)?,
                    Op::L2Norm { epsilon } => x.l2_norm(epsilon)?,
                    _ => x.rms_norm(gain.as_ref(), 1e-5)?,
                }]
            }
            Self::Attention { types, widths, group, tokens, has_sinks } => {
                const PAGES: usize = 9;
                let [keys, values] =
                    [0, 1].map(|side| new.random_as(types[side], &[widths[side], PAGES * PAGE_TOKENS, 1]));
                let table = PageTable {
                    positions: new.ints(&[tokens], |token| 265 + token)?,
                    starts: new.ints(&[tokens], |_| 0)?,
                    pages: new.ints(&[PAGES], |page| page * 2 % PAGES)?,
                };
                let (keys, values, queries) = (keys?, values?, new.random(&[widths[0], group, tokens])?);
                let sinks = has_sinks.then(|| new.random(&[group])).transpose()?;
                let attend = |window| {
                    let mut scoring = Scoring::from(0.5);
                    (scoring.window, scoring.sinks) = (Some(window), sinks.clone());
                    queries.paged_attention(&keys, &values, &table, scoring)
                };
                // The kernel that is split over the context, and the one that is not.
                vec![attend(260)?, attend(100)?]
            }
            Self::Rotation(style) => {
                let rows = new.ints(&[3], |token| 30 - 7 * token)?;
                let table = rows.rope_table(&new.random(&[32])?, 1.0)?;
                let [queries, keys, values] = [4, 2, 2].map(|heads| new.random(&[64, heads, 3]));
                let (queries, keys) = (queries?.rope(&table, style)?, keys?.rope(&table, style)?);
                let mut store = |heads: Tensor| {
                    new.random_as(DType::F16, &[64, 32, 2])?.set_rows(&heads.permute([0, 2, 1, 3])?, &rows)
                };
                vec![queries, store(keys)?, store(values?)?]
            }
            Self::Storing(dtype) => {
                // A value that lay between two codes could rightly get either.
                let rows =
                    if dtype == DType::Q4_0 { new.nibbles(&[64, 3]) } else { new.roundable(&[64, 3]) }?;
                vec![new.random_as(dtype, &[64, 7])?.set_rows(&rows, &new.ints(&[3], |at| 5 - 2 * at)?)?]
            }
            Self::Lookup(dtype) => {
                vec![new.random_as(dtype, &[256, 7])?.get_rows(&new.ints(&[5], |at| at * 3 % 7)?)?]
            }
            Self::Choice => {
                let scores = new.random(&[72, 3])?;
                vec![new.random(&[72, 4, 3])?.blend(&scores, &scores.top_k(4)?)?]
            }
            Self::Convolution { taps } => {
                let (x, kernel, history) =
                    (new.random(&[72, 9])?, new.random(&[72, taps])?, new.random(&[72, taps - 1, 2])?);
                <[_; 2]>::from(x.causal_conv(&kernel, &history, &slots(new)?)?).into()
            }
            Self::DeltaRule { key_width } => {
                let mut unit = || new.random(&[key_width, 1, 9])?.l2_norm(1e-6);
                let (queries, keys, values) = (unit()?, unit()?, new.random(&[40, 2, 9])?);
                let inputs = DeltaInputs {
                    queries,
                    keys,
                    values,
                    decays: new.random(&[2, 9])?,
                    rates: new.random(&[2, 9])?,
                };
                <[_; 2]>::from(new.random(&[40, key_width, 2, 2])?.delta_rule(&inputs, &slots(new)?)?).into()
            }
        })
    }
}

impl Product {
    fn of(group: &Group<'_>, node: &Node) -> Self {
        let (matrix, is_routed) = (&node.inputs[0].layout, node.op == Op::RoutedMatMul);
        // One for each shape of kernel. None fills its tiles.
        let tokens = match node.output.layout.shape[1] {
            _ if is_routed && lower::is_tiled(node) => 19,
            _ if is_routed => 1,
            1 => 1,
            tokens if tokens <= lower::MATVEC_TOKENS => 5,
            tokens if tokens <= lower::SMALL_TILE => 37,
            _ => 100,
        };
        Self {
            matrix: matrix.dtype,
            // The width picks the threads of a matrix-vector kernel.
            width: narrowed(matrix.shape[0], if tokens <= lower::MATVEC_TOKENS { 4352 } else { 256 }),
            tokens,
            is_routed,
            norm: group.norm.map(|norm| norm.inputs.len() > 1),
            gate: match group.finish {
                Some((Finish::Gate(function), _)) => {
                    Some((group.matmuls[1].inputs[0].layout.dtype, function))
                }
                _ => None,
            },
            has_addend: matches!(group.finish, Some((Finish::Add(_), _))),
        }
    }

    fn build(&self, new: &mut Inputs<'_>) -> Result<Tensor> {
        let Self { width, tokens, .. } = *self;
        let rows = if tokens <= lower::MATVEC_TOKENS { 20 } else { 140 };
        let mut x = if self.is_routed {
            new.roundable(&[width, 1, tokens])
        } else {
            new.roundable(&[width, tokens])
        }?;
        if let Some(has_gain) = self.norm {
            x = x.rms_norm(has_gain.then(|| new.signs(width)).transpose()?.as_ref(), 1e-5)?;
        }
        let choices = new.ints(&[2, tokens], |at| (at + 1 + at / 6) % 3)?;
        let mut multiply = |dtype| match self.is_routed {
            true => new.random_as(dtype, &[width, rows, 3])?.routed_matmul(&x, &choices),
            false => new.random_as(dtype, &[width, rows])?.matmul(&x),
        };
        let product = multiply(self.matrix)?;
        match self.gate {
            Some((up, function)) => product.gated(function, &multiply(up)?),
            None if self.has_addend => product.add(&new.random(&[rows, tokens])?),
            None => Ok(product),
        }
    }
}

/// Tells it from every other probe.
impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with = |is_set: bool, what: &'static str| if is_set { what } else { "" };
        match *self {
            Self::Product(Product { matrix, width, tokens, is_routed, norm, gate, has_addend }) => {
                write!(
                    f,
                    "a {matrix} {} ({width} wide, {tokens} tokens",
                    if is_routed { "expert" } else { "matmul" }
                )?;
                write!(
                    f,
                    "{}{}{}",
                    with(norm.is_some(), ", norm"),
                    with(norm == Some(true), ", gain"),
                    with(has_addend, ", residual")
                )?;
                gate.iter().try_for_each(|(up, function)| write!(f, ", {function:?} gate on {up}"))?;
                write!(f, ")")
            }
            Self::Norm { op, width, has_gain } => {
                write!(f, "{op:?} ({width} wide{})", with(has_gain, ", gain"))
            }
            Self::Attention { types: [keys, values], widths, group, tokens, has_sinks } => {
                write!(
                    f,
                    "attention ({keys} and {values}, {widths:?} wide, {group} heads, {tokens} tokens{})",
                    with(has_sinks, ", sinks")
                )
            }
            Self::Rotation(style) => write!(f, "RoPE ({style:?})"),
            Self::Storing(dtype) => write!(f, "the storing of {dtype}"),
            Self::Lookup(dtype) => write!(f, "rows of {dtype}"),
            Self::Choice => write!(f, "the choice of experts"),
            Self::Convolution { taps } => write!(f, "a convolution ({taps} taps)"),
            Self::DeltaRule { key_width } => write!(f, "the delta rule ({key_width} wide)"),
        }
    }
}
