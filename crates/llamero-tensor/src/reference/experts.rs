//! The definitions of the ops for mixtures of experts.

use super::array::{Array, dot, index};
use super::rows::softmax;
use crate::Result;

pub(super) fn routed_matmul([experts, x, choices]: [&Array; 3], shape: [usize; 4]) -> Result<Array> {
    Array::from_rows(shape, |[choice, token, _]| {
        let expert = index(choices.at([choice, token, 0, 0]), experts.shape[2], "expert")?;
        Ok((0..shape[0]).map(|m| dot(experts.row([m, expert, 0]), x.row([choice, token, 0]))).collect())
    })
}

pub(super) fn blend([results, scores, choices]: [&Array; 3], shape: [usize; 4]) -> Result<Array> {
    Array::from_rows(shape, |[token, ..]| {
        let score = |&expert| Ok(scores.row([token, 0, 0])[index(expert, scores.shape[0], "expert")?]);
        let weights = softmax(choices.row([token, 0, 0]).iter().map(score).collect::<Result<_>>()?);
        let sum = |m| weights.iter().enumerate().map(|(i, w)| w * results.at([m, i, token, 0])).sum();
        Ok((0..shape[0]).map(sum).collect())
    })
}
