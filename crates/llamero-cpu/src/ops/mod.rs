//! The ops other than matmul, attention and recurrent layers.

mod arrange;
mod blend;
mod elementwise;
mod functions;
mod norm;
mod reduce;
mod rope;
mod rows;
mod window;

use llamero_tensor::{Error, ErrorKind, Op, Result};

use crate::arena::Frame;
use crate::pool::Pool;
use crate::simd::Simd;
pub(crate) use elementwise::gate;
pub(crate) use norm::rms_norm_row;
pub(crate) use rows::{checked_index, lookup};

pub(crate) fn run<S: Simd>(s: S, op: Op, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    match op {
        Op::Copy => arrange::copy(s, frame, pool),
        Op::Concat { dim } => arrange::concat(dim, frame, pool),
        Op::Pad { before } => arrange::pad(before, frame, pool),
        Op::CausalMask { past, fill } => arrange::causal_mask(past, fill, frame, pool),
        Op::Unary(op) => frame.map(s, pool, |[input], output| elementwise::unary(s, op, input, output)),
        Op::Binary(op) => elementwise::binary(s, op, frame, pool),
        Op::Gated(activation) => {
            frame.map(s, pool, |[gates, up], output| gate(s, activation, gates, up, output))
        }
        Op::RmsNorm { epsilon } => norm::rms_norm(s, epsilon, frame, pool),
        Op::LayerNorm { epsilon } => norm::layer_norm(s, epsilon, frame, pool),
        Op::L2Norm { epsilon } => norm::l2_norm(s, epsilon, frame, pool),
        Op::Softmax { scale } => norm::softmax(s, scale, frame, pool),
        Op::Reduce(op) => reduce::reduce(s, op, frame, pool),
        Op::Argsort(order) => reduce::argsort(s, order, frame, pool),
        Op::Unfold { size, sliding } => window::unfold(s, size, sliding, frame, pool),
        Op::Pool { pooling, size, sliding } => window::pooling(s, pooling, size, sliding, frame, pool),
        Op::Blend => blend::blend(s, frame, pool),
        Op::GetRows => rows::get(s, frame, pool),
        Op::SetRows => rows::set(s, frame, pool),
        Op::RopeTable { magnitude } => rope::table(s, magnitude, frame, pool),
        Op::Rope(style) => rope::rotate(s, style, frame, pool),
        _ => Err(no_kernel(op)),
    }
}

fn no_kernel(op: impl std::fmt::Debug) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("the CPU has no kernel for {op:?}"))
}
