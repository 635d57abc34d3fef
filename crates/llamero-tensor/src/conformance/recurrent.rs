//! Cases for the recurrent ops: each pair together, and either half alone.

use super::{Fixture, Suite};
use crate::{DeltaInputs, ErrorKind, Result, SlotTable, Tensor};

/// A run's tokens, its source slot and its target slot.
type Run = (usize, i32, i32);

const SLOTS: usize = 6;

const BATCHES: [&[Run]; 4] = [
    &[(1, 2, 2)],
    &[(1, 5, 5), (1, -1, 0), (1, 1, 3)],
    &[(2, 4, 4), (37, 0, 5), (3, -1, 1), (1, 0, 2), (4, 3, 3)],
    &[(70, -1, 3)],
];

pub(super) fn run(suite: &mut Suite) {
    for (channels, taps) in [(1, 2), (70, 4), (300, 9)] {
        for batch in BATCHES {
            let name = format!("causal conv {channels}x{taps}, runs {batch:?}");
            pair(suite, &name, |f| conv(f, channels, taps, batch));
        }
    }
    suite.check_each("causal conv of real size", |f| conv(f, 8192, 4, &[(2, 1, 1), (1, 0, 2)]));

    for widths in [[1, 1, 1, 1], [20, 7, 2, 2], [72, 16, 6, 2]] {
        for batch in BATCHES {
            let name = format!("delta rule {widths:?}, runs {batch:?}");
            pair(suite, &name, |f| delta(f, widths, SLOTS, batch));
        }
    }
    for batch in [&[(1, 1, 1)][..], &[(11, 0, 1), (2, -1, 2)]] {
        let name = format!("delta rule of real size, runs {batch:?}");
        suite.check_each(name, |f| delta(f, [128, 128, 2, 1], 3, batch));
    }
    suite.check_each("delta rule with wide heads", |f| delta(f, [256, 256, 1, 1], 1, &[(3, 0, 0)]));

    for (source, target) in [(-2, 0), (SLOTS as i32, 0), (0, -1), (0, SLOTS as i32)] {
        let batch = [(2, 1, 1), (1, source, target)];
        for half in 0..2 {
            let name = format!("half {half} from slot {source} to {target} of {SLOTS}");
            suite.check_refused(format_args!("causal conv, {name}"), ErrorKind::OutOfRange, |f| {
                Ok(conv(f, 8, 4, &batch)?[half].clone())
            });
            suite.check_refused(format_args!("delta rule, {name}"), ErrorKind::OutOfRange, |f| {
                Ok(delta(f, [8, 8, 1, 1], SLOTS, &batch)?[half].clone())
            });
        }
    }
}

/// `build` gives the outputs and the new state.
fn pair(suite: &mut Suite, name: &str, build: impl Fn(&mut Fixture) -> Result<[Tensor; 2]>) {
    suite.check_each(name, &build);
    suite.check(format_args!("{name}, the state alone"), |f| build(f).map(|[_, state]| state));
    suite.check_each(format_args!("{name}, the outputs alone"), |f| {
        let [outputs, state] = build(f)?;
        // The state's bytes under no op: they must stay as they were.
        let at = state.storage_location()?;
        Ok([outputs, Tensor::in_buffer(&at.buffer, at.offset, state.dtype(), &state.shape())?])
    });
}

fn slot_table(f: &Fixture, batch: &[Run]) -> Result<SlotTable> {
    let column = |slot: fn(&Run) -> i32| {
        let slots = Vec::from_iter(batch.iter().flat_map(|run| std::iter::repeat_n(slot(run), run.0)));
        f.values(&slots, &[slots.len()])
    };
    Ok(SlotTable { sources: column(|run| run.1)?, targets: column(|run| run.2)? })
}

fn conv(f: &mut Fixture, channels: usize, taps: usize, batch: &[Run]) -> Result<[Tensor; 2]> {
    let slots = slot_table(f, batch)?;
    let x = f.random(&[channels + 5, slots.targets.elements()])?.slice(0, 3..channels + 3)?;
    let (kernel, history) = (f.random(&[channels, taps])?, f.random(&[channels, taps - 1, SLOTS])?);
    x.causal_conv(&kernel, &history, &slots).map(Into::into)
}

/// Queries, keys and values are views of one tensor, as they are after a convolution.
fn delta(f: &mut Fixture, widths: [usize; 4], slot_count: usize, batch: &[Run]) -> Result<[Tensor; 2]> {
    let ([value_width, key_width, heads, key_heads], slots) = (widths, slot_table(f, batch)?);
    let (tokens, all_keys) = (slots.targets.elements(), key_width * key_heads);
    // The rule is stable for keys of about unit length.
    let bound = (3.0 / key_width as f32).sqrt().min(1.0);
    let joined = f.between(-bound..bound, &[2 * all_keys + value_width * heads, tokens])?;
    let part = |first: usize, width: usize, heads: usize| {
        joined.view(&[width, heads, tokens], &[4 * width, joined.strides()[1]], 4 * first)
    };
    let inputs = DeltaInputs {
        queries: part(0, key_width, key_heads)?,
        keys: part(all_keys, key_width, key_heads)?,
        values: part(2 * all_keys, value_width, heads)?,
        decays: f.between(-0.3..0.0, &[heads + 1, tokens])?.slice(0, 1..heads + 1)?,
        rates: f.between(0.0..1.0, &[heads, tokens])?,
    };
    let memory = f.between(-bound..bound, &[value_width, key_width, heads, slot_count])?;
    memory.delta_rule(&inputs, &slots).map(Into::into)
}
