//! Changes the types that a checkpoint presents. The work is done when a tensor is read.

use llamero_gguf::{Metadata, TensorInfo};
use llamero_quant::DType;

use super::mix::{self, Mix};
use super::{Checkpoint, Error, Quantization};

const FILE_TYPE: &str = "general.file_type";

/// Parts of the names of small matrices that route experts or are not projections. llama.cpp needs them in `f32`.
const EXACT: &[&str] =
    &["_norm.", "ffn_gate_inp", "position_embd", "token_types", "ssm_conv1d", "shortconv.conv", "attn_rel_b"];
/// Parts of the names of projections that may have any floating-point type, but are too sensitive to quantize.
const FLOATING: &[&str] = &["per_layer_model_proj", "altup", "laurel"];

/// What decides the types, besides the model.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub target: Quantization,
    /// Whether an importance matrix guides the rounding.
    pub guided: bool,
    /// Whether tensors that are already quantized may change their type.
    pub requantize: bool,
}

/// Quantizes a model that is being loaded, unless that has been done before.
pub(super) fn at_load(checkpoint: &mut Checkpoint, target: Quantization) -> Result<(), Error> {
    if checkpoint.tensors().any(|info| info.dtype.is_quantized() && !is_trained_in(info.dtype)) {
        tracing::warn!("the model is already quantized, so it is not converted to {target}");
        return Ok(());
    }
    apply(checkpoint, Plan { target, guided: false, requantize: false })
}

pub(super) fn apply(checkpoint: &mut Checkpoint, plan: Plan) -> Result<(), Error> {
    let mix = Mix::new(checkpoint, plan.target, plan.guided)?;
    widen_exact_tensors(checkpoint);
    let mut misfits = 0;
    for info in checkpoint.tensors.values_mut().map(|tensor| &mut tensor.info) {
        let stays = is_exact(info)
            || !(info.dtype.is_float() || info.dtype.is_quantized())
            || (is_trained_in(info.dtype) && !plan.requantize)
            || (plan.target.body().is_quantized() && FLOATING.iter().any(|part| info.name.contains(part)));
        if stays {
            continue;
        }
        let wanted = mix.wanted(info);
        let dtype = fitting(wanted, info);
        if dtype != info.dtype && info.dtype.is_quantized() && !plan.requantize {
            return Err(Error::Requantize { tensor: info.name.clone(), dtype: info.dtype });
        }
        misfits += usize::from(dtype != wanted && (dtype.is_float() || plan.target.body().block_len() > 32));
        info.dtype = dtype;
    }
    if misfits > 0 {
        let target = plan.target;
        tracing::warn!(
            "{misfits} matrices get a wider type, because their rows are not whole {target} blocks"
        );
    }
    checkpoint.metadata.insert(FILE_TYPE, plan.target.file_type());
    Ok(())
}

/// Gives `f32` to all that is not a large matrix.
pub(super) fn widen_exact_tensors(checkpoint: &mut Checkpoint) {
    let infos = checkpoint.tensors.values_mut().map(|tensor| &mut tensor.info);
    infos.filter(|info| info.dtype.is_float() && is_exact(info)).for_each(|info| info.dtype = DType::F32);
}

/// Records the floating-point type of most matrices, as a GGUF file does.
pub(super) fn note_file_type(metadata: &mut Metadata, dtype: DType) {
    if let Some(known) = Quantization::ALL.iter().find(|known| known.body() == dtype) {
        metadata.insert(FILE_TYPE, known.file_type());
    }
}

fn is_exact(info: &TensorInfo) -> bool {
    info.shape.iter().skip(1).all(|&extent| extent == 1)
        || !info.name.ends_with(".weight")
        || EXACT.iter().any(|part| info.name.contains(part))
}

/// Whether models are published in this type, so that its values are the original ones.
fn is_trained_in(dtype: DType) -> bool {
    dtype == DType::MXFP4
}

/// `wanted`, or the nearest type that the matrix's rows are whole blocks of.
fn fitting(wanted: DType, info: &TensorInfo) -> DType {
    let half = if info.dtype == DType::BF16 { DType::BF16 } else { DType::F16 };
    let fits = |dtype: &DType| dtype.row_bytes(info.row_len()).is_some();
    [wanted, mix::with_short_blocks(wanted)].into_iter().find(fits).unwrap_or(half)
}
