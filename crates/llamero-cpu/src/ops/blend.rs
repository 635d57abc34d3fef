//! Summing the results of a token's experts.

use llamero_tensor::Result;

use super::checked_index;
use super::elementwise::update;
use crate::arena::Frame;
use crate::pool::Pool;
use crate::simd::Simd;

pub(super) fn blend<S: Simd>(s: S, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let (results, scores, choices) = (frame.input(0)?, frame.input(1)?, frame.input(2)?);
    let [width, used, ..] = results.layout.shape;
    frame.fill_rows(s, pool, width * used, |[token, ..], output, scratch| {
        let (scores, weights) = (scores.row::<f32>([token, 0, 0])?, scratch.get::<f32>(used)?);
        for (weight, &choice) in weights.iter_mut().zip(choices.row([token, 0, 0])?) {
            *weight = scores[checked_index(choice, scores.len(), "expert")?];
        }
        output.fill(0.0);
        if weights.iter().all(|&score| score == f32::NEG_INFINITY) {
            return Ok(());
        }
        let max = weights.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        weights.iter_mut().for_each(|weight| *weight = (*weight - max).exp());
        let total: f32 = weights.iter().sum();
        for (choice, share) in weights.iter().map(|weight| weight / total).enumerate() {
            update(s, output, results.row([choice, token, 0])?, |sum, result| sum + share * result);
        }
        Ok(())
    })
}
