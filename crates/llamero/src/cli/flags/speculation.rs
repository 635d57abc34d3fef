//! The flags of speculative decoding.

use std::path::PathBuf;

use llamero::{GpuLayers, Model, Session, SessionOptions, Speculation};

use super::{Engine, Source};
use crate::cli::failure::Result;

#[derive(clap::Args)]
#[command(next_help_heading = "Speculation")]
#[group(id = "speculation")]
pub struct Flags {
    /// A smaller model with the same vocabulary, which guesses the next tokens
    #[arg(long, alias = "spec-draft-model", value_name = "PATH")]
    model_draft: Option<PathBuf>,
    /// The same, from the Hugging Face hub
    #[arg(long, alias = "spec-draft-hf", value_name = "OWNER/REPO[:QUANT]", conflicts_with = "model_draft")]
    hf_repo_draft: Option<String>,
    /// Whether to guess from earlier text that ends the same way
    #[arg(long, value_name = "TYPE", default_value = "none")]
    spec_type: Kind,
    /// The most guesses in one pass, up to 32 [default: 7]
    #[arg(long, aliases = ["draft", "draft-max", "draft-n"], value_name = "N")]
    spec_draft_n_max: Option<usize>,
    /// The draft model stops at a token that it finds less likely than this [default: 0.75]
    #[arg(long, alias = "draft-p-min", value_name = "X")]
    spec_draft_p_min: Option<f32>,
    /// Layers of the draft model to run on GPUs [default: auto, or 0 with -ngl 0]
    #[arg(long, aliases = ["gpu-layers-draft", "spec-draft-ngl"], value_name = "N")]
    n_gpu_layers_draft: Option<GpuLayers>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    /// Only a draft model guesses, if there is one
    #[value(aliases = ["draft", "draft-simple"])]
    None,
    /// Look the last tokens up in the prompt and the reply
    #[value(aliases = ["ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache"])]
    Ngram,
}

impl Flags {
    /// The draft model's local path, after any download.
    pub fn locate(&self, source: &Source) -> Result<Option<PathBuf>> {
        let fetched = self.hf_repo_draft.as_ref().map(|name| source.fetch(name, None)).transpose()?;
        Ok(fetched.or_else(|| self.model_draft.clone()))
    }

    /// Loads the draft model into the memory that `session` has left.
    pub fn apply(&self, draft: Option<PathBuf>, session: &mut Session, engine: &Engine) -> Result<()> {
        let speculation = Speculation::new().lookup(self.spec_type == Kind::Ngram);
        let speculation = self.spec_draft_n_max.into_iter().fold(speculation, Speculation::max_guesses);
        let mut speculation =
            self.spec_draft_p_min.into_iter().fold(speculation, Speculation::min_probability);
        if let Some(path) = draft {
            let sizes =
                SessionOptions::new().context(session.longest_sequence()).batch_size(session.batch_size());
            let (keys, values) = engine.cache_types();
            let sizes = sizes.key_type(keys).value_type(values);
            let options = engine.draft_options(self.n_gpu_layers_draft).plan_for(sizes.checkpoints(1));
            speculation = speculation.draft_model(&Model::open_with(path, &options)?);
        } else if self.n_gpu_layers_draft.is_some() {
            tracing::warn!("-ngld is ignored, because there is no draft model");
        }
        Ok(session.speculate(&speculation)?)
    }
}
