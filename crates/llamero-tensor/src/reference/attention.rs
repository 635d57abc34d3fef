//! The definitions of rotary embeddings and attention.

use super::array::{Array, dot, index};
use super::rows::softmax;
use crate::{PAGE_TOKENS, Result, RopeStyle};

pub(super) fn rope_table(
    positions: &Array,
    frequencies: &Array,
    magnitude: f32,
    shape: [usize; 4],
) -> Result<Array> {
    let pairs = frequencies.shape[0];
    Array::from_fn(shape, |[i, token, ..]| {
        // Models were trained with the angle rounded to f32.
        let angle = f64::from(positions.values[token] as f32 * frequencies.values[i % pairs] as f32);
        f64::from(magnitude) * if i < pairs { angle.cos() } else { angle.sin() }
    })
}

pub(super) fn rope(x: &Array, table: &Array, style: RopeStyle) -> Result<Array> {
    let pairs = table.shape[0] / 2;
    Array::from_rows(x.shape, |[head, token, batch]| {
        let (mut row, (cos, sin)) =
            (x.row([head, token, batch]).to_vec(), table.row([token, 0, 0]).split_at(pairs));
        for i in 0..pairs {
            let (a, b) = match style {
                RopeStyle::Adjacent => (2 * i, 2 * i + 1),
                RopeStyle::Halves => (i, i + pairs),
            };
            (row[a], row[b]) = (row[a] * cos[i] - row[b] * sin[i], row[a] * sin[i] + row[b] * cos[i]);
        }
        Ok(row)
    })
}

pub(super) fn paged(
    [queries, keys, values]: [&Array; 3],
    [positions, starts, pages]: [&Array; 3],
    (scale, window, sinks): (f32, Option<usize>, Option<&Array>),
    shape: [usize; 4],
) -> Result<Array> {
    let (listed, group) = (pages.shape[0], queries.shape[1] / keys.shape[2]);
    Array::from_rows(shape, |[head, token, _]| {
        let start = index(starts.values[token], listed, "page list start")?;
        let last = index(positions.values[token], (listed - start) * PAGE_TOKENS, "position")?;
        let mut rows = Vec::new();
        for position in window.map_or(0, |window| (last + 1).saturating_sub(window))..=last {
            let page =
                index(pages.values[start + position / PAGE_TOKENS], keys.shape[1] / PAGE_TOKENS, "page")?;
            rows.push([page * PAGE_TOKENS + position % PAGE_TOKENS, head / group, 0]);
        }
        let query = queries.row([head, token, 0]);
        let scores = rows.iter().map(|&row| f64::from(scale) * dot(query, keys.row(row)));
        let weights = softmax(scores.chain(sinks.map(|sinks| sinks.values[head])).collect());
        Ok((0..shape[0])
            .map(|i| rows.iter().zip(&weights).map(|(&row, w)| w * values.row(row)[i]).sum())
            .collect())
    })
}
