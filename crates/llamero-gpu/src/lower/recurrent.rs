//! The convolution and the delta rule. One kernel gives the outputs, stores the state, or does both.

use llamero_tensor::backend::Node;
use llamero_tensor::fusion::Scan;
use llamero_tensor::{Op, Result};

use super::epilogue::Epilogue;
use super::{Lowering, is_bindable};
use crate::capabilities::{Capabilities, MAX_GROUPS};
use crate::dispatch::{Dispatch, Template, View};

/// Channels in a workgroup of the convolution.
const CHANNELS: usize = 64;
/// Keys whose memory one thread of the delta rule holds.
const PART_KEYS: usize = 16;
/// The most threads in a workgroup that every device allows.
const MAX_THREADS: usize = 128;
/// Wider heads would leave a workgroup too few columns to fill a load.
const MAX_KEY_WIDTH: usize = 256;

pub(super) fn supports(capabilities: &Capabilities, node: &Node) -> bool {
    let [width, middle, tokens, _] = node.inputs[0].layout.shape;
    let fits = match node.op {
        Op::CausalConv | Op::KeepHistory => middle.max(width.div_ceil(CHANNELS)) <= MAX_GROUPS,
        _ => {
            let [value_width, heads, ..] = node.inputs[2].layout.shape;
            width <= MAX_KEY_WIDTH && value_width.max(heads).max(tokens) <= MAX_GROUPS
        }
    };
    fits && node.operands().all(|operand| is_bindable(capabilities, &operand.layout))
}

impl Lowering<'_> {
    pub(super) fn scan(&mut self, scan: &Scan<'_>, epilogue: &Epilogue) -> Result<()> {
        let inputs = scan.inputs.iter().map(|input| self.view(input)).collect::<Result<Vec<_>>>()?;
        let state = self.view(&scan.state)?;
        let is_conv = [scan.outputs, scan.keep]
            .into_iter()
            .flatten()
            .all(|node| matches!(node.op, Op::CausalConv | Op::KeepHistory));
        let (dispatch, rank) = match is_conv {
            true => (self.convolution(scan, &inputs, &state)?, 3),
            false => (self.delta_rule(&inputs, &state), 4),
        };
        let mut dispatch = dispatch
            .flag("OUTPUTS", scan.outputs.is_some())
            .flag("KEEP", scan.keep.is_some())
            .read("sources", &inputs[inputs.len() - 2], 1)
            .read("targets", &inputs[inputs.len() - 1], 1)
            .argument("tokens", inputs[inputs.len() - 1].layout.shape[0])
            .argument("slots", state.layout.shape[rank - 1]);
        if scan.outputs.is_some() {
            dispatch = epilogue.add_to(dispatch).write("output", &epilogue.output, rank - 1);
        }
        self.dispatches.push(match scan.keep {
            Some(_) => dispatch.write("state", &state, rank),
            None => dispatch.read("state", &state, rank),
        });
        Ok(())
    }

    fn convolution(&self, scan: &Scan<'_>, inputs: &[View], history: &View) -> Result<Dispatch> {
        let ([channels, tokens, ..], kept) = (inputs[0].layout.shape, history.layout.shape[1]);
        let dispatch = self
            .begin(Template::Convolve)
            .define("KEPT", kept)
            .read("x", &inputs[0], 2)
            .argument("channels", channels)
            .grid([channels.div_ceil(CHANNELS), tokens, 1], 2 * (kept + 1) * channels * tokens);
        Ok(match scan.outputs {
            Some(node) => dispatch.read("kernel", &self.view(&node.inputs[3])?, 2),
            None => dispatch,
        })
    }

    fn delta_rule(&self, inputs: &[View], memory: &View) -> Dispatch {
        let ([width, key_width, heads, slots], [_, key_heads, tokens, _]) =
            (memory.layout.shape, inputs[0].layout.shape);
        let parts = key_width.div_ceil(PART_KEYS);
        let columns = (MAX_THREADS / parts.next_power_of_two()).min(32);
        let dispatch = self
            .begin(Template::Delta)
            .define("KEY_WIDTH", key_width)
            .define("PARTS", parts)
            .define("COLUMNS", columns)
            .argument("width", width)
            .argument("key_heads", key_heads)
            .grid(
                [width.div_ceil(columns), heads, tokens.min(slots)],
                9 * width * key_width * heads * tokens,
            );
        let operands = [("queries", 3), ("keys", 3), ("values", 3), ("decays", 2), ("rates", 2)];
        operands
            .iter()
            .zip(inputs)
            .fold(dispatch, |dispatch, (&(name, rank), view)| dispatch.read(name, view, rank))
    }
}
