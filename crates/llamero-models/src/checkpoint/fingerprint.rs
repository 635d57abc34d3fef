//! A cheap identity of a model's weights. State files hold it, so what is hashed must not change.

use xxhash_rust::xxh3::Xxh3Default;

use super::{ARCHITECTURE, Checkpoint, Error};

/// Training changes nearly every value of a tensor, so a few samples tell two models apart.
const SAMPLES: u64 = 4;
const SAMPLE_BYTES: u64 = 256;

pub(super) fn of(checkpoint: &Checkpoint) -> Result<u64, Error> {
    let mut hasher = Xxh3Default::new();
    let mut add = |bytes: &[u8]| {
        hasher.update(&(bytes.len() as u64).to_le_bytes());
        hasher.update(bytes);
    };

    let prefix = format!("{}.", checkpoint.metadata.required::<&str>(ARCHITECTURE)?);
    add(prefix.as_bytes());
    let mut pairs: Vec<_> = checkpoint.metadata.iter().filter(|(key, _)| key.starts_with(&prefix)).collect();
    pairs.sort_unstable_by_key(|&(key, _)| key);
    for (key, value) in pairs {
        add(key.as_bytes());
        add(&value.to_bytes());
    }

    let mut tensors: Vec<_> = checkpoint.tensors.values().collect();
    tensors.sort_unstable_by_key(|tensor| &tensor.info.name);
    for tensor in tensors {
        add(tensor.info.name.as_bytes());
        add(&tensor.info.dtype.ggml_id().to_le_bytes());
        add(&tensor.source_dtype.ggml_id().to_le_bytes());
        add(&tensor.info.shape.iter().flat_map(|&extent| (extent as u64).to_le_bytes()).collect::<Vec<_>>());

        // The stored bytes are sampled, so that nothing has to be converted.
        let size = tensor.source.size();
        let mut sample = vec![0; size.min(SAMPLE_BYTES) as usize];
        let stride = size.saturating_sub(SAMPLE_BYTES) / (SAMPLES - 1);
        for index in 0..SAMPLES {
            tensor.copy_source(index * stride, &mut sample)?;
            add(&sample);
        }
    }
    Ok(hasher.digest())
}
