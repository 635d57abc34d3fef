//! The flags of `serve` that say how it answers.

use std::path::PathBuf;
use std::time::Duration;

use llamero::Server;

use crate::cli::failure::{Failure, Result};
use crate::cli::{flags, input};

#[derive(clap::Args)]
#[command(next_help_heading = "Access and limits")]
pub struct Access {
    /// Require this key; several are separated by commas
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    api_key: Vec<String>,
    /// A file with a key on each line
    #[arg(long, value_name = "PATH")]
    api_key_file: Option<PathBuf>,
    /// Let pages of this web origin call the server; * is any
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    allow_origin: Vec<String>,
    /// Answer to this host name, beside addresses and localhost; * is any
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// Serve no chat page
    #[arg(long, alias = "no-webui", overrides_with = "ui")]
    no_ui: bool,
    #[arg(long, alias = "webui", hide = true)]
    ui: bool,
    /// The largest body of a request [default: 16]
    #[arg(long, value_name = "MIB", value_parser = flags::positive)]
    max_body: Option<usize>,
    /// The most requests that are running or queued [default: 256]
    #[arg(long, value_name = "N", value_parser = flags::positive)]
    max_requests: Option<usize>,
    /// How long a client may stall [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = flags::positive)]
    timeout: Option<usize>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Saved state")]
pub struct Stores {
    /// Memory for prefixes that have left the context; -1 is no limit [default: an eighth of what is free, up to 8192]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(i64).range(-1..))]
    cache_ram: Option<i64>,
    /// Keep such prefixes in this folder too, where they outlive the server
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The most that the folder holds
    #[arg(long, value_name = "MIB", default_value_t = 16384, requires = "cache_dir")]
    cache_disk: u64,
    /// Let clients save and restore slots as files in this folder
    #[arg(long, value_name = "DIR")]
    slot_save_path: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Replies")]
pub struct Replies {
    /// The most tokens in a reply whose request names no limit; -1 is no limit but the context
    #[arg(short, long, alias = "predict", value_name = "N", default_value_t = -1)]
    n_predict: i64,
    /// A JSON object of variables for the chat template
    #[arg(long, value_name = "JSON")]
    chat_template_kwargs: Option<String>,
    /// Whether the template asks for reasoning; auto leaves that to it
    #[arg(long, value_name = "MODE", default_value = "auto")]
    reasoning: Reasoning,
    /// Close a model's reasoning after this many tokens; -1 is no limit
    #[arg(long, value_name = "N", default_value_t = -1, value_parser = clap::value_parser!(i64).range(-1..))]
    reasoning_budget: i64,
    /// With none, reasoning stays in the answer where a request has no tools
    #[arg(long, value_name = "FORMAT", default_value = "auto", value_parser = ["none", "deepseek", "auto"])]
    reasoning_format: String,
    /// How a text's tokens become one embedding [default: the model's own]
    #[arg(long, value_name = "KIND")]
    pooling: Option<flags::PoolingName>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Reasoning {
    #[value(aliases = ["1", "true", "enabled"])]
    On,
    #[value(aliases = ["0", "false", "disabled"])]
    Off,
    #[value(alias = "-1")]
    Auto,
}

impl Access {
    pub fn has_key(&self) -> bool {
        !self.api_key.is_empty() || self.api_key_file.is_some()
    }

    pub fn keys(&self) -> Result<Vec<String>> {
        let mut keys = self.api_key.clone();
        if keys.iter().any(String::is_empty) {
            return Err(Failure::new("an API key cannot be empty"));
        }
        if let Some(path) = &self.api_key_file {
            let text = input::read_file(path)?;
            if text.trim().is_empty() {
                return Err(Failure::at(path, "the file holds no key"));
            }
            keys.extend(text.lines().map(str::trim).filter(|key| !key.is_empty()).map(String::from));
        }
        Ok(keys)
    }

    pub fn apply(&self, server: Server) -> Result<Server> {
        let server = self.keys()?.into_iter().fold(server, Server::api_key).page(!self.no_ui);
        let server = self.allow_origin.iter().fold(server, Server::allow_origin);
        let server = self.allow_host.iter().fold(server, Server::allow_host);
        let server = self
            .max_body
            .iter()
            .map(|size| size.saturating_mul(1 << 20))
            .fold(server, Server::max_body_bytes);
        let server = self.max_requests.into_iter().fold(server, Server::max_requests);
        Ok(self
            .timeout
            .iter()
            .map(|&seconds| Duration::from_secs(seconds as u64))
            .fold(server, Server::timeout))
    }
}

impl Stores {
    pub fn has_files(&self) -> bool {
        self.cache_dir.is_some() || self.slot_save_path.is_some()
    }

    pub fn apply(&self, mut server: Server) -> Result<Server> {
        for folder in self.cache_dir.iter().chain(&self.slot_save_path) {
            std::fs::create_dir_all(folder).map_err(|cause| Failure::at(folder, cause))?;
        }
        let bytes = |mebibytes: u64| mebibytes.saturating_mul(1 << 20);
        if let Some(folder) = &self.cache_dir {
            server = server.store_folder(folder, bytes(self.cache_disk));
        }
        let server = self
            .cache_ram
            .iter()
            .map(|&size| bytes(size.try_into().unwrap_or(u64::MAX)))
            .fold(server, Server::store_bytes);
        Ok(self.slot_save_path.iter().fold(server, Server::slot_folder))
    }
}

impl Replies {
    pub fn apply(&self, server: Server) -> Result<Server> {
        let thinking = (self.reasoning != Reasoning::Auto)
            .then(|| format!(r#"{{"enable_thinking": {}}}"#, self.reasoning == Reasoning::On));
        let server = self
            .chat_template_kwargs
            .iter()
            .chain(&thinking)
            .map(String::as_str)
            .try_fold(server, Server::template_variables)?;
        let server = usize::try_from(self.n_predict).into_iter().fold(server, Server::max_tokens);
        let server =
            usize::try_from(self.reasoning_budget).into_iter().fold(server, Server::reasoning_budget);
        Ok(self
            .pooling
            .map(Into::into)
            .into_iter()
            .fold(server, Server::pooling)
            .inline_reasoning(self.reasoning_format == "none"))
    }
}
