//! Flags that change what a model computes: LoRA adapters and RoPE scaling.

use std::path::PathBuf;

use llamero::{ModelOptions, RopeOptions, RopeScaling};

#[derive(clap::Args)]
#[command(next_help_heading = "Adapters and RoPE")]
pub struct Adaptation {
    /// A LoRA adapter in GGUF; repeat the flag, or separate several by commas
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    lora: Vec<PathBuf>,
    /// The same, with a strength other than 1
    #[arg(long, value_name = "PATH:SCALE", value_delimiter = ',', value_parser = scaled_adapter)]
    lora_scaled: Vec<(PathBuf, f32)>,
    /// How to stretch positions: none, linear or yarn
    #[arg(long, value_name = "KIND", value_parser = scaling)]
    rope_scaling: Option<RopeScaling>,
    /// How many times longer the context becomes
    #[arg(long, value_name = "N", value_parser = not_negative, overrides_with = "rope_freq_scale")]
    rope_scale: Option<f32>,
    /// One over --rope-scale
    #[arg(long, value_name = "N", value_parser = not_negative)]
    rope_freq_scale: Option<f32>,
    /// The base of the frequencies
    #[arg(long, value_name = "N", value_parser = not_negative)]
    rope_freq_base: Option<f32>,
    /// The context that the model was trained for before any stretching
    #[arg(long, value_name = "N")]
    yarn_orig_ctx: Option<usize>,
    /// How far YaRN keeps the high frequencies, from 0 to 1
    #[arg(long, value_name = "N", value_parser = finite)]
    yarn_ext_factor: Option<f32>,
    /// Multiplies the length of queries and keys
    #[arg(long, value_name = "N", value_parser = finite)]
    yarn_attn_factor: Option<f32>,
    /// Keep the pairs that turn more than N times in the original context
    #[arg(long, value_name = "N", value_parser = finite)]
    yarn_beta_fast: Option<f32>,
    /// Fully slow the pairs that turn less than N times in it
    #[arg(long, value_name = "N", value_parser = finite)]
    yarn_beta_slow: Option<f32>,
}

impl Adaptation {
    pub fn apply(&self, options: ModelOptions) -> ModelOptions {
        // In llama.cpp's commands, zero or a negative number asks for the file's own value.
        let given = |number: Option<f32>| number.filter(|&number| number > 0.0);
        let mut rope = RopeOptions::default();
        rope.scaling = self.rope_scaling;
        rope.factor = given(self.rope_scale).or(given(self.rope_freq_scale).map(f32::recip));
        rope.base = given(self.rope_freq_base);
        rope.original_context = self.yarn_orig_ctx.filter(|&tokens| tokens > 0);
        rope.yarn_extrapolation = self.yarn_ext_factor.filter(|&share| share >= 0.0);
        rope.attention_factor = given(self.yarn_attn_factor);
        rope.yarn_beta_fast = given(self.yarn_beta_fast);
        rope.yarn_beta_slow = given(self.yarn_beta_slow);

        let scaled = self.lora_scaled.iter().map(|(path, scale)| (path, *scale));
        let adapters = self.lora.iter().map(|path| (path, 1.0)).chain(scaled);
        adapters.fold(options.rope(rope), |options, (path, scale)| options.adapter(path, scale))
    }
}

fn scaled_adapter(text: &str) -> Result<(PathBuf, f32), &'static str> {
    let parsed = text.rsplit_once(':').and_then(|(path, scale)| Some((path.into(), finite(scale).ok()?)));
    parsed.ok_or("expected a path, a colon and a number, as in adapter.gguf:0.5")
}

fn scaling(text: &str) -> Result<RopeScaling, &'static str> {
    match text {
        "none" => Ok(RopeScaling::None),
        "linear" => Ok(RopeScaling::Linear),
        "yarn" => Ok(RopeScaling::Yarn),
        _ => Err("expected none, linear or yarn"),
    }
}

fn finite(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|number: &f32| number.is_finite()).ok_or("expected a number")
}

fn not_negative(text: &str) -> Result<f32, &'static str> {
    finite(text).ok().filter(|&number| number >= 0.0).ok_or("expected a number that is not negative")
}
