//! The definition of each op.

use super::array::{Array, dot, index};
use super::elementwise::{binary, unary};
use super::{attention, experts, recurrent, rows, window};
use crate::error::error;
use crate::{Op, Result, Tensor};

pub(super) fn evaluate(op: Op, inputs: &[Array], shape: [usize; 4]) -> Result<Array> {
    match (op, inputs) {
        (Op::Unary(op), [x]) => Array::from_fn(shape, |i| unary(op, x.at(i))),
        (Op::CausalMask { past, fill }, [x]) => {
            Array::from_fn(shape, |i| if i[0] > past + i[1] { f64::from(fill) } else { x.at(i) })
        }
        (Op::Binary(op), [a, b]) => Array::from_fn(shape, |i| binary(op, a.at(i), b.at(i))),
        (Op::Gated(activation), [gate, up]) => {
            Array::from_fn(shape, |i| unary(activation, gate.at(i)) * up.at(i))
        }
        (Op::RmsNorm { epsilon }, [x, weight @ ..]) => Array::from_rows(shape, |i| {
            let row = x.row(i);
            let rms = (dot(row, row) / row.len() as f64 + f64::from(epsilon)).sqrt();
            Ok((0..row.len()).map(|k| row[k] / rms * weight.first().map_or(1.0, |w| w.values[k])).collect())
        }),
        (Op::LayerNorm { epsilon }, [x]) => {
            Array::from_rows(shape, |i| Ok(rows::layer_norm(x.row(i), epsilon.into())))
        }
        (Op::L2Norm { epsilon }, [x]) => {
            Array::from_rows(shape, |i| Ok(rows::l2_norm(x.row(i), epsilon.into())))
        }
        (Op::Softmax { scale }, [x, mask @ ..]) => Array::from_rows(shape, |i| {
            let score = |k: usize| x.row(i)[k] * f64::from(scale) + mask.first().map_or(0.0, |m| m.row(i)[k]);
            Ok(rows::softmax((0..shape[0]).map(score).collect()))
        }),
        (Op::Reduce(op), [x]) => Array::from_rows(shape, |i| Ok(vec![rows::reduce(op, x.row(i))])),
        (Op::Argsort(order), [x]) => {
            Array::from_rows(shape, |i| Ok(rows::argsort(x.row(i), order, shape[0])))
        }
        (Op::Unfold { size, sliding }, [x]) => window::unfold(x, size, sliding, shape),
        (Op::Pool { pooling, size, sliding }, [x]) => window::pool(x, pooling, size, sliding, shape),
        (Op::MatMul, [matrix, x]) => Array::from_fn(shape, |[m, n, i2, i3]| {
            let served = |dim: usize| shape[dim] / matrix.shape[dim];
            dot(matrix.row([m, i2 / served(2), i3 / served(3)]), x.row([n, i2, i3]))
        }),
        (Op::GetRows, [table, indices]) => Array::from_rows(shape, |[n, i2, i3]| {
            Ok(table.row([index(indices.at([n, i2, i3, 0]), table.shape[1], "row")?, i2, i3]).to_vec())
        }),
        (Op::RopeTable { magnitude }, [positions, frequencies]) => {
            attention::rope_table(positions, frequencies, magnitude, shape)
        }
        (Op::Rope(style), [x, table]) => attention::rope(x, table, style),
        (
            Op::PagedAttention { scale, window },
            [queries, keys, values, positions, starts, pages, sinks @ ..],
        ) => attention::paged(
            [queries, keys, values],
            [positions, starts, pages],
            (scale, window, sinks.first()),
            shape,
        ),
        (Op::RoutedMatMul, [matrices, x, choices]) => experts::routed_matmul([matrices, x, choices], shape),
        (Op::Blend, [results, scores, choices]) => experts::blend([results, scores, choices], shape),
        (Op::CausalConv, [x, sources, targets, kernel, history]) => {
            recurrent::causal_conv(x, [sources, targets], kernel, history)
        }
        (Op::DeltaRule, [given @ .., memory]) => {
            recurrent::delta_rule(delta_inputs(given)?, &mut memory.clone())
        }
        _ => Err(error!(Invalid, "{op:?} does not take {} inputs", inputs.len())),
    }
}

/// The state that a recurrent op leaves.
pub(super) fn advance(inputs: &[Array], mut state: Array) -> Result<Array> {
    match inputs {
        [x, sources, targets] => recurrent::conv_windows(x, [sources, targets], &mut state)?,
        given => recurrent::delta_rule(delta_inputs(given)?, &mut state)?,
    };
    Ok(state)
}

fn delta_inputs(given: &[Array]) -> Result<&[Array; 7]> {
    given.try_into().map_err(|_| error!(Invalid, "the delta rule does not take {} inputs", given.len()))
}

pub(super) fn set_rows(target: &Tensor, rows: &Array, indices: &Array) -> Result<()> {
    let [width, limit, n2, n3] = target.shape();
    let indices =
        indices.values.iter().map(|&value| index(value, limit, "row")).collect::<Result<Vec<_>>>()?;
    for (n, at) in indices.into_iter().enumerate() {
        Array::from_fn([width, 1, n2, n3], |[i0, _, i2, i3]| rows.at([i0, n, i2, i3]))?
            .write(&target.slice(1, at..at + 1)?)?;
    }
    Ok(())
}
