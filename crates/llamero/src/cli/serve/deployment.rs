//! `llamero serve` in pieces, for the Python package to spread over a cluster.

use std::ffi::OsString;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use llamero::stages::{self, Stage, Transport};
use llamero::{Model, ModelOptions, Server, Session};

use super::{Args, whole};
use crate::cli::failure::{Failure, Result};
use crate::cli::units::mebibytes;
use crate::cli::{Command, arguments, console, flags};

/// The flags of `serve`. Every process of a cluster parses the same ones.
pub struct Deployment {
    args: Arc<Args>,
    warnings: Vec<String>,
}

impl Deployment {
    /// From here on, warnings go to standard error.
    pub fn parse(flags: Vec<OsString>) -> Result<Self> {
        console::show_warnings();
        let words = ["llamero", "serve"].map(OsString::from).into_iter().chain(flags);
        let mut warnings = Vec::new();
        match arguments::parse(words.collect(), &mut warnings) {
            Ok(Command::Serve(args)) => Ok(Self { args: args.into(), warnings }),
            Ok(_) => Err(Failure::new("these are not the flags of serve")),
            Err(error) => {
                let message = error.to_string();
                let cause = message.split("\n\nUsage:").next().unwrap_or_default();
                Err(Failure::new(cause.trim_start_matches("error: ").trim_end()))
            }
        }
    }

    /// Refuses flags that this many `stages` cannot honour, and warns of those that are ignored.
    pub fn check(&self, stages: usize) -> Result<()> {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if stages > 1 && (self.args.models_dir.is_some() || self.args.stores.has_files()) {
            return Err(Failure::new(
                "--models-dir, --cache-dir and --slot-save-path do not work with stages",
            ));
        }
        Ok(())
    }

    /// The host and the port that clients connect to.
    pub fn address(&self) -> (&str, u16) {
        (self.args.host(), self.args.port)
    }

    /// The keys, of which clients need one if there are any.
    pub fn keys(&self) -> Result<Vec<String>> {
        self.args.access.keys()
    }

    /// What the servers allow their clients, which a proxy should keep to.
    pub fn limits(&self) -> Result<llamero_server::Limits> {
        Ok(self.server()?.config.limits)
    }

    /// The threads, if they were set.
    pub fn threads(&self) -> Option<usize> {
        self.args.engine.threads()
    }

    /// The requests that run at once.
    pub fn slots(&self) -> usize {
        self.args.slots()
    }

    /// The blocks of each stage, given its free `memory`.
    pub fn cut(&self, memory: &[u64]) -> Result<Vec<Range<usize>>> {
        Ok(stages::cut(self.args.source.locate()?, &self.model_options()?, memory)?)
    }

    /// Loads a stage before the last.
    pub fn stage(&self, blocks: Range<usize>) -> Result<Stage> {
        Ok(Stage::new(&self.load(blocks)?, &self.args.session_options())?)
    }

    /// The server of a whole model, which it loads once it runs.
    pub fn server(&self) -> Result<Server> {
        self.args.configure(whole(self.args.clone())?)
    }

    /// Loads the last `blocks`, and gives their server.
    pub fn server_after(&self, blocks: Range<usize>, earlier: impl Transport + 'static) -> Result<Server> {
        let session = Session::after_stages(&self.load(blocks)?, &self.args.session_options(), earlier)?;
        let session = Mutex::new(Some(self.args.announce(session)));
        let load =
            move || session.lock().ok().and_then(|mut held| held.take()).ok_or("the stages are in use");
        self.args.configure(Server::single(self.args.name(), load))
    }

    fn model_options(&self) -> Result<ModelOptions> {
        Ok(self.args.engine.chat_options(&self.args.template)?.plan_for(self.args.session_options()))
    }

    fn load(&self, blocks: Range<usize>) -> Result<Model> {
        let model =
            flags::open_model(&self.args.source.locate()?, &self.model_options()?.stage(blocks.clone()))?;
        let placement = model.placement();
        let bytes: u64 =
            placement.devices.iter().chain([&placement.host]).map(|used| used.weight_bytes).sum();
        let (first, last, size) = (blocks.start, blocks.end - 1, mebibytes(bytes));
        console::note(format_args!("blocks {first} to {last} are here, with {size:.1} MiB of weights"));
        Ok(model)
    }
}
