//! The speeds of devices: from the cache, or else measured and cached.

use std::collections::HashMap;
use std::sync::Arc;

use llamero_engine::placement::{Gpu, Rates, WallClock};
use llamero_models::checkpoint::Checkpoint;
use llamero_tensor::Backend;
use serde_json::{Value, json};

use super::store::Entry;
use crate::{DType, Result, backends, platform};

pub(super) fn of_gpu(checkpoint: &Checkpoint, identity: &str, gpu: &Gpu) -> Result<Rates> {
    let room = if gpu.shares_host_memory { gpu.room().min(host_room()) } else { gpu.room() };
    of(identity, main_type(checkpoint), room, || Ok(gpu.backend.clone()))
}

pub(super) fn of_cpu(checkpoint: &Checkpoint, threads: usize) -> Result<Rates> {
    let identity =
        format!("{}, {}, {threads} threads", platform::cpu_name(), backends::cpu(1, false)?.kernels);
    of(&identity, main_type(checkpoint), host_room(), || Ok(backends::cpu(threads, true)?.backend))
}

fn host_room() -> u64 {
    platform::available_memory().unwrap_or(u64::MAX)
}

/// The type that most of a model's bytes are in. `Q4_0` stands in for one that cannot be encoded.
fn main_type(checkpoint: &Checkpoint) -> DType {
    let mut sizes = HashMap::new();
    for info in checkpoint.tensors() {
        *sizes.entry(info.dtype).or_insert(0u64) += info.byte_len() as u64;
    }
    let most = sizes.into_iter().max_by_key(|&(dtype, bytes)| (bytes, dtype.ggml_id()));
    most.map(|(dtype, _)| dtype).filter(|dtype| dtype.can_encode()).unwrap_or(DType::Q4_0)
}

/// The speeds of the device that `identity` names, which has `room` bytes to spare. It is opened only to measure.
fn of(
    identity: &str,
    dtype: DType,
    room: u64,
    open: impl FnOnce() -> Result<Arc<dyn Backend>>,
) -> Result<Rates> {
    let sample_bytes = Rates::sample_bytes(room);
    let key = json!({
        "device": identity,
        "type": dtype.name(),
        "sample_bytes": sample_bytes,
        "release": env!("CARGO_PKG_VERSION"),
        "debug_build": cfg!(debug_assertions),
    });
    let entry = platform::cache_dir().map(|cache| Entry::new(&cache, "rates", key));
    if let Some(rates) = entry.as_ref().and_then(Entry::read).as_ref().and_then(parse) {
        return Ok(rates);
    }
    let rates = Rates::measure(&open()?, dtype, sample_bytes, &WallClock)?;
    if let Some(Err(error)) = entry.map(|entry| entry.write(format(&rates))) {
        tracing::warn!("device speeds cannot be cached, so they will be measured again next time: {error}");
    }
    Ok(rates)
}

fn format(rates: &Rates) -> Value {
    json!({
        "read_bytes": rates.read_bytes,
        "multiplications": rates.multiplications,
        "transfer_bytes": rates.transfer_bytes,
        "op_seconds": rates.op_seconds,
        "round_trip_seconds": rates.round_trip_seconds,
    })
}

fn parse(value: &Value) -> Option<Rates> {
    let at_least = |least: f64, name: &str| value[name].as_f64().filter(|&number| number >= least);
    Some(Rates {
        read_bytes: at_least(1.0, "read_bytes")?,
        multiplications: at_least(1.0, "multiplications")?,
        transfer_bytes: at_least(1.0, "transfer_bytes")?,
        op_seconds: at_least(0.0, "op_seconds")?,
        round_trip_seconds: at_least(0.0, "round_trip_seconds")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_come_back_unless_they_make_no_sense() {
        let rates = Rates {
            read_bytes: 1e11,
            multiplications: 2e12,
            transfer_bytes: 3e9,
            op_seconds: 4e-6,
            round_trip_seconds: 0.0,
        };
        assert_eq!(parse(&format(&rates)), Some(rates));
        assert_eq!(parse(&format(&Rates { read_bytes: 0.0, ..rates })), None);
        assert_eq!(parse(&format(&Rates { op_seconds: f64::NAN, ..rates })), None);
    }
}
