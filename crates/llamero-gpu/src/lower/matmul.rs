//! Matrix products: a matrix-vector kernel for a few tokens, which also does the ops around it, and tiles for many.

use llamero_tensor::backend::{Layout, Node};
use llamero_tensor::fusion::{self, Finish, Group};
use llamero_tensor::{DType, Op, Result};

use super::activation::Activation;
use super::experts::Routing;
use super::tensor_cores::{LARGE_TILE, SMALL_TILE, roundable_tokens};
use super::{Lowering, bindable_count, is_bindable, is_readable, pieces, row_slices};
use crate::capabilities::{Capabilities, CooperativeMatrix, Language, MAX_GROUPS};
use crate::dispatch::{Dispatch, Template, View};

/// Up to this many tokens, each reads the matrix by itself, all but the first from the cache.
pub(crate) const MATVEC_TOKENS: usize = 8;
/// Rows of results that a workgroup of the matrix-vector kernel sums, counting both matrices of a gate.
const MATVEC_ROWS: usize = 8;
/// In CUDA, a block of 8 warps has this many rows of each matrix, and one token or this many.
const CUDA_MATVEC_ROWS: usize = 16;
const CUDA_MATVEC_TOKENS: usize = 4;
/// The side of the plain kernel's tile of results.
const TILE: usize = 64;

pub(super) fn supports(capabilities: &Capabilities, node: &Node) -> bool {
    let (matrix, x, output) = (&node.inputs[0].layout, &node.inputs[1].layout, &node.output.layout);
    let sliceable = matrix.shape[2..] == [1, 1] && capabilities.limits.slice_rows(matrix) > 0;
    is_readable(matrix)
        && (is_bindable(capabilities, matrix) || sliceable)
        && [x, output].iter().all(|layout| bindable_count(capabilities, layout, 1) > 0)
        && x.shape[2] * x.shape[3] <= MAX_GROUPS
}

pub(super) fn rounds_to_half(capabilities: &Capabilities, node: &Node) -> bool {
    node.output.layout.shape[1] > MATVEC_TOKENS && has_half_tiles(capabilities, &node.inputs[0].layout)
}

pub(super) fn has_half_tiles(capabilities: &Capabilities, matrix: &Layout) -> bool {
    matrix_units(capabilities, matrix).is_some()
        || (capabilities.features.tensor_cores && matrix.dtype == DType::F16)
}

/// The units that compute tiles of `matrix`. `f32` and `bf16` weights can be beyond the range of `f16`.
fn matrix_units(capabilities: &Capabilities, matrix: &Layout) -> Option<CooperativeMatrix> {
    capabilities.features.cooperative_matrix.filter(|_| !matches!(matrix.dtype, DType::F32 | DType::BF16))
}

/// The rows, and the tokens, in a tile of results.
pub(super) fn tile_side(capabilities: &Capabilities, matrix: &Layout) -> usize {
    matrix_units(capabilities, matrix).map_or(TILE, |units| 4 * units.tile as usize)
}

/// The longest group at the start of `nodes` that the kernels can compute without storing anything in between.
pub(super) fn group<'a>(capabilities: &Capabilities, nodes: &'a [Node]) -> Option<Group<'a>> {
    let mut group = fusion::matmuls(nodes)?;
    let is_matvec = group.matmuls[0].output.layout.shape[1] <= MATVEC_TOKENS;
    let is_whole = |node: &Node| node.inputs.iter().all(|input| is_bindable(capabilities, &input.layout));
    group.finish = group.finish.filter(|(finish, _)| match finish {
        Finish::Add(addend) => bindable_count(capabilities, &addend.layout, 1) > 0,
        Finish::Gate(function) => {
            is_matvec && Activation::new(*function).is_some() && group.matmuls.iter().all(is_whole)
        }
    });
    (group.norm.is_none() || is_matvec).then_some(group)
}

/// The operands of one dispatch.
#[derive(Clone)]
pub(super) struct Product {
    pub matrix: View,
    /// The activation of the product, and a second matrix whose product that multiplies.
    pub gate: Option<(Activation, View)>,
    pub x: View,
    pub addend: Option<View>,
    pub output: View,
    /// Set if the matrix is a stack of experts.
    pub routing: Option<Routing>,
}

impl Product {
    fn slice(&self, rows: std::ops::Range<usize>, tokens: std::ops::Range<usize>) -> Self {
        let results = |view: &View| view.slice(0, rows.clone()).slice(1, tokens.clone());
        Self {
            matrix: self.matrix.slice(1, rows.clone()),
            gate: self.gate.clone().map(|(activation, up)| (activation, up.slice(1, rows.clone()))),
            x: self.x.slice(1, tokens.clone()),
            addend: self.addend.as_ref().map(results),
            output: results(&self.output),
            routing: None,
        }
    }

    /// The workgroups of a kernel that gives each this many tokens and rows.
    pub fn grid(&self, group_tokens: usize, group_rows: usize) -> [usize; 3] {
        let [rows, tokens, b2, b3] = self.output.layout.shape;
        match &self.routing {
            Some(routing) => [routing.items, rows.div_ceil(group_rows), 1],
            None => [tokens.div_ceil(group_tokens), rows.div_ceil(group_rows), b2 * b3],
        }
    }

    pub fn work(&self) -> usize {
        let matrices = 1 + usize::from(self.gate.is_some());
        let layout = &self.output.layout;
        let results =
            self.routing.as_ref().map_or(layout.elements(), |routing| routing.columns() * layout.shape[0]);
        results.saturating_mul(2 * matrices * self.matrix.layout.shape[0])
    }
}

/// A norm that the matrix-vector kernel applies to its input.
pub(super) struct Norm {
    epsilon: f32,
    gain: Option<View>,
}

impl Lowering<'_> {
    pub(super) fn matmuls(&mut self, group: &Group<'_>) -> Result<()> {
        let x = self.view(group.norm.map_or(&group.matmuls[0].inputs[1], |norm| &norm.inputs[0]))?;
        let norm = match group.norm.map(|norm| (norm.op, norm.inputs.get(1))) {
            Some((Op::RmsNorm { epsilon }, gain)) => {
                Some(Norm { epsilon, gain: gain.map(|gain| self.view(gain)).transpose()? })
            }
            _ => None,
        };
        for matmul in &group.matmuls[..if group.finish.is_some() { 1 } else { group.matmuls.len() }] {
            let output = self.view(group.finish.map_or(&matmul.output, |(_, node)| &node.output))?;
            let mut product = Product {
                matrix: self.view(&matmul.inputs[0])?,
                gate: None,
                x: x.clone(),
                addend: None,
                output,
                routing: None,
            };
            match group.finish {
                Some((Finish::Add(addend), _)) => product.addend = Some(self.view(&addend)?),
                Some((Finish::Gate(function), _)) => {
                    product.gate =
                        Activation::new(function).zip(Some(self.view(&group.matmuls[1].inputs[0])?))
                }
                None => {}
            }
            self.product(&product, norm.as_ref())?;
        }
        Ok(())
    }

    fn product(&mut self, whole: &Product, norm: Option<&Norm>) -> Result<()> {
        let (capabilities, tokens) = (self.capabilities, whole.output.layout.shape[1]);
        let per_token = [Some(&whole.x), Some(&whole.output), whole.addend.as_ref()].into_iter().flatten();
        let most_tokens =
            per_token.map(|view| bindable_count(capabilities, &view.layout, 1)).fold(MAX_GROUPS, usize::min);
        let roundable = roundable_tokens(capabilities, &whole.matrix.layout, &whole.x.layout, 1);
        let is_rounded = tokens > MATVEC_TOKENS && roundable > 0;
        let most_tokens = if is_rounded { most_tokens.min(roundable) } else { most_tokens };
        let row_work = whole.slice(0..1, 0..tokens.min(most_tokens)).work();
        let most_rows =
            (capabilities.most_work() / row_work / TILE * TILE).clamp(TILE, MAX_GROUPS / TILE * TILE * 4);

        // Equal pieces, so that none is left with nearly empty tiles.
        for token_range in pieces(0..tokens, tokens.div_ceil(tokens.div_ceil(most_tokens))) {
            let x = whole.x.slice(1, token_range.clone());
            let records = is_rounded.then(|| self.round(&whole.matrix.layout, &x)).transpose()?;
            for row_range in
                row_slices(capabilities, &whole.matrix.layout).flat_map(|bound| pieces(bound, most_rows))
            {
                let part = whole.slice(row_range, token_range.clone());
                let dispatch = match records.clone() {
                    Some(x) => {
                        let side = if tokens > SMALL_TILE { LARGE_TILE } else { SMALL_TILE };
                        self.on_tensor_cores(&Product { x, ..part }, side)
                    }
                    None if tokens <= MATVEC_TOKENS => self.matvec(&part, norm),
                    None => self.tiled(&part),
                };
                self.dispatches.push(dispatch);
            }
        }
        Ok(())
    }

    pub(super) fn matvec(&self, product: &Product, norm: Option<&Norm>) -> Dispatch {
        let features = self.capabilities.features;
        let (threads, group_tokens, group_rows) = self.matvec_shape(product);
        let gain = norm.and_then(|norm| norm.gain.as_ref());
        let mut dispatch = self
            .operands(Template::MatVec, product)
            .define("THREADS", threads)
            .define("TOKENS", group_tokens)
            .define("GROUP_ROWS", group_rows)
            .flag("SUBGROUPS", features.subgroups)
            .flag("INTEGER_DOT", features.integer_dot)
            .flag("NORM", norm.is_some())
            .flag("GAIN", gain.is_some())
            .float("epsilon", norm.map_or(0.0, |norm| norm.epsilon));
        if let Some(gain) = gain {
            dispatch = dispatch.read("gain", gain, 1);
        }
        dispatch.grid(product.grid(group_tokens, group_rows), product.work())
    }

    /// The threads, tokens and rows of a workgroup.
    fn matvec_shape(&self, product: &Product) -> (usize, usize, usize) {
        if self.capabilities.language == Language::Cuda {
            let is_single = product.routing.is_some() || product.output.layout.shape[1] == 1;
            return (256, if is_single { 1 } else { CUDA_MATVEC_TOKENS }, CUDA_MATVEC_ROWS);
        }
        let threads = match product.x.layout.shape[0].div_ceil(32) {
            0..=48 => 32,
            49..=127 => 64,
            _ => 128,
        };
        (threads, 1, if product.gate.is_some() { MATVEC_ROWS / 2 } else { MATVEC_ROWS })
    }

    pub(super) fn tiled(&self, product: &Product) -> Dispatch {
        let dispatch = match matrix_units(self.capabilities, &product.matrix.layout) {
            Some(units) => {
                let mut dispatch = self.operands(Template::MatMulCooperative, product);
                dispatch.kernel.subgroup_size = Some(units.subgroup_size);
                dispatch.define("UNIT", units.tile as usize).define("SUBGROUP", units.subgroup_size as usize)
            }
            None => self.operands(Template::MatMul, product),
        };
        let side = tile_side(self.capabilities, &product.matrix.layout);
        dispatch.grid(product.grid(side, side), product.work())
    }

    /// What all the kernels share.
    pub(super) fn operands(&self, template: Template, product: &Product) -> Dispatch {
        let ([rows, tokens, b2, b3], [width, _, a2, a3]) =
            (product.output.layout.shape, product.matrix.layout.shape);
        let (matrix_rank, rank) = match product.routing {
            Some(_) => (2, 3),
            None if b2 * b3 > 1 => (4, 4),
            None => (2, 2),
        };
        let mut dispatch = self
            .begin(template)
            .flag("RAGGED", !width.is_multiple_of(32))
            .flag("GATED", product.gate.is_some())
            .flag("ADD", product.addend.is_some())
            .read("matrix", &product.matrix, matrix_rank)
            .read("x", &product.x, rank)
            .write("output", &product.output, rank)
            .argument("width", width)
            .argument("rows", rows);
        if let Some((activation, up)) = &product.gate {
            dispatch = activation.add_to(dispatch, "gate").read("up", up, matrix_rank);
        }
        if let Some(addend) = &product.addend {
            dispatch = dispatch.read("addend", addend, rank);
        }
        match &product.routing {
            Some(routing) => routing.add_to(dispatch, product),
            None => dispatch
                .argument("tokens", tokens)
                .argument("planes", b2)
                .argument("served2", b2 / a2)
                .argument("served3", b3 / a3),
        }
    }
}
