//! The definitions of the recurrent ops. Each gives its outputs, and leaves the new state in place.

use std::ops::Range;

use super::array::{Array, dot, index};
use crate::Result;

/// Calls `advance` with the tokens of each run and the state before it, and stores what it makes of that.
fn each_run(
    [sources, targets]: [&Array; 2],
    state: &mut Array,
    slots: usize,
    mut advance: impl FnMut(Range<usize>, &mut Vec<f64>),
) -> Result<()> {
    let (len, mut first) = (state.values.len() / slots, 0);
    for run in targets.values.chunk_by(|a, b| a == b) {
        let mut values = match sources.values[first] {
            -1.0 => vec![0.0; len],
            source => state.values[index(source, slots, "slot")? * len..][..len].to_vec(),
        };
        advance(first..first + run.len(), &mut values);
        state.values[index(run[0], slots, "slot")? * len..][..len].copy_from_slice(&values);
        first += run.len();
    }
    Ok(())
}

/// The inputs that each token sees, oldest first: `[channels, taps, tokens]`.
pub(super) fn conv_windows(x: &Array, slots: [&Array; 2], history: &mut Array) -> Result<Array> {
    let [channels, kept, slot_count, _] = history.shape;
    let mut values = Vec::new();
    each_run(slots, history, slot_count, |tokens, recent| {
        for token in tokens {
            recent.extend(x.row([token, 0, 0]));
            values.extend(&*recent);
            recent.drain(..channels);
        }
    })?;
    Ok(Array { shape: [channels, kept + 1, x.shape[1], 1], values })
}

pub(super) fn causal_conv(x: &Array, slots: [&Array; 2], kernel: &Array, history: &Array) -> Result<Array> {
    let windows = conv_windows(x, slots, &mut history.clone())?;
    Array::from_fn(x.shape, |[c, token, ..]| {
        (0..kernel.shape[1]).map(|tap| kernel.at([c, tap, 0, 0]) * windows.at([c, tap, token, 0])).sum()
    })
}

pub(super) fn delta_rule(inputs: &[Array; 7], memory: &mut Array) -> Result<Array> {
    let [queries, keys, values, decays, rates, sources, targets] = inputs;
    let [width, key_width, _, slots] = memory.shape;
    let mut outputs = Vec::new();
    each_run([sources, targets], memory, slots, |tokens, heads| {
        for token in tokens {
            for (head, matrix) in heads.chunks_mut(width * key_width).enumerate() {
                let (query, key) = (queries.row([head, token, 0]), keys.row([head, token, 0]));
                let [decay, rate] = [decays, rates].map(|gates| gates.at([head, token, 0, 0]));
                for (i, value) in values.row([head, token, 0]).iter().enumerate() {
                    let mut row = Vec::from_iter(matrix[i..].iter().step_by(width).map(|s| s * decay.exp()));
                    let correction = rate * (value - dot(&row, key));
                    row.iter_mut().zip(key).for_each(|(s, k)| *s += correction * k);
                    outputs.push(dot(&row, query));
                    // Rounded as it is stored, so that it does not matter where a batch ends.
                    matrix[i..]
                        .iter_mut()
                        .step_by(width)
                        .zip(row)
                        .for_each(|(old, new)| *old = f64::from(new as f32));
                }
            }
        }
    })?;
    Ok(Array { shape: values.shape, values: outputs })
}
