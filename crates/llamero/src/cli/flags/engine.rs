//! The flags that say how a model is loaded and run.

use std::path::Path;

use llamero::{DType, GpuLayers, Model, ModelOptions, Quantization, SessionOptions};

use super::adaptation::Adaptation;
use super::{Located, Template, gpu, positive};
use crate::cli::failure::Result;

pub const BATCH_SIZE: usize = 2048;
pub const UBATCH_SIZE: usize = 512;

#[derive(clap::Args)]
#[command(next_help_heading = "Engine")]
pub struct Engine {
    /// Tokens in the context; 0 is the trained length, reduced to fit memory
    #[arg(short, long, value_name = "N", default_value_t = 0)]
    ctx_size: usize,
    /// Threads; -1 is one for each core
    #[arg(short, long, value_name = "N", default_value_t = -1)]
    threads: i64,
    /// An upper limit on -ub
    #[arg(short, long, value_name = "N", default_value_t = BATCH_SIZE, value_parser = positive)]
    batch_size: usize,
    /// Tokens in one pass through the model
    #[arg(long, value_name = "N", default_value_t = UBATCH_SIZE, value_parser = positive)]
    ubatch_size: usize,
    /// Checkpoints to keep of recurrent and sliding-window state [default: 4 in a chat, in a server or with --prompt-cache, else 0]
    #[arg(long, alias = "swa-checkpoints", value_name = "N")]
    ctx_checkpoints: Option<usize>,
    /// The type that keys are stored in: f16, q8_0 or q4_0
    #[arg(long, value_name = "TYPE", default_value = "f16")]
    cache_type_k: DType,
    /// The type that values are stored in
    #[arg(long, value_name = "TYPE", default_value = "f16")]
    cache_type_v: DType,
    /// Quantize floating-point weights while loading, to q8_0 or q4_k_m for example
    #[arg(long, value_name = "TYPE")]
    quant: Option<Quantization>,
    /// Read the weights into memory instead of mapping the file
    #[arg(long, overrides_with = "mmap")]
    no_mmap: bool,
    #[arg(long, hide = true)]
    mmap: bool,
    /// Layers to run on GPUs: a number, all or auto
    #[arg(long, alias = "gpu-layers", value_name = "N", default_value = "auto", help_heading = "GPU")]
    n_gpu_layers: GpuLayers,
    /// Keep keys and values, and attention, on the CPU
    #[arg(long, overrides_with = "kv_offload", help_heading = "GPU")]
    no_kv_offload: bool,
    #[arg(long, hide = true)]
    kv_offload: bool,
    #[command(flatten)]
    devices: gpu::Devices,
    #[command(flatten)]
    adaptation: Adaptation,
}

impl Engine {
    /// Loads the model with room for `session`.
    pub fn load_for(&self, path: &Path, session: SessionOptions) -> Result<Model> {
        open_model(path, &self.model_options().plan_for(session))
    }

    /// The same, for a model that may have no file.
    pub fn load_any(&self, model: &Located<'_>, session: SessionOptions) -> Result<Model> {
        match model {
            Located::Path(path) => self.load_for(path, session),
            Located::Synthetic(name) => {
                let model = Model::synthetic(name, &self.model_options().plan_for(session))?;
                gpu::announce(model.placement());
                Ok(model)
            }
        }
    }

    /// The same, with any chat template in place of its own.
    pub fn load_for_chat(&self, path: &Path, session: SessionOptions, template: &Template) -> Result<Model> {
        open_model(path, &self.chat_options(template)?.plan_for(session))
    }

    pub fn chat_options(&self, template: &Template) -> Result<ModelOptions> {
        Ok(template.read()?.into_iter().fold(self.model_options(), ModelOptions::chat_template))
    }

    pub fn model_options(&self) -> ModelOptions {
        let options = model_options(!self.no_mmap, self.quant)
            .gpu_layers(self.n_gpu_layers)
            .offload_state(!self.no_kv_offload)
            .plan_for(self.session_options());
        self.adaptation.apply(self.devices.apply(options))
    }

    /// How a draft model is loaded: on the same devices, and with none of the changes to the main model.
    pub fn draft_options(&self, layers: Option<GpuLayers>) -> ModelOptions {
        let usual =
            if self.n_gpu_layers == GpuLayers::Count(0) { self.n_gpu_layers } else { GpuLayers::Auto };
        self.devices.choose(model_options(!self.no_mmap, None)).gpu_layers(layers.unwrap_or(usual))
    }

    pub fn gpu_layers(&self) -> GpuLayers {
        self.n_gpu_layers
    }

    /// The threads that the user set, if any.
    pub fn threads(&self) -> Option<usize> {
        usize::try_from(self.threads).ok().filter(|&threads| threads > 0)
    }

    /// The context that the user set, if any.
    pub fn context(&self) -> Option<usize> {
        Some(self.ctx_size).filter(|&tokens| tokens > 0)
    }

    /// The types of keys and of values.
    pub fn cache_types(&self) -> (DType, DType) {
        (self.cache_type_k, self.cache_type_v)
    }

    /// For a command that never goes back, so that checkpoints would only cost memory and passes.
    pub fn session_options(&self) -> SessionOptions {
        self.rewinding_session_options().checkpoints(self.ctx_checkpoints.unwrap_or(0))
    }

    pub fn rewinding_session_options(&self) -> SessionOptions {
        let options = session_options(self.threads, self.batch_size, self.ubatch_size)
            .key_type(self.cache_type_k)
            .value_type(self.cache_type_v);
        let options = self.ctx_checkpoints.into_iter().fold(options, SessionOptions::checkpoints);
        self.context().into_iter().fold(options, SessionOptions::context)
    }
}

/// Loads a model, and says where its layers are.
pub fn open_model(path: &Path, options: &ModelOptions) -> Result<Model> {
    let model = Model::open_with(path, options)?;
    gpu::announce(model.placement());
    Ok(model)
}

pub fn model_options(mmap: bool, quant: Option<Quantization>) -> ModelOptions {
    quant.into_iter().fold(ModelOptions::new().mmap(mmap), ModelOptions::quantize)
}

/// The meaning of `-t`, `-b` and `-ub`.
pub fn session_options(threads: i64, batch_size: usize, ubatch_size: usize) -> SessionOptions {
    let options = SessionOptions::new().batch_size(ubatch_size.min(batch_size));
    match usize::try_from(threads) {
        Ok(threads @ 1..) => options.threads(threads),
        _ => options,
    }
}
