//! Which of the machine's GPUs a model may use.

use crate::backends::{self, FoundGpu, Gpus, Missing};
use crate::{Error, ErrorKind, Result};

/// Some GPUs, or why there are none. A card that is listed again is to be used only if its first entry fails.
pub(super) type Selection = Result<Vec<FoundGpu>, String>;

/// The GPUs with these `names`, or else the default ones.
pub(super) fn gpus(names: Option<&[String]>, warnings: &mut Vec<String>) -> Result<Selection> {
    let Some(names) = names else { return Ok(defaults(Gpus::all(), warnings)) };
    let names = names.iter().map(String::as_str).filter(|name| !name.eq_ignore_ascii_case(backends::CPU));
    let (gpus, mut chosen) = (Gpus::like(names.clone()), Vec::<FoundGpu>::new());
    let invalid = |problem| Error::new(ErrorKind::InvalidInput, problem);
    for name in names {
        let gpu = gpus.get(name).map_err(|missing| match missing {
            Missing::Unknown(known) => invalid(format!("no GPU is named '{name:.40}'; found {known}")),
            Missing::Unavailable(reason) => {
                Error::new(ErrorKind::Device, format_args!("{name:.40} cannot be used: {reason}"))
            }
        })?;
        match chosen.iter().find(|other| other.is_same_card(gpu)).map(FoundGpu::name) {
            Some(other) if other == gpu.name() => return Err(invalid(format!("{other} is named twice"))),
            Some(other) => return Err(invalid(format!("{other} and {} are the same card", gpu.name()))),
            None => chosen.push(gpu.clone()),
        }
    }
    Ok(if chosen.is_empty() { Err("the list of GPUs to use is empty".to_owned()) } else { Ok(chosen) })
}

/// The first entry of each card.
pub(super) fn distinct(gpus: &[FoundGpu]) -> impl Iterator<Item = &FoundGpu> {
    let is_first =
        |&(index, gpu): &(usize, &FoundGpu)| !gpus[..index].iter().any(|other| other.is_same_card(gpu));
    gpus.iter().enumerate().filter(is_first).map(|(_, gpu)| gpu)
}

/// The cards, or else one integrated GPU: beside a card it would only slow things down.
fn defaults(gpus: Gpus, warnings: &mut Vec<String>) -> Selection {
    let is_curable =
        |reason: &&llamero_tensor::Error| reason.kind() != llamero_tensor::ErrorKind::Unsupported;
    warnings.extend(gpus.unavailable.iter().filter(is_curable).map(ToString::to_string));
    if gpus.found.is_empty() {
        return Err(gpus.reasons());
    }
    let (shared, cards): (Vec<_>, Vec<_>) = gpus.found.into_iter().partition(FoundGpu::shares_host_memory);
    if !cards.is_empty() {
        return Ok(cards);
    }
    match shared.iter().find(|gpu| !gpu.is_software()) {
        Some(integrated) => Ok(shared.iter().filter(|gpu| gpu.is_same_card(integrated)).cloned().collect()),
        None => {
            let names = Vec::from_iter(shared.iter().map(FoundGpu::name)).join(", ");
            Err(format!(
                "software devices are used only when they are named, and there is no other ({names})"
            ))
        }
    }
}
