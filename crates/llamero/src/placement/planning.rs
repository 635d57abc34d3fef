//! From the caller's options to a request for the engine's planner, and from its answer to a [`Placement`].

use std::collections::HashMap;
use std::sync::Arc;

use llamero_engine::Options;
use llamero_engine::placement::host::{mebibytes, room_beside, weights_fit};
use llamero_engine::placement::{Assignment, Backends, Gpu, Proposal, Request, Site, WallClock, survey};
use llamero_models::checkpoint::Checkpoint;
use serde_json::json;

use super::store::Entry;
use super::{DeviceUse, GpuLayers, Placement, Settings, rates, select};
use crate::backends::{self, FoundGpu};
use crate::error::Internal;
use crate::{Error, ErrorKind, ModelOptions, Result, platform};

/// A model whose weights are on their devices.
pub(crate) struct Placed {
    pub network: Arc<dyn llamero_models::Model>,
    pub placement: Placement,
    pub assignment: Assignment,
    /// The GPUs in use. Each session adds a CPU of its own.
    pub gpus: Backends,
    pub keep_packed: bool,
    /// The host memory that is left once the weights are resident, which they become only on first use.
    pub memory_left: Option<u64>,
}

/// A request, with its GPUs opened and measured.
pub(crate) struct Planning<'a> {
    request: Request<'a>,
    /// Whether the host's weights can be used from their file.
    is_mapped: bool,
    reasons: Vec<String>,
    warnings: Vec<String>,
}

impl<'a> Planning<'a> {
    pub fn new(checkpoint: &'a Checkpoint, fingerprint: u64, options: &ModelOptions) -> Result<Self> {
        let (settings, spec) = (&options.placement, survey(checkpoint).map_err(Internal::public)?);
        let longest = spec.trained_context.clamp(1, Options::MAX_CONTEXT);
        let session = settings.session.for_engine(longest);
        let mut request = Request::new(checkpoint, backends::cpu(1, false)?.backend, session);
        let is_mapped = options.open.mmap && options.open.quant.is_none();
        request.context_may_shrink = !settings.session.has_context();
        request.offload_state = !settings.state_on_host;
        // Unpacking a weight that has no file would take longer than using it.
        request.may_borrow = is_mapped;
        request.layers = match settings.layers {
            GpuLayers::Auto => None,
            GpuLayers::All => Some(usize::MAX),
            GpuLayers::Count(count) => Some(count),
        };

        let mut planning = Self { request, is_mapped, reasons: Vec::new(), warnings: Vec::new() };
        let found = planning.open_gpus(settings)?;
        let request = &mut planning.request;
        request.host_memory = platform::available_memory();
        request.overrides = overrides(settings, checkpoint, &found, &mut planning.warnings)?;
        request.split =
            settings.split.as_deref().map(|shares| split(shares, found.len())).transpose()?.flatten();
        if !found.is_empty() {
            let saved = saved_layers(fingerprint, &found, settings).and_then(|entry| entry.read()?.as_u64());
            request.remembered = saved.and_then(|layers| usize::try_from(layers).ok());
            let needs_rates = request.layers.is_none_or(|layers| is_mapped && layers <= spec.layers.len());
            if needs_rates
                && !found.iter().any(FoundGpu::is_software)
                && let Err(error) = planning.measure(&found, settings)
            {
                planning.warnings.push(format!("the devices' speeds could not be measured: {error}"));
            }
        }
        Ok(planning)
    }

    pub fn plan(&self) -> Result<Placement> {
        let proposal = self.request.plan().map_err(Internal::public)?;
        Ok(self.describe(&proposal))
    }

    pub fn load(self) -> Result<Placed> {
        let host = |proposal: &Proposal| {
            let shortage = self.host_shortage(proposal);
            if let Some(shortage) = shortage.as_ref().filter(|_| !self.is_mapped) {
                let problem = format!("{shortage}; a mapped GGUF file can run without being copied");
                return Err(llamero_tensor::Error::new(llamero_tensor::ErrorKind::OutOfMemory, problem));
            }
            Ok(backends::cpu(1, shortage.is_none())?.backend)
        };
        let (proposal, network) = self.request.load(&host, &WallClock).map_err(Internal::public)?;
        self.warnings(&proposal).iter().for_each(|warning| tracing::warn!("{warning}"));
        let mut gpus = self.request.backends(&proposal.assignment, self.request.host.clone());
        gpus.remove(&Site::Host);
        Ok(Placed {
            network,
            placement: self.describe(&proposal),
            gpus,
            keep_packed: self.host_shortage(&proposal).is_none(),
            memory_left: self
                .request
                .host_memory
                .map(|available| room_beside(proposal.host_weights, available)),
            assignment: proposal.assignment,
        })
    }

    /// Adds the GPUs that `settings` select to the request, and returns them.
    fn open_gpus(&mut self, settings: &Settings) -> Result<Vec<FoundGpu>> {
        let selection = match settings.layers {
            GpuLayers::Count(0) => Err("no layers were asked for".to_owned()),
            _ => select::gpus(settings.devices.as_deref())?,
        };
        let selected = selection.unwrap_or_else(|reason| {
            let is_downgrade = self.request.layers.is_some_and(|layers| layers > 0);
            let notes = if is_downgrade { &mut self.warnings } else { &mut self.reasons };
            notes.push(format!("every layer runs on the CPU: {reason}"));
            Vec::new()
        });
        let mut opened = Vec::new();
        for gpu in selected {
            let (limit, shares_host_memory) = (settings.vram_limit, gpu.shares_host_memory());
            match gpu.open(limit) {
                Ok(backend) => {
                    self.request.gpus.push(Gpu {
                        backend,
                        budget: gpu.budget(),
                        limit,
                        shares_host_memory,
                        rates: None,
                    });
                    opened.push(gpu);
                }
                Err(error) => {
                    let problem = format!("{} cannot be used: {error}", gpu.name());
                    if settings.devices.is_some() {
                        return Err(Error::new(error.class(), problem));
                    }
                    self.warnings.push(problem);
                }
            }
        }
        Ok(opened)
    }

    fn measure(&mut self, found: &[FoundGpu], settings: &Settings) -> Result<()> {
        let (request, threads) = (&mut self.request, settings.session.thread_count());
        let (dtype, host_room) =
            (rates::main_type(request.checkpoint), request.host_memory.unwrap_or(u64::MAX));
        for (gpu, found) in request.gpus.iter_mut().zip(found) {
            let room = if gpu.shares_host_memory { gpu.room().min(host_room) } else { gpu.room() };
            gpu.rates = Some(rates::of(&found.identity(), dtype, room, || Ok(gpu.backend.clone()))?);
        }
        let identity =
            format!("{}, {}, {threads} threads", platform::cpu_name(), backends::cpu(1, false)?.kernels);
        let open = || Ok(backends::cpu(threads, true)?.backend);
        request.host_rates = Some(rates::of(&identity, dtype, host_room, open)?);
        Ok(())
    }

    /// Weights that do not fit in memory can run from a mapped file, and in no other way.
    fn host_shortage(&self, proposal: &Proposal) -> Option<String> {
        let available =
            self.request.host_memory.filter(|&bytes| !weights_fit(proposal.host_weights, bytes))?;
        let (weights, available) = (mebibytes(proposal.host_weights), mebibytes(available));
        Some(format!("the weights ({weights}) leave no room in the available memory ({available})"))
    }

    fn warnings(&self, proposal: &Proposal) -> Vec<String> {
        let outcome = match self.is_mapped {
            true => "so they run from the mapped file, which is slower",
            false => "and they cannot run from a mapped file",
        };
        let shortage = self.host_shortage(proposal).map(|shortage| format!("{shortage}, {outcome}"));
        self.warnings.iter().chain(&proposal.warnings).cloned().chain(shortage).collect()
    }

    fn describe(&self, proposal: &Proposal) -> Placement {
        let Proposal { assignment, options, footprints, reasons, .. } = proposal;
        let part = |site, name: &str, description, available_bytes| {
            let footprint = footprints.get(&site)?;
            Some(DeviceUse {
                name: name.to_owned(),
                description,
                layers: assignment.layers_at(site),
                weight_bytes: footprint.weights,
                state_bytes: footprint.state,
                scratch_bytes: footprint.scratch,
                overhead_bytes: footprint.overhead,
                available_bytes,
            })
        };
        let on_gpu = |(index, gpu): (usize, &Gpu)| {
            let device = gpu.backend.device();
            part(Site::Gpu(index), &device.name, device.description.clone(), Some(gpu.room()))
        };
        Placement {
            gpu_layers: assignment.gpu_layers(),
            total_layers: assignment.layers().len(),
            context: options.context,
            devices: self.request.gpus.iter().enumerate().filter_map(on_gpu).collect(),
            host: part(Site::Host, backends::CPU, platform::cpu_name(), self.request.host_memory)
                .unwrap_or_default(),
            reasons: [&self.reasons[..], reasons, &self.warnings(proposal)].concat(),
        }
    }
}

/// Where the best number of layers is kept, for this model on these GPUs under these settings.
pub(super) fn saved_layers(fingerprint: u64, gpus: &[FoundGpu], settings: &Settings) -> Option<Entry> {
    let key = json!({
        "model": format!("{fingerprint:016x}"),
        "devices": Vec::from_iter(gpus.iter().map(FoundGpu::uuid)),
        "split": settings.split,
        "overrides": settings.overrides,
        "state_on_host": settings.state_on_host,
    });
    Some(Entry::new(&platform::cache_dir()?, "layers", key))
}

/// A share for each of this many `gpus`. As in llama.cpp, those left out are zero, and all zeros ask for the default.
fn split(shares: &[f64], gpus: usize) -> Result<Option<Vec<f64>>> {
    let invalid = |problem| Err(Error::new(ErrorKind::InvalidInput, problem));
    if !shares.iter().all(|&share| share >= 0.0) || !shares.iter().sum::<f64>().is_finite() {
        return invalid("the shares of a tensor split must be finite and not negative".to_owned());
    }
    let given = shares.iter().rposition(|&share| share > 0.0).map_or(0, |last| last + 1);
    if given > gpus && gpus > 0 {
        return invalid(format!("the tensor split has shares for {given} GPUs, but there are only {gpus}"));
    }
    let padded = shares.iter().copied().chain(std::iter::repeat(0.0)).take(gpus);
    Ok((given > 0 && gpus > 0).then(|| padded.collect()))
}

/// The site of each weight that an override matches.
fn overrides(
    settings: &Settings,
    checkpoint: &Checkpoint,
    gpus: &[FoundGpu],
    warnings: &mut Vec<String>,
) -> Result<HashMap<String, Site>> {
    let mut sites = HashMap::new();
    for (pattern, device) in &settings.overrides {
        let invalid = |problem| {
            Error::new(ErrorKind::InvalidInput, format_args!("the override '{pattern:.80}' {problem}"))
        };
        let site = match gpus.iter().position(|gpu| gpu.name().eq_ignore_ascii_case(device)) {
            Some(gpu) => Site::Gpu(gpu),
            None if device.eq_ignore_ascii_case(backends::CPU) => Site::Host,
            None => {
                return Err(invalid(format!("names '{device:.40}', which is neither CPU nor a GPU in use")));
            }
        };
        let regex =
            regex_lite::Regex::new(pattern).map_err(|error| invalid(format!("is not valid: {error}")))?;
        let matches = Vec::from_iter(checkpoint.tensors().filter(|info| regex.is_match(&info.name)));
        if matches.is_empty() {
            warnings.push(format!("the override '{pattern:.80}' matches no tensor"));
        }
        for info in matches {
            sites.entry(info.name.clone()).or_insert(site);
        }
    }
    Ok(sites)
}
