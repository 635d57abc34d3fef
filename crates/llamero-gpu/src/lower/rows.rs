//! The ops that take one plain pass over their rows.

use llamero_tensor::backend::Node;
use llamero_tensor::{Binary, Error, ErrorKind, Op, Result, Unary};

use super::{Lowering, is_bindable, is_f32, is_readable, pieces};
use crate::capabilities::{Capabilities, MAX_GROUPS};
use crate::dispatch::{Dispatch, Template};

const THREADS: usize = 64;

/// The name under which the elementwise kernel knows `op`.
fn formula(op: Op) -> Option<&'static str> {
    match op {
        Op::Copy => Some("COPY"),
        Op::Binary(Binary::Add) => Some("SUM"),
        Op::Binary(Binary::Sub) => Some("DIFFERENCE"),
        Op::Binary(Binary::Mul) => Some("PRODUCT"),
        Op::Binary(Binary::Div) => Some("QUOTIENT"),
        Op::Gated(Unary::Silu) => Some("SWIGLU"),
        _ => None,
    }
}

pub(super) fn supports(capabilities: &Capabilities, node: &Node) -> bool {
    let all_bindable =
        |skip| node.operands().skip(skip).all(|operand| is_bindable(capabilities, &operand.layout));
    is_f32(&node.output.layout)
        && match node.op {
            Op::RmsNorm { .. } | Op::RopeTable { .. } => all_bindable(0),
            Op::GetRows => {
                let table = &node.inputs[0].layout;
                let sliceable = table.shape[2..] == [1, 1] && capabilities.limits.slice_rows(table) > 0;
                is_readable(table) && all_bindable(usize::from(sliceable))
            }
            op => {
                let is_float = |input: &llamero_tensor::backend::Operand| {
                    is_readable(&input.layout) && !input.layout.dtype.is_quantized()
                };
                formula(op).is_some() && all_bindable(0) && node.inputs.iter().all(is_float)
            }
        }
}

impl Lowering<'_> {
    pub(super) fn row_op(&mut self, node: &Node) -> Result<()> {
        let (first, output) = (self.view(&node.inputs[0])?, self.view(&node.output)?);
        let (layout, second) = (output.layout, node.inputs.get(1).map(|input| self.view(input)).transpose()?);
        // Each kernel numbers its workgroups, and finds its place in the output from that.
        let over_output = |dispatch: Dispatch, groups: usize| {
            let shape = (0..4).fold(dispatch, |dispatch, dim| {
                dispatch.argument(&format!("output_size{dim}"), layout.shape[dim])
            });
            shape
                .write("output", &output, 4)
                .grid([groups.min(MAX_GROUPS), groups.div_ceil(MAX_GROUPS), 1], layout.elements())
        };
        match (node.op, &second) {
            (Op::RmsNorm { epsilon }, gain) => {
                let norm = self
                    .begin(Template::RmsNorm)
                    .define("THREADS", THREADS)
                    .flag("SUBGROUPS", self.capabilities.features.subgroups);
                let norm = norm.flag("GAIN", gain.is_some()).read("x", &first, 4).float("epsilon", epsilon);
                self.dispatches.push(over_output(
                    gain.iter().fold(norm, |norm, gain| norm.read("gain", gain, 1)),
                    layout.rows(),
                ));
            }
            (Op::RopeTable { magnitude }, Some(frequencies)) => {
                let table = self.begin(Template::RopeTable).read("positions", &first, 1).read(
                    "frequencies",
                    frequencies,
                    1,
                );
                self.dispatches.push(over_output(table.float("magnitude", magnitude), layout.rows()));
            }
            (Op::GetRows, Some(indices)) => {
                let (limit, whole) = (first.layout.shape[1], is_bindable(self.capabilities, &first.layout));
                for rows in pieces(
                    0..limit,
                    if whole { limit } else { self.capabilities.limits.slice_rows(&first.layout) },
                ) {
                    let get = self
                        .begin(Template::GetRows)
                        .read("table", &first.slice(1, rows.clone()), 4)
                        .read("indices", indices, 3);
                    let get =
                        get.argument("first", rows.start).argument("end", rows.end).argument("limit", limit);
                    self.dispatches.push(over_output(get, layout.rows()));
                }
            }
            (op, _) => {
                let formula = formula(op).ok_or_else(|| {
                    Error::new(ErrorKind::Unsupported, format_args!("the GPU has no kernel for {op:?}"))
                })?;
                let mut map = self
                    .begin(Template::Elementwise)
                    .flag(formula, true)
                    .argument("output_stride0", layout.strides[0]);
                for (name, view) in
                    [("left", &first)].into_iter().chain(second.iter().map(|view| ("right", view)))
                {
                    map =
                        map.read(name, view, 4).argument(&format!("{name}_stride0"), view.layout.strides[0]);
                    map = (0..4).fold(map, |map, dim| {
                        map.argument(&format!("{name}_size{dim}"), view.layout.shape[dim])
                    });
                }
                self.dispatches.push(over_output(map, layout.elements().div_ceil(THREADS)));
            }
        }
        Ok(())
    }
}
