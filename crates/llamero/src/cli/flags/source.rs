//! The flags that name a model.

use std::path::PathBuf;

use llamero::HubModel;

use crate::cli::download;
use crate::cli::failure::{Failure, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
#[command(group = clap::ArgGroup::new("source").args(["model", "hf_repo"]).required(true))]
pub struct Source {
    /// A GGUF file or a Hugging Face folder
    #[arg(short, long, value_name = "PATH")]
    model: Option<PathBuf>,
    /// A model on the Hugging Face hub
    #[arg(long, value_name = "OWNER/REPO[:QUANT]")]
    hf_repo: Option<String>,
    /// A GGUF file of that repository, in place of QUANT
    #[arg(long, value_name = "FILE", conflicts_with = "model")]
    hf_file: Option<String>,
    /// Use only what has been downloaded, and never the network
    #[arg(long)]
    offline: bool,
}

impl Source {
    /// The name of its repository, file or folder.
    pub fn name(&self) -> String {
        let file =
            self.model.as_deref().map(|path| path.file_name().unwrap_or(path.as_os_str()).to_string_lossy());
        self.hf_repo.clone().or(file.map(String::from)).unwrap_or_default()
    }

    /// The model's local path, after any download.
    pub fn locate(&self) -> Result<PathBuf> {
        match &self.hf_repo {
            Some(name) => self.fetch(name, self.hf_file.as_deref()),
            None => self.model.clone().ok_or_else(|| Failure::new("give a model with -m or -hf")),
        }
    }

    /// The local path of any model on the hub.
    pub fn fetch(&self, name: &str, file: Option<&str>) -> Result<PathBuf> {
        download::fetch(&file.into_iter().fold(HubModel::new(name), HubModel::file).offline(self.offline))
    }
}

/// Like [`Source`], for a command that can also do with random weights.
#[derive(clap::Args)]
#[command(mut_group("source", |group| group.arg("synthetic")))]
pub struct AnySource {
    #[command(flatten)]
    flags: Source,
    /// A model of random weights, as 1b:TYPE or 7b:TYPE, such as 7b:q4_0
    #[arg(long, value_name = "NAME", conflicts_with_all = ["hf_file", "quant"], help_heading = "Model")]
    synthetic: Option<String>,
}

/// A model that is ready to be loaded.
pub enum Located<'a> {
    Path(PathBuf),
    Synthetic(&'a str),
}

impl AnySource {
    pub fn locate(&self) -> Result<Located<'_>> {
        self.synthetic
            .as_deref()
            .map_or_else(|| self.flags.locate().map(Located::Path), |name| Ok(Located::Synthetic(name)))
    }
}

/// Like [`Source`], for a command whose one operand is the model.
#[derive(clap::Args)]
#[command(mut_group("source", |group| group.arg("operand")))]
pub struct Operand {
    #[command(flatten)]
    flags: Source,
    /// The same as -m
    #[arg(value_name = "MODEL", conflicts_with = "hf_file")]
    operand: Option<PathBuf>,
}

impl Operand {
    pub fn locate(&self) -> Result<PathBuf> {
        self.operand.clone().map_or_else(|| self.flags.locate(), Ok)
    }
}
