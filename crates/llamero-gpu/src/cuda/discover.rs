//! Listing the cards.

use std::sync::Arc;

use llamero_tensor::Result;

use super::driver::Card;
use super::nvidia::{self, Context};
use super::nvrtc::Nvrtc;
use crate::capabilities::{Features, Limits, MAX_BINDING};
use crate::device::{Api, DeviceClass, DeviceInfo, Handle, Heap};

/// The first compute capability with tensor cores for bytes.
const OLDEST_ARCH: i32 = 75;

pub(super) const FEATURES: Features =
    Features { subgroups: false, integer_dot: true, cooperative_matrix: None, tensor_cores: true };

pub(super) const LIMITS: Limits = Limits {
    max_allocation: isize::MAX as usize,
    max_binding: MAX_BINDING,
    binding_alignment: 16,
    shared_memory: 48 << 10,
    subgroup_size: 32,
};

/// What a driver says about a card.
pub(super) struct Facts {
    pub description: String,
    pub class: DeviceClass,
    pub uuid: [u8; 16],
    pub total: u64,
    pub free: u64,
}

impl Facts {
    pub fn into_info(self, ordinal: i32, driver: String, card: Card) -> DeviceInfo {
        DeviceInfo {
            name: format!("CUDA{ordinal}"),
            description: self.description,
            vendor: "NVIDIA".to_owned(),
            class: self.class,
            driver,
            uuid: self.uuid.iter().map(|byte| format!("{byte:02x}")).collect(),
            heaps: vec![Heap { size: self.total, budget: self.free, device_local: true }],
            budget: self.free,
            limits: LIMITS,
            features: FEATURES,
            handle: Handle::Cuda(card),
        }
    }
}

/// The cards that can run our kernels, under the driver's numbers.
pub(crate) fn devices() -> Result<Vec<DeviceInfo>> {
    #[cfg(all(feature = "cuda-shim", target_os = "linux"))]
    if let Some(mode) = std::env::var_os("LLAMERO_CUDA_SHIM") {
        return super::shim::devices(&mode.to_string_lossy());
    }
    let (version, archs) = nvidia::start().map_err(|reason| Api::Cuda.unavailable(reason))?;
    if !archs.iter().any(|&arch| arch >= OLDEST_ARCH) {
        return Err(Api::Cuda.unavailable("no card has compute capability 7.5 or later"));
    }
    let nvrtc = Arc::new(Nvrtc::find(version.0)?);
    let describe = |(ordinal, arch): (i32, i32)| {
        // What is free is known only with a context, which then lives as long as anything that names the card.
        let context = Arc::new(Context::new(ordinal)?);
        let ((major, minor), (nvrtc_major, nvrtc_minor), facts) = (version, nvrtc.version, context.facts()?);
        let driver = format!("CUDA {major}.{minor}, NVRTC {nvrtc_major}.{nvrtc_minor}, sm_{arch}");
        let open = Arc::new(move || Ok(Box::new(nvidia::Nvidia::open(context.clone())?) as _));
        Ok(facts.into_info(ordinal, driver, Card { open, compiler: Arc::new(nvrtc.targeting(arch)) }))
    };
    let (mut found, mut failures) = (Vec::new(), Vec::<llamero_tensor::Error>::new());
    for outcome in (0..).zip(archs).filter(|&(_, arch)| arch >= OLDEST_ARCH).map(describe) {
        outcome.map_or_else(|error| failures.push(error), |info| found.push(info));
    }
    match failures.first().filter(|_| found.is_empty()) {
        Some(error) => Err(error.clone()),
        None => {
            failures.iter().for_each(|error| tracing::warn!("a CUDA device is left out: {error}"));
            Ok(found)
        }
    }
}
