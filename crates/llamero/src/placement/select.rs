//! Which of the machine's GPUs a model may use.

use crate::backends::{self, FoundGpu};
use crate::{Error, ErrorKind, Result};

/// Some GPUs, or why there are none.
pub(super) type Selection = Result<Vec<FoundGpu>, String>;

/// The GPUs with these `names`, or else the default ones.
pub(super) fn gpus(names: Option<&[String]>) -> Result<Selection> {
    let Some(names) = names else { return Ok(defaults()) };
    let names = Vec::from_iter(names.iter().filter(|name| !name.eq_ignore_ascii_case(backends::CPU)));
    let Some(first) = names.first() else { return Ok(Err("the list of GPUs to use is empty".to_owned())) };
    let found = backends::gpus().map_err(|error| {
        Error::new(ErrorKind::Device, format_args!("{first:.40} cannot be used: {error}"))
    })?;
    let mut chosen = Vec::<FoundGpu>::new();
    for name in names {
        let invalid = |problem| Error::new(ErrorKind::InvalidInput, problem);
        let Some(gpu) = found.iter().find(|gpu| gpu.name().eq_ignore_ascii_case(name)) else {
            let known = Vec::from_iter(found.iter().map(FoundGpu::name)).join(", ");
            return Err(invalid(format!("no GPU is named '{name:.40}'; found {known}")));
        };
        if chosen.iter().any(|other| other.name() == gpu.name()) {
            return Err(invalid(format!("{} is named twice", gpu.name())));
        }
        chosen.push(gpu.clone());
    }
    Ok(Ok(chosen))
}

/// The cards, or else one integrated GPU: beside a card it would only slow things down.
fn defaults() -> Selection {
    let found = backends::gpus().map_err(|error| error.to_string())?;
    let (shared, cards): (Vec<_>, Vec<_>) = found.into_iter().partition(FoundGpu::shares_host_memory);
    if !cards.is_empty() {
        return Ok(cards);
    }
    match shared.iter().find(|gpu| !gpu.is_software()) {
        Some(integrated) => Ok(vec![integrated.clone()]),
        None => {
            let names = Vec::from_iter(shared.iter().map(FoundGpu::name)).join(", ");
            Err(format!(
                "software devices are used only when they are named, and there is no other ({names})"
            ))
        }
    }
}
