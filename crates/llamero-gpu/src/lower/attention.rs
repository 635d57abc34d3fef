//! Attention over paged state. With few queries the context is split over workgroups, and a second kernel merges them.

use llamero_tensor::backend::{Layout, Node};
use llamero_tensor::{DType, PAGE_TOKENS, Result};

use super::{Lowering, SCRATCH_BYTES, bindable_count, is_bindable, is_readable, pieces};
use crate::capabilities::{Capabilities, MAX_GROUPS};
use crate::dispatch::{Template, View};

/// Keys that a workgroup scores at once: one for each thread.
const TILE_KEYS: usize = 64;
/// Queries that share each load of a key or value.
const TILE_QUERIES: usize = 16;
/// Four values for each thread. A wider head takes eight, and half as many queries.
const NARROW_WIDTH: usize = 4 * TILE_KEYS;
const MAX_WIDTH: usize = 2 * NARROW_WIDTH;
/// Workgroups that keep a large GPU busy.
const WANTED_GROUPS: usize = 512;
/// The merge in CUDA has a lane for each.
const MAX_SPLITS: usize = 32;

pub(super) fn supports(capabilities: &Capabilities, node: &Node) -> bool {
    let fits = |(index, layout): (usize, &Layout)| match index {
        1 | 2 => {
            is_readable(layout) && layout.shape[0] <= MAX_WIDTH && bindable_count(capabilities, layout, 2) > 0
        }
        _ => is_bindable(capabilities, layout),
    };
    node.operands().map(|operand| &operand.layout).enumerate().all(fits)
        && node.output.layout.shape[1] <= MAX_GROUPS
}

impl Lowering<'_> {
    pub(super) fn attention(&mut self, node: &Node, scale: f32, window: Option<usize>) -> Result<()> {
        let ([queries, keys, values, positions, starts, pages], output) =
            (self.inputs(node)?, self.view(&node.output)?);
        let ([key_width, cells, kv_heads, _], [value_width, heads, tokens, _]) =
            (keys.layout.shape, output.layout.shape);
        let sinks = node.inputs.get(6).map(|sinks| self.view(sinks)).transpose()?;
        let most_rows =
            if key_width.max(value_width) > NARROW_WIDTH { TILE_QUERIES / 2 } else { TILE_QUERIES };
        // The keys that a tile of neighbouring queries can see.
        let seen = window.map_or(cells, |window| cells.min(window.saturating_add(TILE_QUERIES)));
        let group = heads / kv_heads;
        let most_heads = [&keys, &values]
            .map(|state| bindable_count(self.capabilities, &state.layout, 2))
            .into_iter()
            .fold(kv_heads, usize::min);
        // Lengths are data, so the worst case stands in for them.
        let token_work = 2 * (key_width + value_width) * seen * most_heads * group;
        let tile_tokens = TILE_QUERIES.div_ceil(group);
        let most_tokens = (self.capabilities.most_work() / token_work / tile_tokens * tile_tokens)
            .max(tile_tokens)
            .min(MAX_GROUPS / group);

        for kv_range in pieces(0..kv_heads, most_heads) {
            for token_range in pieces(0..tokens, most_tokens) {
                let head_range = kv_range.start * group..kv_range.end * group;
                let part = |view: &View| view.slice(1, head_range.clone()).slice(2, token_range.clone());
                let (output, query_count) = (part(&output), token_range.len() * group);
                let rows = query_count.next_power_of_two().min(most_rows);
                let tiles = query_count.div_ceil(rows);
                // A partial result is its values, its largest score and the sum of its weights.
                let [_, heads, tokens, _] = output.layout.shape;
                let splits = (WANTED_GROUPS / (tiles * kv_range.len()))
                    .min(
                        SCRATCH_BYTES.min(self.capabilities.limits.reach())
                            / (4 * (value_width + 2) * heads * tokens),
                    )
                    .min(seen.div_ceil(2 * TILE_KEYS))
                    .clamp(1, MAX_SPLITS);
                let layout = Layout::contiguous(DType::F32, &[value_width + 2, heads, tokens, splits])?;
                let partials = View { buffer: self.workspace.scratch.clone(), layout };

                let mut attend = self
                    .begin(Template::Attention)
                    .define("KEY_WIDTH", key_width)
                    .define("VALUE_WIDTH", value_width)
                    .define("COLUMNS", value_width.div_ceil(4).next_power_of_two().min(TILE_KEYS))
                    .define("ROWS", rows)
                    .define("PAGE", PAGE_TOKENS)
                    .flag("SPLIT", splits > 1)
                    .flag("SINKS", sinks.is_some())
                    .read("queries", &part(&queries), 3)
                    .read("keys", &keys.slice(2, kv_range.clone()), 3)
                    .read("values", &values.slice(2, kv_range.clone()), 3)
                    .read("positions", &positions.slice(0, token_range.clone()), 1)
                    .read("starts", &starts.slice(0, token_range.clone()), 1)
                    .read("pages", &pages, 1)
                    .write("output", if splits > 1 { &partials } else { &output }, 4)
                    .argument("query_count", query_count)
                    .argument("group", group)
                    .argument("listed", pages.layout.shape[0])
                    .argument("page_count", cells / PAGE_TOKENS)
                    .argument("splits", splits)
                    .argument("window", window.unwrap_or(usize::MAX).min(u32::MAX as usize))
                    .float("scale", scale);
                if let Some(sinks) = &sinks {
                    attend = attend.read("sinks", &sinks.slice(0, head_range), 1);
                }
                self.dispatches.push(attend.grid([tiles, kv_range.len(), splits], token_work * tokens));
                if splits > 1 {
                    let merge = self
                        .begin(Template::AttentionMerge)
                        .read("partials", &partials, 4)
                        .write("output", &output, 3);
                    let merge = merge.argument("width", value_width).argument("splits", splits);
                    self.dispatches.push(merge.grid([heads, tokens, 1], layout.elements()));
                }
            }
        }
        Ok(())
    }
}
