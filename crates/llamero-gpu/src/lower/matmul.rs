//! Matrix products: a matrix-vector kernel for a few tokens, which also does the ops around it, and tiles for many.

use llamero_tensor::backend::{Layout, Node};
use llamero_tensor::fusion::{self, Finish, Group};
use llamero_tensor::{DType, Op, Result, Unary};

use super::{Lowering, bindable_count, is_bindable, is_readable, pieces};
use crate::capabilities::{Capabilities, MAX_GROUPS};
use crate::dispatch::{Dispatch, SUBMISSION_WORK, Template, View};

/// Up to this many tokens, each reads the matrix by itself, all but the first from the cache.
const MATVEC_TOKENS: usize = 8;
/// Rows of results that a workgroup of the matrix-vector kernel sums, counting both matrices of a gate.
const MATVEC_ROWS: usize = 8;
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

pub(crate) fn rounds_to_half(capabilities: &Capabilities, node: &Node) -> bool {
    node.op == Op::MatMul
        && uses_matrix_units(capabilities, &node.inputs[0].layout, node.output.layout.shape[1])
}

/// `f32` and `bf16` weights can be beyond the range of `f16`.
fn uses_matrix_units(capabilities: &Capabilities, matrix: &Layout, tokens: usize) -> bool {
    capabilities.features.cooperative_matrix.is_some()
        && tokens > MATVEC_TOKENS
        && !matches!(matrix.dtype, DType::F32 | DType::BF16)
}

/// The longest group at the start of `nodes` that the kernels can compute without storing anything in between.
pub(super) fn group<'a>(capabilities: &Capabilities, nodes: &'a [Node]) -> Option<Group<'a>> {
    let mut group = fusion::matmuls(nodes)?;
    let is_matvec = group.matmuls[0].output.layout.shape[1] <= MATVEC_TOKENS;
    let is_whole = |node: &Node| node.inputs.iter().all(|input| is_bindable(capabilities, &input.layout));
    group.finish = group.finish.filter(|(finish, _)| match finish {
        Finish::Add(addend) => bindable_count(capabilities, &addend.layout, 1) > 0,
        Finish::Gate(activation) => {
            is_matvec && *activation == Unary::Silu && group.matmuls.iter().all(is_whole)
        }
    });
    (group.norm.is_none() || is_matvec).then_some(group)
}

/// The operands of one dispatch.
#[derive(Clone)]
struct Product {
    matrix: View,
    /// A second matrix, whose product the first one's gates.
    up: Option<View>,
    x: View,
    addend: Option<View>,
    output: View,
}

impl Product {
    fn slice(&self, rows: std::ops::Range<usize>, tokens: std::ops::Range<usize>) -> Self {
        let results = |view: &View| view.slice(0, rows.clone()).slice(1, tokens.clone());
        Self {
            matrix: self.matrix.slice(1, rows.clone()),
            up: self.up.as_ref().map(|up| up.slice(1, rows.clone())),
            x: self.x.slice(1, tokens.clone()),
            addend: self.addend.as_ref().map(results),
            output: results(&self.output),
        }
    }

    fn work(&self) -> usize {
        let matrices = 1 + usize::from(self.up.is_some());
        self.output.layout.elements().saturating_mul(2 * matrices * self.x.layout.shape[0])
    }
}

/// A norm that the matrix-vector kernel applies to its input.
struct Norm {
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
                up: None,
                x: x.clone(),
                addend: None,
                output,
            };
            match group.finish {
                Some((Finish::Add(addend), _)) => product.addend = Some(self.view(&addend)?),
                Some((Finish::Gate(_), _)) => product.up = Some(self.view(&group.matmuls[1].inputs[0])?),
                None => {}
            }
            self.product(&product, norm.as_ref());
        }
        Ok(())
    }

    fn product(&mut self, whole: &Product, norm: Option<&Norm>) {
        let (capabilities, [rows, tokens, ..]) = (self.capabilities, whole.output.layout.shape);
        let per_token = [Some(&whole.x), Some(&whole.output), whole.addend.as_ref()].into_iter().flatten();
        let most_tokens =
            per_token.map(|view| bindable_count(capabilities, &view.layout, 1)).fold(MAX_GROUPS, usize::min);
        let matrix = &whole.matrix.layout;
        let bound_rows =
            if is_bindable(capabilities, matrix) { rows } else { capabilities.limits.slice_rows(matrix) };
        let row_work = whole.slice(0..1, 0..tokens.min(most_tokens)).work();
        let most_rows =
            (SUBMISSION_WORK as usize / row_work / TILE * TILE).clamp(TILE, MAX_GROUPS / TILE * TILE * 4);

        for token_range in pieces(0..tokens, most_tokens) {
            for row_range in pieces(0..rows, bound_rows).flat_map(|bound| pieces(bound, most_rows)) {
                let part = whole.slice(row_range, token_range.clone());
                let dispatch = if tokens <= MATVEC_TOKENS {
                    self.matvec(&part, norm)
                } else {
                    self.tiled(&part, tokens)
                };
                self.dispatches.push(dispatch);
            }
        }
    }

    fn matvec(&self, product: &Product, norm: Option<&Norm>) -> Dispatch {
        let (features, [rows, tokens, b2, b3]) = (self.capabilities.features, product.output.layout.shape);
        let threads = match product.x.layout.shape[0].div_ceil(32) {
            0..=48 => 32,
            49..=127 => 64,
            _ => 128,
        };
        let gain = norm.and_then(|norm| norm.gain.as_ref());
        let mut dispatch = self
            .operands(Template::MatVec, product)
            .define("THREADS", threads)
            .flag("SUBGROUPS", features.subgroups)
            .flag("INTEGER_DOT", features.integer_dot)
            .flag("NORM", norm.is_some())
            .flag("GAIN", gain.is_some())
            .float("epsilon", norm.map_or(0.0, |norm| norm.epsilon));
        if let Some(gain) = gain {
            dispatch = dispatch.read("gain", gain, 1);
        }
        let group_rows = if product.up.is_some() { MATVEC_ROWS / 2 } else { MATVEC_ROWS };
        dispatch.grid([tokens, rows.div_ceil(group_rows), b2 * b3], product.work())
    }

    fn tiled(&self, product: &Product, all_tokens: usize) -> Dispatch {
        let units = self.capabilities.features.cooperative_matrix;
        let (dispatch, tile) = match units
            .filter(|_| uses_matrix_units(self.capabilities, &product.matrix.layout, all_tokens))
        {
            Some(units) => {
                let mut dispatch = self.operands(Template::MatMulCooperative, product);
                dispatch.kernel.subgroup_size = Some(units.subgroup_size);
                (
                    dispatch
                        .define("UNIT", units.tile as usize)
                        .define("SUBGROUP", units.subgroup_size as usize),
                    4 * units.tile as usize,
                )
            }
            None => (self.operands(Template::MatMul, product), TILE),
        };
        let [rows, tokens, b2, b3] = product.output.layout.shape;
        dispatch.grid([tokens.div_ceil(tile), rows.div_ceil(tile), b2 * b3], product.work())
    }

    /// What all three kernels share.
    fn operands(&self, template: Template, product: &Product) -> Dispatch {
        let ([rows, tokens, b2, b3], [width, _, a2, a3]) =
            (product.output.layout.shape, product.matrix.layout.shape);
        let rank = if b2 * b3 > 1 { 4 } else { 2 };
        let mut dispatch = self
            .begin(template)
            .flag("RAGGED", !width.is_multiple_of(32))
            .flag("GATED", product.up.is_some())
            .flag("ADD", product.addend.is_some())
            .read("matrix", &product.matrix, rank)
            .read("x", &product.x, rank)
            .write("output", &product.output, rank);
        for (name, view) in [("up", &product.up), ("addend", &product.addend)] {
            if let Some(view) = view {
                dispatch = dispatch.read(name, view, rank);
            }
        }
        let sizes = [
            ("width", width),
            ("rows", rows),
            ("tokens", tokens),
            ("planes", b2),
            ("served2", b2 / a2),
            ("served3", b3 / a3),
        ];
        sizes.into_iter().fold(dispatch, |dispatch, (name, size)| dispatch.argument(name, size))
    }
}
