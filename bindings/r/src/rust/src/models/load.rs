//! Finding and loading a model.

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use llamero::{GpuLayers, HubModel, ModelOptions, Progress, Session, SessionOptions};

use super::jobs::{self, Link};
use super::{Conversation, Model};
use crate::Result;
use crate::bridge::{Args, Handle, Value};

pub fn start(args: &Args) -> Result<Value> {
    let name = args.get("path_or_hub_name").text()?;
    let session = session_options(args)?;
    let options = model_options(args)?.plan_for(session.clone());
    let load = move |link: &Link| {
        let path = if is_hub_name(&name) { fetch(&name, link)? } else { name.into() };
        let model = llamero::Model::open_with(path, &options)?;
        link.ensure_wanted()?;
        let mut session = Session::with_options(&model, &session)?;
        Ok(Model::new(Conversation { sequence: session.add_sequence()?, session, last: None }))
    };
    jobs::start(load, |model| Handle::new(model).into())
}

fn session_options(args: &Args) -> Result<SessionOptions> {
    // One sequence is the conversation. The others are for embedding.
    let parallel = args.given("parallel").map_or(Ok(1), |parallel| parallel.size())?;
    ensure!((1..=256).contains(&parallel), "`parallel` must be from 1 to 256");
    let mut options = SessionOptions::new().max_sequences(1 + parallel);
    if let Some(threads) = args.given("threads") {
        options = options.threads(threads.threads()?);
    }
    if let Some(context) = args.given("context") {
        options = options.context(context.size()?);
    }
    if let Some(batch_size) = args.given("batch_size") {
        options = options.batch_size(batch_size.size()?);
    }
    if let Some(dtype) = args.given("key_type") {
        options = options.key_type(dtype.dtype()?);
    }
    if let Some(dtype) = args.given("value_type") {
        options = options.value_type(dtype.dtype()?);
    }
    Ok(options)
}

fn model_options(args: &Args) -> Result<ModelOptions> {
    let layers = args.get("gpu_layers");
    let layers = if layers.is_text() { layers.text()?.parse()? } else { GpuLayers::Count(layers.size()?) };
    let mut options = ModelOptions::new().gpu_layers(layers);
    if let Some(devices) = args.given("devices") {
        options = options.devices(devices.texts()?);
    }
    if let Some(quantization) = args.given("quantize") {
        options = options.quantize(quantization.text()?.parse()?);
    }
    if let Some(template) = args.given("chat_template") {
        options = options.chat_template(template.text()?);
    }
    if let Some(mmap) = args.given("mmap") {
        options = options.mmap(mmap.flag()?);
    }
    Ok(options)
}

/// A mistyped path should be reported as one, not sent to the hub.
fn is_hub_name(name: &str) -> bool {
    let looks_like_path = name.starts_with(['.', '/'])
        || [".gguf", ".safetensors"].iter().any(|end| name.ends_with(end))
        || name.contains('\\');
    name.matches('/').count() == 1 && !looks_like_path && !Path::new(name).exists()
}

fn fetch(name: &str, link: &Link) -> Result<PathBuf> {
    let mut last = String::new();
    Ok(HubModel::new(name).fetch(|progress| {
        if link.ensure_wanted().is_err() {
            // Unwinding is the one way to stop a download. What has arrived is kept for the next try.
            resume_unwind(Box::new("cancelled"));
        }
        let note = match progress {
            Progress::Downloading { file, total, .. } => {
                format!("Downloading {file} ({:.1} MB)", total as f64 / 1e6)
            }
            Progress::Waiting { file, .. } => format!("Waiting for another process to download {file}"),
            _ => return,
        };
        if note != last {
            last.clone_from(&note);
            link.note(note);
        }
    })?)
}
