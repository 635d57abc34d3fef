//! Rotary embeddings. Every kind of scaling comes down to one frequency per pair and one magnitude.

use std::f64::consts::TAU;

use llamero_tensor::{Result, RopeStyle, Tensor};

use crate::Error;
use crate::loader::Loader;

/// The divisors that Llama 3.1's scaling is stored as.
const DIVISORS: &str = "rope_freqs.weight";

pub(crate) struct Rope {
    frequencies: Tensor,
    magnitude: f32,
    style: RopeStyle,
}

/// The rotation of each token of a pass.
pub(crate) struct Rotation {
    table: Tensor,
    style: RopeStyle,
}

impl Rope {
    pub fn load(loader: &mut Loader<'_>, head_width: usize, style: RopeStyle) -> Result<Self, Error> {
        let rotated = loader.optional_setting("rope.dimension_count")?.unwrap_or(head_width);
        if rotated == 0 || rotated > head_width || !rotated.is_multiple_of(2) {
            return Err(Error::Settings(format!(
                "RoPE cannot rotate {rotated} of a head's {head_width} values"
            )));
        }
        let pairs = rotated / 2;
        let number = |key: &str| loader.optional_number(key).map(|value| value.map(f64::from));
        let base = number("rope.freq_base")?.unwrap_or(10_000.0);
        let factor = number("rope.scaling.factor")?
            .or(number("rope.scale_linear")?)
            .filter(|&f| f != 0.0)
            .unwrap_or(1.0);
        let mut magnitude = number("rope.scaling.attn_factor")?.unwrap_or(1.0);
        let mut frequencies: Vec<_> =
            (0..pairs).map(|pair| base.powf(-(pair as f64) / pairs as f64)).collect();

        match loader.optional_setting("rope.scaling.type")?.unwrap_or("linear") {
            "none" => {}
            "linear" => frequencies.iter_mut().for_each(|frequency| *frequency /= factor),
            "yarn" => {
                // A negative value asks for the default, which is 1.
                let extrapolation = loader.optional_setting::<f32>("rope.scaling.yarn_ext_factor")?;
                if let Some(share) = extrapolation.filter(|&share| share >= 0.0 && share != 1.0) {
                    tracing::warn!("the model's yarn_ext_factor of {share:?} is not applied");
                }
                let original = loader.optional_setting::<usize>("rope.scaling.original_context_length")?;
                let original = original.map_or_else(|| loader.context_length(), Ok)? as f64;
                // The pair that turns this many times over the original context.
                let pair_turning = |turns: f64| pairs as f64 * (original / (turns * TAU)).ln() / base.ln();
                let fast =
                    pair_turning(number("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0)).floor().max(0.0);
                let slow = pair_turning(number("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0))
                    .ceil()
                    .min(rotated as f64 - 1.0);
                for (pair, frequency) in frequencies.iter_mut().enumerate() {
                    let stretched = ((pair as f64 - fast) / (slow - fast).max(0.001)).clamp(0.0, 1.0);
                    *frequency *= 1.0 - stretched + stretched / factor;
                }
                magnitude *=
                    number("rope.scaling.yarn_attn_factor")?.unwrap_or(1.0 + 0.1 * factor.max(1.0).ln());
            }
            other => return Err(Error::Unsupported(format!("RoPE scaling of type {other:.32?}"))),
        }
        if loader.has(DIVISORS) {
            let divisors = loader.values(DIVISORS, pairs)?;
            frequencies
                .iter_mut()
                .zip(divisors)
                .for_each(|(frequency, divisor)| *frequency /= f64::from(divisor));
        }

        let frequencies: Vec<_> = frequencies.into_iter().map(|frequency| frequency as f32).collect();
        if !frequencies.iter().all(|frequency| frequency.is_finite()) {
            return Err(Error::Settings(format!(
                "RoPE base {base} and factor {factor} give no finite frequencies"
            )));
        }
        Ok(Self {
            frequencies: loader.constant("rope_frequencies", &frequencies)?,
            magnitude: magnitude as f32,
            style,
        })
    }

    pub fn at(&self, positions: &Tensor) -> Result<Rotation> {
        Ok(Rotation { table: positions.rope_table(&self.frequencies, self.magnitude)?, style: self.style })
    }
}

impl Rotation {
    pub fn apply(&self, heads: &Tensor) -> Result<Tensor> {
        heads.rope(&self.table, self.style)
    }
}
