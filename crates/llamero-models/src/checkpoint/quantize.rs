//! Chooses the type of each tensor when weights are quantized while loading.

use llamero_gguf::{Metadata, TensorInfo};
use llamero_quant::DType;

use super::{Checkpoint, EMBEDDING, Error, HEAD};

/// Parts of the names of small matrices that are not plain projections, or that route experts.
const KEPT: &[&str] = &["_norm.", "ffn_gate_inp", "position_embd", "token_types", "ssm_conv1d"];

/// Changes the types that `checkpoint` presents. The work is done when a tensor is read.
pub(super) fn plan(checkpoint: &mut Checkpoint, target: DType) -> Result<(), Error> {
    let file_type = file_type(target).ok_or(Error::QuantType(target))?;
    if checkpoint.tensors().any(|info| info.dtype.is_quantized()) {
        tracing::warn!("the model is already quantized, so it is not converted to {target}");
        return Ok(());
    }
    let head = if checkpoint.info(HEAD).is_some() { HEAD } else { EMBEDDING };
    let mut misfits = 0;
    for info in
        checkpoint.tensors.values_mut().map(|tensor| &mut tensor.info).filter(|info| is_weight_matrix(info))
    {
        let choices =
            if info.name == head && is_narrow(target) { &[DType::Q6K, DType::Q8_0][..] } else { &[target] };
        match choices.iter().find(|dtype| dtype.row_bytes(info.row_len()).is_some()) {
            Some(&dtype) => info.dtype = dtype,
            None => misfits += 1,
        }
    }
    if misfits > 0 {
        tracing::warn!(
            "{misfits} matrices stay as they are, because their rows are not whole {target} blocks"
        );
    }
    checkpoint.metadata.insert(FILE_TYPE, file_type);
    Ok(())
}

fn is_weight_matrix(info: &TensorInfo) -> bool {
    info.dtype.is_float()
        && info.shape.len() >= 2
        && info.name.ends_with(".weight")
        && !KEPT.iter().any(|part| info.name.contains(part))
}

/// Whether the type is too coarse for the output head, whose errors reach the logits directly.
pub(super) fn is_narrow(dtype: DType) -> bool {
    dtype.block_bytes() * DType::Q6K.block_len() < DType::Q6K.block_bytes() * dtype.block_len()
}

const FILE_TYPE: &str = "general.file_type";

/// Records the type of most matrices, as a GGUF file does.
pub(super) fn note_file_type(metadata: &mut Metadata, dtype: DType) {
    if let Some(number) = file_type(dtype) {
        metadata.insert(FILE_TYPE, number);
    }
}

/// GGUF's number for a model that is mostly of this type, if weights can have it.
pub(super) fn file_type(dtype: DType) -> Option<u32> {
    Some(match dtype {
        DType::F32 => 0,
        DType::F16 => 1,
        DType::Q4_0 => 2,
        DType::Q4_1 => 3,
        DType::Q8_0 => 7,
        DType::Q5_0 => 8,
        DType::Q5_1 => 9,
        DType::Q4K => 14,
        DType::Q5K => 16,
        DType::Q6K => 18,
        DType::BF16 => 32,
        _ => return None,
    })
}
