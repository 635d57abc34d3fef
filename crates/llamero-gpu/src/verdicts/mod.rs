//! Checking kernels against the reference before they compute anything for a user.
//!
//! Drivers and cards differ, and most have never run our kernels. So each step, unless it is only elementwise, is first
//! tried on a small input, once for a device and driver. If its fast variant is wrong, the plain one takes its place. If
//! that is wrong too, the step is refused.

mod inputs;
mod probe;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use llamero_tensor::backend::Node;
use llamero_tensor::{Backend, Error, ErrorKind, Graph, Reference, Result, Scheduler, Tensor};
use xxhash_rust::xxh3::Xxh3;

use crate::cache_file;
use crate::capabilities::Features;
use crate::template::Files;
use inputs::Inputs;
use probe::Probe;

/// The error allowed, as a share of a value or of the root mean square. Rounding to `f16` makes up to half of this.
const TOLERANCE: f32 = 1.0 / 256.0;

/// Gives a back end on the device that uses these features, and checks nothing.
pub(crate) type Unchecked<'a> = &'a dyn Fn(Features) -> Arc<dyn Backend>;

pub(crate) struct Verdicts {
    device: String,
    features: Features,
    /// Whether each variant passed.
    known: BTreeMap<String, bool>,
    /// The probes whose replacement the user has been told of.
    told: HashSet<String>,
    file: Option<PathBuf>,
}

impl Verdicts {
    /// Verdicts are kept for as long as the `identity` of the device and the text of the `kernels` stay the same.
    pub fn new(
        device: &str,
        identity: &str,
        features: Features,
        kernels: Files,
        cache_dir: Option<&Path>,
    ) -> Self {
        let mut hash = Xxh3::new();
        let texts = kernels.iter().map(|(_, text)| *text);
        texts.chain([identity, env!("CARGO_PKG_VERSION")]).for_each(|text| hash.update(text.as_bytes()));
        let file = cache_dir.map(|folder| folder.join(format!("kernels-{:016x}.verdicts", hash.digest())));
        Self { device: device.to_owned(), features, known: read(file.as_deref()), told: HashSet::new(), file }
    }

    /// The features with which the device computes `step` correctly.
    pub fn features_for(&mut self, step: &[Node], unchecked: Unchecked<'_>) -> Result<Features> {
        let (probes, plain) = (Probe::all_of(step), Features::default());
        let mut is_fast = self.features != plain;
        for probe in probes.iter().filter(|probe| probe.has_fast_variant()) {
            is_fast = is_fast && self.fast_passes(probe, unchecked)?;
        }
        for probe in probes.iter().filter(|probe| !is_fast || !probe.has_fast_variant()) {
            let name = format!("plain {probe}");
            let passes = match self.known.get(&name) {
                Some(&passes) => passes,
                None => self.remember(name, agrees(probe, unchecked(plain))??),
            };
            if !passes {
                let (device, retry) = (&self.device, self.how_to_retry());
                let message = format!(
                    "{device} computes {probe} wrongly. Use another device, or update its driver{retry}"
                );
                return Err(Error::new(ErrorKind::Device, message));
            }
        }
        Ok(if is_fast { self.features } else { plain })
    }

    fn fast_passes(&mut self, probe: &Probe, unchecked: Unchecked<'_>) -> Result<bool> {
        let name = format!("fast {probe}");
        let passes = match self.known.get(&name) {
            Some(&passes) => passes,
            None => match agrees(probe, unchecked(self.features))? {
                // The driver refused the kernel, or it lost the device. Then at least the next process avoids it.
                Err(error) if error.kind() == ErrorKind::Device => {
                    tracing::warn!("{error}");
                    self.remember(name, false)
                }
                outcome => self.remember(name, outcome?),
            },
        };
        if !passes && self.told.insert(probe.to_string()) {
            let (device, retry) = (&self.device, self.how_to_retry());
            tracing::warn!(
                "on {device}, the fast kernel for {probe} failed its check, so a slower one is used{retry}"
            );
        }
        Ok(passes)
    }

    fn how_to_retry(&self) -> String {
        self.file
            .as_ref()
            .map(|file| format!("; delete {} to check again", file.display()))
            .unwrap_or_default()
    }

    fn remember(&mut self, name: String, passes: bool) -> bool {
        // Another process may have added some.
        self.known.extend(read(self.file.as_deref()));
        self.known.insert(name, passes);
        let line = |(name, &passes): (&String, &bool)| {
            format!("{} {name}\n", if passes { "passed" } else { "failed" })
        };
        if let Some(file) = &self.file
            && let Err(error) =
                cache_file::write(file, String::from_iter(self.known.iter().map(line)).as_bytes())
        {
            tracing::warn!("checks of GPU kernels cannot be kept in {}: {error}", file.display());
            self.file = None;
        }
        passes
    }
}

fn read(file: Option<&Path>) -> BTreeMap<String, bool> {
    let text = String::from_utf8(file.and_then(cache_file::read).unwrap_or_default()).unwrap_or_default();
    text.lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(verdict, name)| (name.to_owned(), verdict == "passed"))
        .collect()
}

/// Whether `backend` gives the reference's results. The inner error is the kernel's doing, and the outer one is not.
fn agrees(probe: &Probe, backend: Arc<dyn Backend>) -> Result<Result<bool>> {
    let compute = |backend: Arc<dyn Backend>, results: Vec<Tensor>| {
        Scheduler::new([backend]).compute(&Graph::new(&results)?)?;
        results.iter().map(Tensor::to_f32).collect::<Result<Vec<_>>>()
    };
    let reference: Arc<dyn Backend> = Arc::new(Reference::new());
    let expected = compute(reference.clone(), probe.build(&mut Inputs::new(&*reference))?)?;
    let mut inputs = Inputs::new(&*backend);
    let results = probe.build(&mut inputs)?;
    // This waits, so that a device that was already lost is not blamed on the kernel.
    inputs.random(&[1])?.to_f32()?;
    Ok(compute(backend, results)
        .map(|actual| actual.iter().zip(&expected).all(|(actual, expected)| is_close(actual, expected))))
}

fn is_close(actual: &[f32], expected: &[f32]) -> bool {
    let typical = (expected.iter().map(|value| value * value).sum::<f32>() / expected.len() as f32).sqrt();
    actual
        .iter()
        .zip(expected)
        .all(|(actual, expected)| (actual - expected).abs() <= TOLERANCE * typical.max(expected.abs()))
}
