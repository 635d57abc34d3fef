//! Sampling settings and their ranges.

use llamero_gguf::Metadata;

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
    /// Keeps the tokens whose surprise is closest to the expected, up to this total probability. 1 keeps all.
    pub typical_p: f32,
    /// How often XTC drops the likeliest tokens. 0 is off.
    pub xtc_probability: f32,
    /// XTC drops all but the last of the tokens that are at least this likely.
    pub xtc_threshold: f32,
    /// DRY's penalty on a token that would continue a repetition. 0 is off.
    pub dry_multiplier: f32,
    /// What that grows by with each further token of the repetition.
    pub dry_base: f32,
    /// Repetitions up to this long go free.
    pub dry_allowed_length: usize,
    /// How many tokens DRY looks back over; `usize::MAX` is the whole sequence.
    pub dry_last_n: usize,
    /// No repetition reaches across one of these.
    pub dry_breakers: Vec<String>,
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
            typical_p: 1.0,
            xtc_probability: 0.0,
            xtc_threshold: 0.1,
            dry_multiplier: 0.0,
            dry_base: 1.75,
            dry_allowed_length: 2,
            dry_last_n: usize::MAX,
            dry_breakers: ["\n", ":", "\"", "*"].map(str::to_owned).into(),
            seed: None,
            logit_bias: Vec::new(),
        }
    }
}

impl SamplingParams {
    /// The defaults, with what a model's file recommends in their place. Nonsense there is ignored, with a warning.
    pub fn recommended(metadata: &Metadata) -> Self {
        let mut params = Self::default();
        let key = |name: &str| format!("general.sampling.{name}");
        for (name, field) in [
            ("temp", &mut params.temperature),
            ("top_p", &mut params.top_p),
            ("min_p", &mut params.min_p),
            ("xtc_probability", &mut params.xtc_probability),
            ("xtc_threshold", &mut params.xtc_threshold),
            ("penalty_repeat", &mut params.repeat_penalty),
        ] {
            *field = metadata.optional(&key(name)).ok().flatten().unwrap_or(*field);
        }
        // A negative count stands for all.
        for (name, field) in [("top_k", &mut params.top_k), ("penalty_last_n", &mut params.repeat_last_n)] {
            let count = metadata.optional::<i32>(&key(name)).ok().flatten();
            *field = count.map_or(*field, |count| count.try_into().unwrap_or(usize::MAX));
        }
        let warn =
            |error: &Error| tracing::warn!("the model's recommended sampling settings are ignored: {error}");
        params.validate().inspect_err(warn).map_or_else(|_| Self::default(), |()| params)
    }

    /// Checks that each setting is within its range.
    pub fn validate(&self) -> Result<(), Error> {
        let check = |name, value, expected, valid: fn(f32) -> bool| {
            if valid(value) { Ok(()) } else { Err(Error::InvalidParameter { name, expected, value }) }
        };
        let fraction = |value| (0.0..=1.0).contains(&value);
        check("temperature", self.temperature, "finite", f32::is_finite)?;
        check("top_p", self.top_p, "from 0 to 1", fraction)?;
        check("min_p", self.min_p, "from 0 to 1", fraction)?;
        check("typical_p", self.typical_p, "from 0 to 1", fraction)?;
        check("xtc_probability", self.xtc_probability, "from 0 to 1", fraction)?;
        check("xtc_threshold", self.xtc_threshold, "from 0 to 1", fraction)?;
        check("dry_multiplier", self.dry_multiplier, "finite and at least 0", |v| v.is_finite() && v >= 0.0)?;
        check("dry_base", self.dry_base, "finite and at least 1", |v| v.is_finite() && v >= 1.0)?;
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
