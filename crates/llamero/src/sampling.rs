//! Sampling settings.

use llamero_engine::sampling::SamplingParams;

/// How a reply's tokens are chosen. The meanings and defaults are llama.cpp's.
///
/// The steps run in this order: logit bias, penalties, DRY, top-k, typical, top-p, min-p, XTC, temperature. A value
/// out of its range is an error when the reply starts.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Sampling(pub(crate) SamplingParams);

impl Sampling {
    /// Temperature 0.8, top-k 40, top-p 0.95, min-p 0.05, no penalties, and a random seed.
    pub fn new() -> Self {
        Self::default()
    }

    /// Always takes the likeliest token.
    pub fn greedy() -> Self {
        Self::new().temperature(0.0)
    }

    /// Higher is more varied. At 0 or below, the likeliest token is taken.
    pub fn temperature(self, temperature: f32) -> Self {
        Self(SamplingParams { temperature, ..self.0 })
    }

    /// Keeps this many of the likeliest tokens. 0 keeps all.
    pub fn top_k(self, top_k: usize) -> Self {
        Self(SamplingParams { top_k, ..self.0 })
    }

    /// Keeps the likeliest tokens until their probabilities add up to this. 1 keeps all.
    pub fn top_p(self, top_p: f32) -> Self {
        Self(SamplingParams { top_p, ..self.0 })
    }

    /// Drops tokens less likely than this fraction of the likeliest. 0 keeps all.
    pub fn min_p(self, min_p: f32) -> Self {
        Self(SamplingParams { min_p, ..self.0 })
    }

    /// Divides the positive logit of a recent token, and multiplies a negative one. 1 is off.
    pub fn repeat_penalty(self, repeat_penalty: f32) -> Self {
        Self(SamplingParams { repeat_penalty, ..self.0 })
    }

    /// How many tokens, the prompt's included, count as recent: 64 by default, `usize::MAX` for all.
    pub fn repeat_last_n(self, repeat_last_n: usize) -> Self {
        Self(SamplingParams { repeat_last_n, ..self.0 })
    }

    /// Subtracted once from the logit of a recent token.
    pub fn presence_penalty(self, presence_penalty: f32) -> Self {
        Self(SamplingParams { presence_penalty, ..self.0 })
    }

    /// Subtracted from a token's logit for each of its recent occurrences.
    pub fn frequency_penalty(self, frequency_penalty: f32) -> Self {
        Self(SamplingParams { frequency_penalty, ..self.0 })
    }

    /// Keeps the tokens whose surprise is closest to the expected, up to this total probability. 1 keeps all.
    pub fn typical_p(self, typical_p: f32) -> Self {
        Self(SamplingParams { typical_p, ..self.0 })
    }

    /// How often XTC drops the likeliest tokens: 0 by default.
    pub fn xtc_probability(self, xtc_probability: f32) -> Self {
        Self(SamplingParams { xtc_probability, ..self.0 })
    }

    /// XTC drops all but the last of the tokens that are at least this likely: 0.1 by default.
    pub fn xtc_threshold(self, xtc_threshold: f32) -> Self {
        Self(SamplingParams { xtc_threshold, ..self.0 })
    }

    /// DRY's penalty on a token that would continue a repetition: 0 by default.
    pub fn dry_multiplier(self, dry_multiplier: f32) -> Self {
        Self(SamplingParams { dry_multiplier, ..self.0 })
    }

    /// What that grows by with each further token of the repetition: 1.75 by default.
    pub fn dry_base(self, dry_base: f32) -> Self {
        Self(SamplingParams { dry_base, ..self.0 })
    }

    /// Repetitions up to this long go free: 2 by default.
    pub fn dry_allowed_length(self, dry_allowed_length: usize) -> Self {
        Self(SamplingParams { dry_allowed_length, ..self.0 })
    }

    /// How many tokens DRY looks back over: all by default.
    pub fn dry_last_n(self, dry_last_n: usize) -> Self {
        Self(SamplingParams { dry_last_n, ..self.0 })
    }

    /// No repetition reaches across one of these: by default a line end, `:`, `"` and `*`.
    pub fn dry_breakers(self, breakers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(SamplingParams { dry_breakers: breakers.into_iter().map(Into::into).collect(), ..self.0 })
    }

    /// Adds `bias` to one token's logit. Negative infinity bans the token.
    pub fn logit_bias(mut self, token: u32, bias: f32) -> Self {
        self.0.logit_bias.push((token, bias));
        self
    }

    /// Makes the choices repeatable.
    pub fn seed(self, seed: u64) -> Self {
        Self(SamplingParams { seed: Some(seed), ..self.0 })
    }
}
