//! From the caller's options to a request for the engine's planner, and from its answer to a [`Placement`].

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use llamero_engine::Options;
use llamero_engine::placement::host::mebibytes;
use llamero_engine::placement::{
    Assignment, Backends, Factor, Gpu, Offload, Proposal, Request, Site, WallClock, survey,
};
use llamero_models::checkpoint::Checkpoint;
use serde_json::{Value, json};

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
    /// The file that holds a remembered number of layers.
    saved_in: Option<PathBuf>,
    reasons: Vec<String>,
    warnings: Vec<String>,
}

impl<'a> Planning<'a> {
    pub fn new(checkpoint: &'a Checkpoint, fingerprint: u64, options: &ModelOptions) -> Result<Self> {
        let (settings, spec) = (&options.placement, survey(checkpoint).map_err(Internal::public)?);
        let longest = spec.trained_context.clamp(1, Options::MAX_CONTEXT);
        let mut session = settings.session.for_engine(longest);
        if spec.has_fixed_context {
            session.context = session.context.min(session.longest_context(&spec).max(1));
        }
        let mut request = Request::new(checkpoint, backends::cpu(1, false)?.backend, session);
        request.context_may_shrink = !settings.session.has_context();
        request.host_experts = settings.cpu_moe;
        request.offload_state = !settings.state_on_host;
        request.is_mapped = options.open.mmap && options.open.quant.is_none();
        request.layers = match settings.layers {
            GpuLayers::Auto => None,
            GpuLayers::All => Some(usize::MAX),
            GpuLayers::Count(count) => Some(count),
        };

        // A number of layers that is given needs rates only to decide on borrowing.
        let needs_rates =
            request.layers.is_none_or(|layers| request.is_mapped && layers <= spec.blocks.len());
        let mut planning = Self { request, saved_in: None, reasons: Vec::new(), warnings: Vec::new() };
        let found = planning.open_gpus(settings, needs_rates)?;
        let request = &mut planning.request;
        // Read only now, so that the drivers and their staging buffers have taken their part.
        request.host_memory = platform::available_memory();
        request.overrides = overrides(settings, checkpoint, &found, &mut planning.warnings)?;
        request.split =
            settings.split.as_deref().map(|shares| split(shares, found.len())).transpose()?.flatten();
        if !found.is_empty()
            && spec.is_whole()
            && let Some(entry) = saved_layers(fingerprint, &found, settings)
        {
            request.remembered = entry.read().as_ref().and_then(saved_offload);
            planning.saved_in = Some(entry.path().to_owned());
        }
        Ok(planning)
    }

    pub fn plan(&self) -> Result<Placement> {
        let proposal = self.request.plan().map_err(Internal::public)?;
        Ok(self.describe(&proposal))
    }

    pub fn load(self) -> Result<Placed> {
        // These may explain why loading fails.
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let host = |proposal: &Proposal| {
            if let Some(shortage) = self.host_shortage(proposal).filter(|_| !self.request.is_mapped) {
                let problem = format!("{shortage}; a mapped GGUF file can run without being copied");
                return Err(llamero_tensor::Error::new(llamero_tensor::ErrorKind::OutOfMemory, problem));
            }
            Ok(backends::cpu(1, proposal.is_resident)?.backend as _)
        };
        let (proposal, network) = self.request.load(&host, &WallClock).map_err(Internal::public)?;
        self.shortfalls(&proposal).iter().for_each(|warning| tracing::warn!("{warning}"));
        let mut gpus = self.request.backends(&proposal.assignment, self.request.host.clone());
        gpus.remove(&Site::Host);
        Ok(Placed {
            network,
            placement: self.describe(&proposal),
            gpus,
            keep_packed: proposal.is_resident,
            memory_left: proposal.host_room,
            assignment: proposal.assignment,
        })
    }

    /// Adds the GPUs that `settings` select to the request, and returns them.
    fn open_gpus(&mut self, settings: &Settings, needs_rates: bool) -> Result<Vec<FoundGpu>> {
        let selection = match settings.layers {
            GpuLayers::Count(0) => Err("no layers were asked for".to_owned()),
            _ => select::gpus(settings.devices.as_deref(), &mut self.warnings)?,
        };
        let selected = selection.unwrap_or_else(|reason| {
            let is_downgrade = self.request.layers.is_some_and(|layers| layers > 0);
            let notes = if is_downgrade { &mut self.warnings } else { &mut self.reasons };
            notes.push(format!("every layer runs on the CPU: {reason}"));
            Vec::new()
        });
        let measures = needs_rates && !selected.iter().any(FoundGpu::is_software);
        let mut opened = Vec::<FoundGpu>::new();
        for found in selected {
            if opened.iter().any(|other| other.is_same_card(&found)) {
                continue;
            }
            match self.open_gpu(&found, settings, measures) {
                Ok(gpu) => {
                    self.request.gpus.push(gpu);
                    opened.push(found);
                }
                Err(error) => {
                    let problem = format!("{} cannot be used: {error}", found.name());
                    if settings.devices.is_some() {
                        return Err(Error::new(error.kind(), problem));
                    }
                    self.warnings.push(problem);
                }
            }
        }
        if measures && !opened.is_empty() {
            match rates::of_cpu(self.request.checkpoint, settings.session.thread_count()) {
                Ok(rates) => self.request.host_rates = Some(rates),
                Err(error) => self.warnings.push(format!("the CPU's speed could not be measured: {error}")),
            }
        }
        Ok(opened)
    }

    fn open_gpu(&mut self, found: &FoundGpu, settings: &Settings, measures: bool) -> Result<Gpu> {
        let (limit, shares_host_memory) = (settings.vram_limit, found.shares_host_memory());
        let mut gpu = Gpu {
            backend: found.open(limit, false)?,
            budget: found.budget(),
            limit,
            shares_host_memory,
            rates: None,
        };
        if measures {
            match rates::of_gpu(self.request.checkpoint, &found.identity(), &gpu) {
                Ok(rates) => gpu.rates = Some(rates),
                // A device that cannot run a few small graphs would not run a model.
                Err(error) if self.request.layers.is_none() && error.kind() != ErrorKind::OutOfMemory => {
                    return Err(error);
                }
                Err(error) => {
                    self.warnings.push(format!("{}'s speed could not be measured: {error}", found.name()))
                }
            }
        }
        Ok(gpu)
    }

    /// Weights that do not fit in memory can run from a mapped file, and in no other way.
    fn host_shortage(&self, proposal: &Proposal) -> Option<String> {
        let available = self.request.host_memory.filter(|_| !proposal.is_resident)?;
        let (weights, available) = (mebibytes(proposal.host_weights), mebibytes(available));
        Some(format!("the weights ({weights}) leave no room in the available memory ({available})"))
    }

    fn shortfalls(&self, proposal: &Proposal) -> Vec<String> {
        let outcome = match self.request.is_mapped {
            true => "so they run from the mapped file, which is slower",
            false => "and they cannot run from a mapped file",
        };
        let shortage = self.host_shortage(proposal).map(|shortage| format!("{shortage}, {outcome}"));
        proposal.warnings.iter().cloned().chain(shortage).collect()
    }

    fn verdict(&self, proposal: &Proposal) -> Option<String> {
        let what = if proposal.assignment.layers_at(Site::Host) == 0 { "experts" } else { "layers" };
        Some(match proposal.decided_by? {
            Factor::Memory => format!("no more {what} fit; a shorter context makes room for more"),
            Factor::Speed => format!("more {what} would fit, but are predicted to be slower"),
            Factor::Remembered => {
                format!(
                    "this number of layers was saved; delete {} to forget it",
                    self.saved_in.as_ref()?.display()
                )
            }
        })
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
            cpu_moe: assignment.host_experts,
            context: options.context,
            devices: self.request.gpus.iter().enumerate().filter_map(on_gpu).collect(),
            host: part(Site::Host, backends::CPU, platform::cpu_name(), self.request.host_memory)
                .unwrap_or_default(),
            verdict: self.verdict(proposal),
            reasons: [&self.reasons[..], reasons, &self.warnings, &self.shortfalls(proposal)].concat(),
        }
    }
}

/// Where the best number of layers is kept, for this model on these GPUs under these settings.
pub(super) fn saved_layers(fingerprint: u64, gpus: &[FoundGpu], settings: &Settings) -> Option<Entry> {
    Some(Entry::new(&platform::cache_dir()?, "layers", layers_key(fingerprint, gpus, settings)))
}

fn layers_key(fingerprint: u64, gpus: &[FoundGpu], settings: &Settings) -> Value {
    json!({
        "model": format!("{fingerprint:016x}"),
        "devices": Vec::from_iter(select::distinct(gpus).map(FoundGpu::uuid)),
        "cpu_moe": settings.cpu_moe,
        "split": settings.split,
        "overrides": settings.overrides,
        "state_on_host": settings.state_on_host,
        "vram_limit": settings.vram_limit,
    })
}

fn saved_offload(value: &Value) -> Option<Offload> {
    let count = |name: &str| usize::try_from(value[name].as_u64()?).ok();
    Some(Offload { layers: count("layers")?, host_experts: count("cpu_moe")? })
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Python's `xxhash` gave the name.
    #[test]
    fn layers_that_the_first_release_saved_are_found() {
        let text = r#"{"version": 1, "value": {"layers": 7, "cpu_moe": 2}, "key": {
            "model": "0000000000000abc", "devices": [], "cpu_moe": null, "split": [3.0, 1.0],
            "overrides": [["exps", "CPU"]], "state_on_host": false, "vram_limit": 1024}}"#;
        let cache = tempfile::tempdir().unwrap();
        std::fs::create_dir(cache.path().join("placement")).unwrap();
        std::fs::write(cache.path().join("placement/layers-919528c0a95ef071.json"), text).unwrap();
        let settings = Settings {
            split: Some(vec![3.0, 1.0]),
            overrides: vec![("exps".to_owned(), "CPU".to_owned())],
            vram_limit: Some(1024),
            ..Settings::default()
        };
        let entry = Entry::new(cache.path(), "layers", layers_key(0xabc, &[], &settings));
        let saved = saved_offload(&entry.read().unwrap()).unwrap();
        assert_eq!((saved.layers, saved.host_experts), (7, 2));
    }
}
