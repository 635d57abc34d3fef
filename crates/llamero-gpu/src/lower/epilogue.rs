//! Elementwise ops as stages that another kernel applies to its results before it stores them.
//!
//! Such ops are too small to fill a GPU, so each that is folded in saves a dispatch and a barrier, and little else.

use llamero_tensor::backend::{Layout, Node, Operand};
use llamero_tensor::{Binary, DType, Op, Result};

use super::activation::Activation;
use super::{Lowering, is_bindable, is_f32};
use crate::capabilities::{Capabilities, MAX_GROUPS};
use crate::dispatch::{Dispatch, View};

/// As many as `epilogue.wgsl` has.
const MAX_STAGES: usize = 4;
/// What the kernels leave of the 32 arguments that every device allows. It pays for at most three tensors, which is
/// also what they leave of the bindings.
const SPARE_ARGUMENTS: usize = 17;

/// One elementwise op. Its other input is first an [`Operand`], and then a [`View`].
#[derive(Clone)]
pub(super) struct Stage<Input> {
    /// Its name in `stage.wgsl`.
    formula: &'static str,
    activation: Option<Activation>,
    other: Option<Input>,
}

impl Stage<()> {
    /// `op` as a function of its input number `carried`.
    pub fn new(op: Op, carried: usize) -> Option<Self> {
        let (formula, function) = match (op, carried) {
            (Op::Unary(function), _) => ("FUNCTION", Some(function)),
            (Op::Gated(function), 0) => ("GATING", Some(function)),
            (Op::Gated(function), _) => ("GATED", Some(function)),
            (Op::Binary(Binary::Add), _) => ("SUM", None),
            (Op::Binary(Binary::Mul), _) => ("PRODUCT", None),
            (Op::Binary(Binary::Sub), 0) => ("DIFFERENCE", None),
            (Op::Binary(Binary::Div), 0) => ("QUOTIENT", None),
            _ => return None,
        };
        let activation = match function {
            Some(function) => Some(Activation::new(function)?),
            None => None,
        };
        Some(Self { formula, activation, other: None })
    }
}

impl<Input> Stage<Input> {
    pub fn with<Other>(&self, other: Option<Other>) -> Stage<Other> {
        Stage { formula: self.formula, activation: self.activation.clone(), other }
    }
}

/// The nodes that follow a kernel's own, as far as it can take them on.
pub(super) struct Followers {
    stages: Vec<Stage<Operand>>,
    /// The last result, shaped like the first.
    output: Operand,
}

impl Followers {
    /// Those among `rest` for the kernel that computes `own`, whose first node gives its results.
    pub fn find(capabilities: &Capabilities, own: &[Node], rest: &[Node]) -> Self {
        let head = &own[0];
        let (shape, mut followers) =
            (head.output.layout.shape, Self { stages: Vec::new(), output: head.output });
        let is_whole = |node: &Node| {
            !node.in_place && node.operands().all(|operand| is_bindable(capabilities, &operand.layout))
        };
        let has_epilogue = head.op.is_elementwise()
            || matches!(
                head.op,
                Op::RmsNorm { .. } | Op::LayerNorm { .. } | Op::L2Norm { .. } | Op::CausalConv
            )
            || (head.op == Op::Blend && shape[1] <= MAX_GROUPS);
        if !has_epilogue || !is_whole(head) {
            return followers;
        }

        // An elementwise kernel's own op is its first stage.
        let (mut stages, mut arguments, mut last) = (0, 0, head);
        if head.op.is_elementwise() {
            let own_arguments = head.inputs.iter().map(|input| operand_arguments(&input.layout, shape));
            let activation = Stage::new(head.op, 0).and_then(|stage| stage.activation);
            arguments = own_arguments.sum::<usize>() - OPERAND_ARGUMENTS
                + activation.map_or(0, |own| own.argument_count());
            stages = 1;
        }
        for node in rest.iter().take(MAX_STAGES - stages).take_while(|node| is_whole(node)) {
            let Some(stage) = follow(last, node, shape) else { break };
            arguments += stage.activation.as_ref().map_or(0, Activation::argument_count)
                + stage.other.map_or(0, |other| operand_arguments(&other.layout, shape));
            let is_written = |other: Operand| own.iter().any(|node| node.output.storage == other.storage);
            if arguments > SPARE_ARGUMENTS || stage.other.is_some_and(is_written) {
                break;
            }
            followers.stages.push(stage);
            followers.output.storage = node.output.storage;
            followers.output.layout.offset = node.output.layout.offset;
            last = node;
        }
        followers
    }

    pub fn node_count(&self) -> usize {
        self.stages.len()
    }
}

/// `node` as a stage over `shape`, if it is the only reader of `last`'s result, and takes all of that in order.
fn follow(last: &Node, node: &Node, shape: [usize; 4]) -> Option<Stage<Operand>> {
    let (carried, output) =
        (node.inputs.iter().position(|input| input.storage == last.output.storage)?, &node.output.layout);
    let is_all = |layout: &Layout| layout.is_contiguous() && layout.shape == output.shape;
    let fits = last.readers == Some(1)
        && is_f32(output)
        && is_f32(&node.inputs[carried].layout)
        && is_all(&node.inputs[carried].layout)
        && output.elements() == last.output.layout.elements();
    let stage = Stage::new(node.op, carried).filter(|_| fits)?;
    let mut other = node.inputs.get(1 - carried).copied();
    // The result may have been reshaped on the way, as when heads are joined. The other input is then shaped back.
    if let Some(Operand { layout, .. }) = other.as_mut().filter(|_| output.shape != shape) {
        let reshaped = Layout::contiguous(layout.dtype, &shape).ok().filter(|_| is_all(layout))?;
        (layout.shape, layout.strides) = (reshaped.shape, reshaped.strides);
    }
    Some(stage.with(other))
}

/// The stages of one dispatch, and where its results go.
#[derive(Clone)]
pub(super) struct Epilogue {
    pub stages: Vec<Stage<View>>,
    pub output: View,
}

impl Epilogue {
    pub fn add_to(&self, mut dispatch: Dispatch) -> Dispatch {
        for (index, Stage { formula, activation, other }) in self.stages.iter().enumerate() {
            let name = format!("stage{index}");
            dispatch = dispatch.flag(&format!("{name}_USED"), true).flag(&format!("{name}_{formula}"), true);
            if let Some(activation) = activation {
                dispatch = activation.add_to(dispatch, &name);
            }
            if let Some(other) = other {
                dispatch = read_operand(
                    dispatch.flag(&format!("{name}_JOINED"), true),
                    &name,
                    other,
                    self.output.layout.shape,
                );
            }
        }
        dispatch
    }
}

impl Lowering<'_> {
    pub(super) fn epilogue(&self, followers: &Followers) -> Result<Epilogue> {
        let bind =
            |stage: &Stage<Operand>| Ok(stage.with(stage.other.map(|other| self.view(&other)).transpose()?));
        Ok(Epilogue {
            stages: followers.stages.iter().map(bind).collect::<Result<_>>()?,
            output: self.view(&followers.output)?,
        })
    }
}

/// Whether `operand.wgsl` can read it.
pub(super) fn is_operand(layout: &Layout) -> bool {
    matches!(layout.dtype, DType::F32 | DType::F16 | DType::BF16)
}

/// A start and four strides.
const OPERAND_ARGUMENTS: usize = 5;

fn operand_arguments(layout: &Layout, shape: [usize; 4]) -> usize {
    OPERAND_ARGUMENTS + if is_tiled(layout, shape) { 4 } else { 0 }
}

/// Whether more than single values of `layout` repeat to fill `shape`.
fn is_tiled(layout: &Layout, shape: [usize; 4]) -> bool {
    layout.shape.iter().zip(shape).any(|(&own, all)| own != 1 && own != all)
}

/// Binds `view` for `operand.wgsl`, repeated to fill `shape`.
pub(super) fn read_operand(dispatch: Dispatch, name: &str, view: &View, shape: [usize; 4]) -> Dispatch {
    let mut view = view.clone();
    let (sizes, tiled) = (view.layout.shape, is_tiled(&view.layout, shape));
    (0..4).filter(|&dim| sizes[dim] == 1).for_each(|dim| view.layout.strides[dim] = 0);
    let dispatch = dispatch
        .read(name, &view, 4)
        .argument(&format!("{name}_stride0"), view.layout.strides[0])
        .flag(&format!("{name}_TILED"), tiled);
    (0..4)
        .filter(|_| tiled)
        .fold(dispatch, |dispatch, dim| dispatch.argument(&format!("{name}_size{dim}"), sizes[dim]))
}
