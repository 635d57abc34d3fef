//! Sampling settings and their ranges.

use super::Error;

/// How tokens are chosen. The names, meanings and defaults are llama.cpp's.
#[derive(Debug, Clone, PartialEq)]
pub struct SamplingParams {
    /// Divides the logits that pass the filters. At 0 or below, the likeliest token is taken.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens. 0 keeps all.
    pub top_k: usize,
    /// Keeps the likeliest tokens until their probabilities add up to this. 1 keeps all.
    pub top_p: f32,
    /// Drops tokens less likely than this fraction of the likeliest. 0 keeps all.
    pub min_p: f32,
    /// Divides the positive logit of a recent token, and multiplies a negative one. 1 is off.
    pub repeat_penalty: f32,
    /// How many tokens count as recent. 0 turns the penalties off; `usize::MAX` is the whole sequence.
    pub repeat_last_n: usize,
    /// Subtracted once from the logit of a recent token.
    pub presence_penalty: f32,
    /// Subtracted from a token's logit for each of its recent occurrences.
    pub frequency_penalty: f32,
    /// Makes the choices repeatable. With `None`, a seed is picked at random.
    pub seed: Option<u64>,
    /// Amounts added to tokens' logits before anything else. Negative infinity bans a token.
    pub logit_bias: Vec<(u32, f32)>,
}

impl Default for SamplingParams {
    fn default() -> Self {
        Self {
            temperature: 0.8,
            top_k: 40,
            top_p: 0.95,
            min_p: 0.05,
            repeat_penalty: 1.0,
            repeat_last_n: 64,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            seed: None,
            logit_bias: Vec::new(),
        }
    }
}

impl SamplingParams {
    pub(super) fn validate(&self) -> Result<(), Error> {
        let check = |name, value, expected, valid: fn(f32) -> bool| {
            if valid(value) { Ok(()) } else { Err(Error::InvalidParameter { name, expected, value }) }
        };
        let fraction = |value| (0.0..=1.0).contains(&value);
        check("temperature", self.temperature, "finite", f32::is_finite)?;
        check("top_p", self.top_p, "from 0 to 1", fraction)?;
        check("min_p", self.min_p, "from 0 to 1", fraction)?;
        check("repeat_penalty", self.repeat_penalty, "finite and above 0", |v| v.is_finite() && v > 0.0)?;
        check("presence_penalty", self.presence_penalty, "finite", f32::is_finite)?;
        check("frequency_penalty", self.frequency_penalty, "finite", f32::is_finite)?;
        for &(_, bias) in &self.logit_bias {
            check("logit_bias", bias, "finite or -inf", |v| v < f32::INFINITY)?;
        }
        Ok(())
    }

    pub(super) fn penalizes(&self) -> bool {
        self.repeat_penalty != 1.0 || self.presence_penalty != 0.0 || self.frequency_penalty != 0.0
    }
}
