//! The parameters of ggml's softmax, attention and RoPE that the library leaves to be built from other ops.

use std::f64::consts::TAU;

use llamero::tensor::backend::try_vec;
use llamero::tensor::{Buffer, DType, RopeStyle, Tensor, Unary};

use crate::Result;
use crate::bridge::Args;

/// A softmax whose mask is scaled, for each head, by its ALiBi slope.
pub fn softmax(scores: &Tensor, scale: f32, args: &Args) -> Result<Tensor> {
    let (mask, max_bias) = (args.optional_tensor("mask")?, args.get("max_bias").number()?);
    ensure!(max_bias >= 0.0, "`max_bias` cannot be negative");
    if max_bias == 0.0 {
        return Ok(scores.softmax(scale, mask.as_ref())?);
    }
    let (mask, heads) = (mask.ok_or("`max_bias` needs a mask")?, scores.shape()[2]);
    // Heads beyond a power of two take the slopes halfway between those of the others.
    let regular = 1 << heads.ilog2();
    let slopes = constant(heads, |head| {
        let step = if head < regular { (head + 1) as f64 } else { (head - regular) as f64 + 0.5 };
        (-max_bias * step / regular as f64).exp2()
    })?;
    let mask = mask.cast(DType::F32)?.mul(&slopes.reshape(&[1, 1, heads])?)?;
    Ok(scores.softmax(scale, Some(&mask))?)
}

pub fn attend(queries: &Tensor, args: &Args) -> Result<Tensor> {
    let (keys, values, scale) = (args.tensor("k")?, args.tensor("v")?, args.float("scale")?);
    let cap = args.float("logit_softcap")?;
    // This also checks the shapes for the longer way below.
    let plain = queries.attention(&keys, &values, args.optional_tensor("mask")?.as_ref(), scale)?;
    if cap == 0.0 && args.float("max_bias")? == 0.0 {
        return Ok(plain);
    }
    let scores = keys.matmul(queries)?;
    let weights = match cap {
        0.0 => softmax(&scores, scale, args)?,
        _ => softmax(&scores.scale(scale / cap)?.unary(Unary::Tanh)?, cap, args)?,
    };
    let mixed = values.cast(DType::F32)?.transpose()?.matmul(&weights)?;
    Ok(mixed.permute([0, 2, 1, 3])?.cast(DType::F32)?)
}

pub fn rope_style(args: &Args) -> Result<RopeStyle> {
    args.get("mode").choice(&[(0, RopeStyle::Adjacent), (2, RopeStyle::Halves)])
}

/// RoPE with linear or YaRN scaling, and a divisor for each frequency.
pub fn scaled_rope(heads: &Tensor, args: &Args) -> Result<Tensor> {
    let number = |name: &str| args.get(name).number();
    let (rotated, base, scale) = (args.size("n_dims")?, number("freq_base")?, number("freq_scale")?);
    let fits = rotated.is_multiple_of(2) && (2..=heads.shape()[0]).contains(&rotated);
    ensure!(fits, "cannot rotate {rotated} values of each head of {heads}");
    ensure!(base > 0.0 && scale > 0.0, "`freq_base` and `freq_scale` must be positive");

    // YaRN leaves alone the pairs that turn often within the trained context, and scales those that seldom do.
    let (yarn, context, width) = (number("ext_factor")?, args.size("n_ctx_orig")? as f64, rotated as f64);
    let pair_turning = |times: f64| width * (context / (times * TAU)).ln() / (2.0 * base.ln());
    let first = pair_turning(number("beta_fast")?).floor().max(0.0);
    let last = pair_turning(number("beta_slow")?).ceil().min(width - 1.0);
    let mut frequencies = constant(rotated / 2, |pair| {
        let ramp = ((pair as f64 - first) / (last - first).max(0.001)).clamp(0.0, 1.0);
        let kept = if yarn == 0.0 { 0.0 } else { yarn * (1.0 - ramp) };
        base.powf(-2.0 * pair as f64 / width) * (kept + (1.0 - kept) * scale)
    })?;
    if let Some(divisors) = args.optional_tensor("c")? {
        frequencies = frequencies.div(&divisors.slice(0, 0..rotated / 2)?)?;
    }
    let magnitude = number("attn_factor")? * if yarn == 0.0 { 1.0 } else { 1.0 - 0.1 * scale.ln() };
    Ok(heads.rope(&args.tensor("b")?.rope_table(&frequencies, magnitude as f32)?, rope_style(args)?)?)
}

fn constant(len: usize, value: impl Fn(usize) -> f64) -> Result<Tensor> {
    let mut values = try_vec::<f32>(len)?;
    values.iter_mut().enumerate().for_each(|(index, to)| *to = value(index) as f32);
    Ok(Tensor::in_buffer(&Buffer::from_vec(values), 0, DType::F32, &[len])?)
}
