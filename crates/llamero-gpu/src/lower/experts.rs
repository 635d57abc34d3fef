//! Mixtures of experts, through the matmul kernels. A few choices are a matrix-vector product each. Many are first
//! sorted by expert on the device, into tiles.

use llamero_tensor::backend::{Layout, Node};
use llamero_tensor::fusion::{self, Finish, Group};
use llamero_tensor::{DType, Result};

use super::activation::Activation;
use super::epilogue::Epilogue;
use super::matmul::{MATVEC_TOKENS, Product, has_half_tiles, tile_side};
use super::tensor_cores::{SMALL_TILE, roundable_tokens};
use super::{Lowering, SCRATCH_BYTES, bindable_count, is_bindable, is_readable, pieces, row_slices};
use crate::capabilities::{Capabilities, MAX_GROUPS};
use crate::dispatch::{Dispatch, Template, View, is_repeated};

/// The sorting kernel counts in shared memory.
const MAX_SORTED_EXPERTS: usize = 2048;
/// The average number of tokens for each expert from which tiles are used, mostly empty though they are.
const TILED_LOAD: usize = 4;
/// Columns in a workgroup of the blend.
const BLEND_COLUMNS: usize = 64;

/// How one dispatch finds its experts.
#[derive(Clone)]
pub(super) struct Routing {
    /// The choices, or the tiles made of them.
    routes: View,
    /// The side of those tiles.
    tile: Option<usize>,
    /// The number of choices, or of tiles.
    pub items: usize,
    experts: usize,
    /// Rows from one expert to the next.
    pitch: usize,
    /// The first row that is bound.
    first: usize,
}

impl Routing {
    /// The columns that are computed, with those that only pad a tile.
    pub fn columns(&self) -> usize {
        self.items * self.tile.unwrap_or(1)
    }

    pub fn add_to(&self, dispatch: Dispatch, product: &Product) -> Dispatch {
        dispatch
            .flag("ROUTED", true)
            .define("TILE", self.tile.unwrap_or(0))
            .read("routes", &self.routes, 1)
            .argument("used", product.output.layout.shape[1])
            .argument("experts", self.experts)
            .argument("pitch", self.pitch)
            .argument("first", self.first)
            .argument("bound", product.matrix.layout.shape[1])
    }
}

pub(super) fn supports(capabilities: &Capabilities, node: &Node) -> bool {
    let (stack, [rows, used, ..]) = (&node.inputs[0].layout, node.output.layout.shape);
    let is_sliceable =
        |tall: Layout| is_bindable(capabilities, &tall) || capabilities.limits.slice_rows(&tall) > 0;
    is_readable(stack)
        && pitch(stack)
            .is_some_and(|pitch| pitch * stack.shape[2] < 1 << 30 && is_sliceable(tall(stack, pitch)))
        && rows.div_ceil(4).max(used) <= MAX_GROUPS
        && [&node.inputs[1], &node.output]
            .iter()
            .all(|side| bindable_count(capabilities, &side.layout, 2) > 0)
        && bindable_count(capabilities, &node.inputs[2].layout, 1) > 0
}

pub(super) fn supports_blend(capabilities: &Capabilities, node: &Node) -> bool {
    let layouts = node.operands().map(|operand| &operand.layout);
    node.output.layout.shape[0].div_ceil(BLEND_COLUMNS) <= MAX_GROUPS
        && blended_tokens(capabilities, layouts) > 0
}

pub(super) fn rounds_to_half(capabilities: &Capabilities, node: &Node) -> bool {
    is_tiled(node) && has_half_tiles(capabilities, &node.inputs[0].layout)
}

/// The longest group at the start of `nodes` that the kernels can compute without storing anything in between.
pub(super) fn group<'a>(capabilities: &Capabilities, nodes: &'a [Node]) -> Option<Group<'a>> {
    let mut group = fusion::routed(nodes)?;
    let first = &group.matmuls[0];
    let goes_along = |node: &Node| {
        let stack = &node.inputs[0].layout;
        is_bindable(capabilities, stack) && pitch(stack) == pitch(&first.inputs[0].layout)
    };
    group.finish = group.finish.filter(|(finish, _)| {
        matches!(finish, Finish::Gate(function) if Activation::new(*function).is_some())
            && !is_tiled(first)
            && group.matmuls.iter().all(goes_along)
    });
    Some(group)
}

pub(crate) fn is_tiled(node: &Node) -> bool {
    let (experts, [_, used, tokens, _]) = (node.inputs[0].layout.shape[2], node.output.layout.shape);
    tokens > MATVEC_TOKENS && used * tokens >= TILED_LOAD * experts && experts <= MAX_SORTED_EXPERTS
}

/// The rows from one expert of `stack` to the next, if that is a whole number.
fn pitch(stack: &Layout) -> Option<usize> {
    let ([_, rows, experts, _], [_, row, expert, _]) = (stack.shape, stack.strides);
    if experts == 1 { Some(rows) } else { expert.checked_div(row).filter(|pitch| pitch * row == expert) }
}

/// The experts as one matrix, which can be cut between any two rows.
fn tall(stack: &Layout, pitch: usize) -> Layout {
    let (mut tall, [width, rows, experts, _]) = (*stack, stack.shape);
    tall.shape = [width, (experts - 1) * pitch + rows, 1, 1];
    tall
}

/// The tokens that one dispatch can blend, given the results, the scores, the choices and the output.
fn blended_tokens<'a>(capabilities: &Capabilities, layouts: impl Iterator<Item = &'a Layout>) -> usize {
    layouts
        .zip([2, 1, 1, 1])
        .map(|(layout, dim)| bindable_count(capabilities, layout, dim))
        .fold(MAX_GROUPS, usize::min)
}

impl Lowering<'_> {
    pub(super) fn routed_matmuls(&mut self, group: &Group<'_>) -> Result<()> {
        match (group.finish, group.matmuls) {
            (Some((Finish::Gate(function), gated)), [gate, up]) => {
                let up = self.view(&up.inputs[0])?;
                self.routed(
                    gate,
                    Activation::new(function).map(|activation| (activation, up)),
                    self.view(&gated.output)?,
                )
            }
            _ => group.matmuls.iter().try_for_each(|node| self.routed(node, None, self.view(&node.output)?)),
        }
    }

    fn routed(&mut self, node: &Node, gate: Option<(Activation, View)>, output: View) -> Result<()> {
        let [stack, x, choices] = self.inputs(node)?;
        let (capabilities, [width, rows, experts, _], [_, used, tokens, _]) =
            (self.capabilities, stack.layout.shape, output.layout.shape);
        let pitch = pitch(&stack.layout).unwrap_or(rows);
        let as_tall = |view: &View| View { buffer: view.buffer.clone(), layout: tall(&view.layout, pitch) };
        let (matrix, gate) = (as_tall(&stack), gate.map(|(activation, up)| (activation, as_tall(&up))));
        let roundable = roundable_tokens(capabilities, &stack.layout, &x.layout, 2);
        let is_rounded = is_tiled(node) && roundable > 0;
        let tile = is_tiled(node)
            .then(|| if is_rounded { SMALL_TILE } else { tile_side(capabilities, &stack.layout) });

        // A choice takes at most four words of the routes: its entry, and a tile of its own.
        let most_choices = MAX_GROUPS.min(SCRATCH_BYTES.min(capabilities.limits.reach()) / 16);
        let token_work = 2 * (1 + usize::from(gate.is_some())) * width * rows * used;
        let most_tokens = [(&x, 2), (&output, 2), (&choices, 1)]
            .map(|(view, dim)| bindable_count(capabilities, &view.layout, dim))
            .into_iter()
            .chain(is_rounded.then_some(roundable))
            .fold((most_choices / used).min(capabilities.most_work() / token_work), usize::min)
            .max(1);

        // Equal pieces, so that none is left with nearly empty tiles.
        for token_range in pieces(0..tokens, tokens.div_ceil(tokens.div_ceil(most_tokens))) {
            let choices = choices.slice(1, token_range.clone());
            let (routes, items) = match tile {
                Some(tile) => self.sort_into_tiles(&choices, experts, tile)?,
                None => (choices, used * token_range.len()),
            };
            let x = x.slice(2, token_range.clone());
            let mut x = if is_rounded { self.round(&stack.layout, &x)? } else { x };
            if x.layout.shape[1] == 1 {
                x.layout.strides[1] = 0;
            }
            for bound in row_slices(capabilities, &matrix.layout) {
                let product = Product {
                    matrix: matrix.slice(1, bound.clone()),
                    gate: gate.clone(),
                    x: x.clone(),
                    addend: None,
                    output: output.slice(2, token_range.clone()),
                    routing: Some(Routing {
                        routes: routes.clone(),
                        tile,
                        items,
                        experts,
                        pitch,
                        first: bound.start,
                    }),
                };
                self.dispatches.push(match tile {
                    Some(side) if is_rounded => self.on_tensor_cores(&product, side),
                    Some(_) => self.tiled(&product),
                    None => self.matvec(&product, None),
                });
            }
        }
        Ok(())
    }

    /// The routes of `choices`, and the most tiles that they can have. A layer's matmuls share one sorting.
    fn sort_into_tiles(&mut self, choices: &View, experts: usize, tile: usize) -> Result<(View, usize)> {
        let pairs = choices.layout.elements();
        let tiles = (pairs + experts.min(pairs) * (tile - 1)) / tile;
        let layout = Layout::contiguous(DType::I32, &[3 * tiles + pairs])?;
        let routes = View { buffer: self.workspace.scratch.clone(), layout };
        let sort = self
            .begin(Template::Route)
            .define("TILE", tile)
            .define("MAX_EXPERTS", MAX_SORTED_EXPERTS)
            .read("choices", choices, 1)
            .write("routes", &routes, 1)
            .argument("pairs", pairs)
            .argument("used", choices.layout.shape[0])
            .argument("experts", experts)
            .argument("tiles", tiles)
            .grid([1; 3], pairs);
        if !is_repeated(self.dispatches, &sort) {
            self.dispatches.push(sort);
        }
        Ok((routes, tiles))
    }

    pub(super) fn blend(&mut self, node: &Node, epilogue: &Epilogue) -> Result<()> {
        let ([results, scores, choices], output) = (self.inputs(node)?, &epilogue.output);
        let [width, used, tokens, _] = results.layout.shape;
        let most_tokens = blended_tokens(self.capabilities, node.operands().map(|operand| &operand.layout));
        for range in pieces(0..tokens, most_tokens) {
            let blend = self
                .begin(Template::Blend)
                .read("results", &results.slice(2, range.clone()), 3)
                .read("scores", &scores.slice(1, range.clone()), 2)
                .read("choices", &choices.slice(1, range.clone()), 2)
                .write("output", &output.slice(1, range.clone()), 2)
                .argument("width", width)
                .argument("used", used)
                .argument("experts", scores.layout.shape[0]);
            let grid = [width.div_ceil(BLEND_COLUMNS), range.len(), 1];
            self.dispatches.push(epilogue.add_to(blend).grid(grid, 2 * width * used * range.len()));
        }
        Ok(())
    }
}
