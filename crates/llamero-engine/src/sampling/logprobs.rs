//! What the model itself thinks of a token, before any sampling setting.

use super::Error;
use super::scan::Row;

/// The natural logarithms of probabilities at one position.
#[derive(Clone, Debug, PartialEq)]
pub struct Logprobs {
    /// That of the token which is there.
    pub own: f32,
    /// The likeliest tokens, each with its own.
    pub top: Vec<(u32, f32)>,
}

impl Logprobs {
    /// Those of `token` and of the `count` likeliest.
    pub fn of(logits: &[f32], token: u32, count: usize) -> Result<Self, Error> {
        let (row, mut best) = (Row { logits, overrides: &[] }, Vec::new());
        row.best(count.clamp(1, logits.len().max(1)), &mut best)?;
        let largest = best.first().ok_or(Error::NoCandidate)?.logit;
        let total = f64::from(largest) + row.mass(largest).ln();
        let logprob = |logit: f32| (f64::from(logit) - total) as f32;
        let own =
            *logits.get(token as usize).ok_or(Error::UnknownToken { token, vocabulary: logits.len() })?;
        Ok(Self {
            own: logprob(own),
            top: best.iter().take(count).map(|best| (best.token, logprob(best.logit))).collect(),
        })
    }
}
