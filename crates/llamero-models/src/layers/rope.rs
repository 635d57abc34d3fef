//! Rotary embeddings. Every kind of scaling comes down to one frequency per pair and one magnitude.

use std::f64::consts::TAU;

use llamero_tensor::backend::try_vec;
use llamero_tensor::{Result, RopeStyle, Tensor};

use super::Heads;
use crate::Error;
use crate::loader::Loader;

/// Far above any real head. A table of this length is computed from the settings alone.
const MAX_ROTATED: usize = 1 << 16;
/// The same for a context.
const MAX_TEMPERATURES: usize = 1 << 24;
const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";

pub(crate) struct Rope {
    frequencies: Tensor,
    magnitude: f32,
    style: RopeStyle,
    /// A factor for the queries at each position.
    temperatures: Option<Tensor>,
}

/// The rotation of each token of a pass.
pub(crate) struct Rotation {
    table: Tensor,
    style: RopeStyle,
    temperatures: Option<Tensor>,
}

impl Rope {
    /// For the heads of `block`, with the file's scaling.
    pub fn load(loader: &mut Loader<'_>, block: usize, style: RopeStyle) -> Result<Self, Error> {
        Self::load_with(loader, block, style, true)
    }

    /// `round_ramp` moves the ends of YaRN's ramp to whole pairs, unless the file says otherwise.
    pub fn load_with(
        loader: &mut Loader<'_>,
        block: usize,
        style: RopeStyle,
        round_ramp: bool,
    ) -> Result<Self, Error> {
        let mut turns = Turns::unscaled(loader, Heads::of(loader, block, None)?, "")?;
        let factor =
            loader.optional_number("rope.scaling.factor")?.or(loader.optional_number("rope.scale_linear")?);
        let factor = factor.filter(|&factor| factor != 0.0).map_or(1.0, f64::from);
        match loader.optional_setting("rope.scaling.type")?.unwrap_or("linear") {
            "none" | "longrope" => {}
            "linear" => turns.divide(std::iter::repeat(factor)),
            "yarn" => turns.yarn(loader, factor, round_ramp)?,
            other => return Err(Error::Unsupported(format!("RoPE scaling of type {other:.32?}"))),
        }
        turns.magnitude *= loader.optional_number("rope.scaling.attn_factor")?.map_or(1.0, f64::from);

        // Llama 3 and Gemma 4 store divisors. Phi-3 stores two sets, for contexts within the original and beyond.
        let is_long = loader.count("context_length")? > original_context(loader)?;
        let by_context = if is_long { "rope_factors_long.weight" } else { "rope_factors_short.weight" };
        if let Some(name) = ["rope_freqs.weight", by_context].into_iter().find(|name| loader.has(name)) {
            turns.divide(loader.values(name, &[turns.frequencies.len()])?.into_iter().map(f64::from));
        }
        turns.place(loader, "rope_frequencies", style)
    }

    /// Gemma's rope for sliding windows, which has its own settings and is never scaled.
    pub fn load_local(loader: &mut Loader<'_>) -> Result<Self, Error> {
        let turns = Turns::unscaled(loader, Heads::of(loader, 0, Some(1))?, "_swa")?;
        turns.place(loader, "rope_frequencies_swa", RopeStyle::Halves)
    }

    /// Sharpens attention with each multiple of the original context, if the file asks for it.
    pub fn with_temperatures(self, loader: &mut Loader<'_>) -> Result<Self, Error> {
        let Some(growth) =
            loader.optional_number("attention.temperature_scale")?.filter(|&growth| growth > 0.0)
        else {
            return Ok(self);
        };
        let (original, context) = (original_context(loader)?, loader.count("context_length")?);
        if context > MAX_TEMPERATURES {
            return Err(Error::Settings(format!("this model cannot have a context of {context} tokens")));
        }
        let mut factors = try_vec::<f32>(context)?;
        for (multiple, factors) in factors.chunks_mut(original).enumerate() {
            factors.fill(1.0 + growth * (multiple as f32).ln_1p());
        }
        Ok(Self {
            temperatures: Some(loader.constant("temperatures", &[1, factors.len()], &factors)?),
            ..self
        })
    }

    pub fn has_fixed_context(&self) -> bool {
        self.temperatures.is_some()
    }

    pub fn at(&self, positions: &Tensor) -> Result<Rotation> {
        let per_token = |table: &Tensor| table.get_rows(positions)?.reshape(&[1, 1, positions.elements()]);
        Ok(Rotation {
            table: positions.rope_table(&self.frequencies, self.magnitude)?,
            style: self.style,
            temperatures: self.temperatures.as_ref().map(per_token).transpose()?,
        })
    }
}

impl Rotation {
    pub fn turn(&self, heads: &Tensor) -> Result<Tensor> {
        heads.rope(&self.table, self.style)
    }

    pub fn turn_queries(&self, heads: &Tensor) -> Result<Tensor> {
        match &self.temperatures {
            Some(factors) => self.turn(&heads.mul(factors)?),
            None => self.turn(heads),
        }
    }
}

fn original_context(loader: &Loader<'_>) -> Result<usize, Error> {
    let original = loader.optional_setting(ORIGINAL_CONTEXT)?.filter(|&length: &usize| length > 0);
    original.map_or_else(|| loader.count("context_length"), Ok)
}

/// A rope while its scaling is worked out.
struct Turns {
    base: f64,
    frequencies: Vec<f64>,
    magnitude: f64,
}

impl Turns {
    /// From the settings whose keys end in `suffix`.
    fn unscaled(loader: &Loader<'_>, heads: Heads, suffix: &str) -> Result<Self, Error> {
        let width = heads.state.key_width;
        let rotated = loader.optional_setting(&format!("rope.dimension_count{suffix}"))?.unwrap_or(width);
        if !(2..=width.min(MAX_ROTATED)).contains(&rotated) || !rotated.is_multiple_of(2) {
            return Err(Error::Settings(format!("RoPE cannot rotate {rotated} of a head's {width} values")));
        }
        let base = loader.optional_number(&format!("rope.freq_base{suffix}"))?.map_or(10_000.0, f64::from);
        let frequencies =
            (0..rotated / 2).map(|pair| base.powf(-2.0 * pair as f64 / rotated as f64)).collect();
        Ok(Self { base, frequencies, magnitude: 1.0 })
    }

    fn divide(&mut self, divisors: impl Iterator<Item = f64>) {
        self.frequencies.iter_mut().zip(divisors).for_each(|(frequency, divisor)| *frequency /= divisor);
    }

    /// Keeps the pairs that turn often within the original context, slows those that turn rarely, and blends between.
    fn yarn(&mut self, loader: &Loader<'_>, factor: f64, round_ramp: bool) -> Result<(), Error> {
        let number = |key: &str| {
            Ok::<_, Error>(loader.optional_number(&format!("rope.scaling.yarn_{key}"))?.map(f64::from))
        };
        let (pairs, original) = (self.frequencies.len() as f64, original_context(loader)? as f64);
        let pair_turning = |turns: f64| pairs * (original / (turns * TAU)).ln() / self.base.ln();
        let mut ramp =
            [number("beta_fast")?.unwrap_or(32.0), number("beta_slow")?.unwrap_or(1.0)].map(pair_turning);
        if loader.optional_setting("rope.scaling.yarn_truncate")?.unwrap_or(round_ramp) {
            ramp = [ramp[0].floor(), ramp[1].ceil()];
        }
        let (fast, slow) = (ramp[0].max(0.0), ramp[1].min(2.0 * pairs - 1.0));
        // A negative value asks for the default.
        let extrapolation = loader.optional_setting::<f32>("rope.scaling.yarn_ext_factor")?;
        let extrapolation = extrapolation.filter(|&share| share >= 0.0).map_or(1.0, f64::from);
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let kept =
                extrapolation * (1.0 - ((pair as f64 - fast) / (slow - fast).max(0.001)).clamp(0.0, 1.0));
            *frequency *= kept + (1.0 - kept) / factor;
        }

        let growth = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
        // `yarn_attn_factor` is not read: converters fill it from settings that mean different things.
        if extrapolation > 0.0 {
            self.magnitude *= growth(1.0) / growth(number("log_multiplier")?.unwrap_or(0.0));
        }
        Ok(())
    }

    fn place(self, loader: &mut Loader<'_>, name: &str, style: RopeStyle) -> Result<Rope, Error> {
        let frequencies = Vec::from_iter(self.frequencies.iter().map(|&frequency| frequency as f32));
        if !frequencies.iter().all(|frequency| frequency.is_finite()) {
            return Err(Error::Settings(format!(
                "RoPE base {} and its scaling give no finite frequencies",
                self.base
            )));
        }
        let frequencies = loader.constant(name, &[frequencies.len()], &frequencies)?;
        Ok(Rope { frequencies, magnitude: self.magnitude as f32, style, temperatures: None })
    }
}
