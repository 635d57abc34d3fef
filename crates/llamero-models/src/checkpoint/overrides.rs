//! Settings that the user gives in place of the file's.

use super::{ARCHITECTURE, Checkpoint, Error};

const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";

/// How positions are stretched to reach a longer context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RopeScaling {
    /// Not at all.
    None,
    /// All frequencies alike.
    Linear,
    /// Only the low frequencies.
    Yarn,
}

/// Changes to a model's rotary embedding. What is `None` stays as the file has it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct RopeOptions {
    /// The kind of scaling.
    pub scaling: Option<RopeScaling>,
    /// How many times longer the context becomes.
    pub factor: Option<f32>,
    /// The base of the frequencies.
    pub base: Option<f32>,
    /// The context that the model was trained for before it was stretched.
    pub original_context: Option<usize>,
    /// How far YaRN keeps the high frequencies, from 0 to 1.
    pub yarn_extrapolation: Option<f32>,
    /// Multiplies the length of turned queries and keys.
    pub attention_factor: Option<f32>,
    /// YaRN keeps pairs that turn more often than this within the original context.
    pub yarn_beta_fast: Option<f32>,
    /// It fully slows those that turn less often than this.
    pub yarn_beta_slow: Option<f32>,
}

impl Checkpoint {
    /// Replaces the file's RoPE settings by those given. A factor also lengthens the model's context.
    pub fn override_rope(&mut self, options: &RopeOptions) -> Result<(), Error> {
        let key = self.setting_keys()?;
        let trained = self.metadata.optional::<usize>(&key("context_length"))?.unwrap_or(0);
        let original = options.original_context.or(self.metadata.optional(&key(ORIGINAL_CONTEXT))?);
        let stated = self.metadata.optional::<&str>(&key("rope.scaling.type"))?;
        // A file with linear scaling states only the length that it was stretched to.
        let stretch = self.metadata.optional::<f32>(&key("rope.scaling.factor"))?;
        let stretch = stretch.filter(|&factor| factor > 1.0 && stated == Some("linear"));
        let original = original.or(stretch.map(|factor| (trained as f32 / factor) as usize));
        let scaling =
            options.scaling.or((options.factor.is_some() && matches!(stated, Some("none" | "longrope")))
                .then_some(RopeScaling::Linear));

        if options.factor.is_some() || options.original_context.is_some() {
            self.metadata.insert(key(ORIGINAL_CONTEXT), original.unwrap_or(trained));
        }
        if let Some(factor) = options.factor.filter(|_| scaling != Some(RopeScaling::None)) {
            let stretched = (original.unwrap_or(trained) as f64 * f64::from(factor)).min(i32::MAX.into());
            let is_rotary = self.info("position_embd.weight").is_none();
            self.metadata
                .insert(key("context_length"), trained.max(if is_rotary { stretched as usize } else { 0 }));
        }
        if let Some(scaling) = scaling {
            self.metadata.insert(key("rope.scaling.type"), format!("{scaling:?}").to_lowercase().as_str());
        }
        let magnitude = self.metadata.optional::<f32>(&key("rope.scaling.attn_factor"))?.unwrap_or(1.0);
        for (name, value) in [
            ("rope.freq_base", options.base),
            ("rope.scaling.factor", options.factor),
            ("rope.scaling.attn_factor", options.attention_factor.map(|factor| factor * magnitude)),
            ("rope.scaling.yarn_ext_factor", options.yarn_extrapolation),
            ("rope.scaling.yarn_beta_fast", options.yarn_beta_fast),
            ("rope.scaling.yarn_beta_slow", options.yarn_beta_slow),
        ] {
            value.into_iter().for_each(|value| self.metadata.insert(key(name), value));
        }
        if *options != RopeOptions::default() && self.info("position_embd.weight").is_some() {
            tracing::warn!("the RoPE options are ignored, since this model has learned positions");
        }
        Ok(())
    }

    /// Says that no sequence will be longer than `context`. Within its original context, Phi-3 turns by other factors.
    pub fn limit_context(&mut self, context: usize) -> Result<(), Error> {
        let key = self.setting_keys()?;
        let original = self.metadata.optional::<usize>(&key(ORIGINAL_CONTEXT))?;
        if let Some(original) = original.filter(|&original| context <= original)
            && self.info("rope_factors_short.weight").is_some()
        {
            self.metadata.insert(key("context_length"), original);
        }
        Ok(())
    }

    fn setting_keys(&self) -> Result<impl Fn(&str) -> String + use<>, Error> {
        let architecture = self.metadata.required::<&str>(ARCHITECTURE)?.to_owned();
        Ok(move |key: &str| format!("{architecture}.{key}"))
    }
}
