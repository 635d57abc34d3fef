//! The ops other than matmul and attention.

mod elementwise;
mod norm;
mod rope;
mod rows;

use llamero_tensor::{Error, ErrorKind, Op, Result};

use crate::arena::Frame;
use crate::pool::Pool;
use crate::simd::Simd;
pub(crate) use elementwise::gate;
pub(crate) use norm::rms_norm_row;
pub(crate) use rows::{checked_index, lookup};

pub(crate) fn run<S: Simd>(s: S, op: Op, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    match op {
        Op::Copy => elementwise::copy(s, frame, pool),
        Op::Binary(op) => elementwise::binary(s, op, frame, pool),
        Op::Gated(activation) => {
            frame.map(s, pool, |[gates, up], output| gate(s, activation, gates, up, output))
        }
        Op::RmsNorm { epsilon } => norm::rms_norm(s, epsilon, frame, pool),
        Op::GetRows => rows::get(s, frame, pool),
        Op::SetRows => rows::set(s, frame, pool),
        Op::RopeTable { magnitude } => rope::table(s, magnitude, frame, pool),
        Op::Rope(style) => rope::rotate(s, style, frame, pool),
        _ => Err(Error::new(ErrorKind::Unsupported, format_args!("the CPU has no kernel for {op:?}"))),
    }
}
