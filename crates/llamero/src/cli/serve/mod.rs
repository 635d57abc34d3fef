//! `llamero serve`: the HTTP server.

mod deployment;
mod folder;
mod settings;

use std::net::{IpAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use llamero::{Server, Session, SessionOptions};

pub use self::deployment::Deployment;
use crate::cli::failure::{Failure, Result};
use crate::cli::{console, flags, interrupt, timings};

const SLOTS: usize = 4;
/// Texts to embed are short, and come by the hundred.
const EMBEDDING_SLOTS: usize = 32;

const EXAMPLES: &str = "\
Examples:
  llamero serve -hf HuggingFaceTB/SmolLM2-135M-Instruct
  llamero serve -m model.gguf -c 16384 -np 8 --host 0.0.0.0 --api-key-file keys.txt
  llamero serve --models-dir models --models-max 2";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_group("source", |group| group.arg("models_dir")))]
pub struct Args {
    #[command(flatten)]
    source: flags::Source,
    /// Serve the models in this folder, each loaded when a request names it
    #[arg(long, value_name = "DIR", conflicts_with_all = ["hf_file", "alias"])]
    models_dir: Option<PathBuf>,
    /// How many of those are loaded at once; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 1)]
    models_max: usize,
    /// The model's name in the APIs [default: that of its file]
    #[arg(short, long, value_name = "NAME")]
    alias: Option<String>,
    /// The address to listen on
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1", help_heading = "Server")]
    host: String,
    /// The port; 0 takes a free one
    #[arg(long, value_name = "N", default_value_t = 8080, help_heading = "Server")]
    port: u16,
    /// Requests that run at once, sharing the context; -1 is 4, or 32 with --embeddings
    #[arg(long, value_name = "N", default_value_t = -1, help_heading = "Server")]
    parallel: i64,
    /// Expect mostly embeddings. They are served without this too
    #[arg(long, alias = "embedding", help_heading = "Server")]
    embeddings: bool,
    /// Keep the loaded model from being swapped out
    #[arg(long, help_heading = "Server")]
    mlock: bool,
    #[command(flatten)]
    access: settings::Access,
    #[command(flatten)]
    stores: settings::Stores,
    #[command(flatten)]
    replies: settings::Replies,
    #[command(flatten)]
    template: flags::Template,
    #[command(flatten)]
    sampling: flags::sampling::Flags,
    #[command(flatten)]
    engine: flags::Engine,
}

pub fn execute(args: Arc<Args>) -> Result<()> {
    let (server, host) = (args.configure(whole(args.clone())?)?, args.host());
    let bound =
        TcpListener::bind((host, args.port)).and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = bound.map_err(|cause| {
        Failure::new(format_args!("cannot listen on {host}, port {}: {cause}", args.port))
    })?;
    if !address.ip().is_loopback() && !args.access.has_key() {
        tracing::warn!("anyone who can reach this machine can use the server; see --api-key");
    }
    let stop = interrupt::defer_with_termination();
    console::note(format_args!("listening on http://{address}"));
    Ok(server.run(listener, &stop)?)
}

/// A server of models that are loaded whole.
fn whole(args: Arc<Args>) -> Result<Server> {
    match args.models_dir.clone() {
        Some(folder) => on_demand(args, folder),
        None => Ok(Server::single(args.name(), move || args.load(&args.source.locate()?))),
    }
}

fn on_demand(args: Arc<Args>, folder: PathBuf) -> Result<Server> {
    std::fs::read_dir(&folder).map_err(|cause| Failure::at(&folder, cause))?;
    let (listed, capacity) =
        (folder.clone(), if args.models_max == 0 { usize::MAX } else { args.models_max });
    let load = move |name: &str| {
        args.load(folder::models(&folder).get(name).ok_or_else(|| Failure::new("the model is gone"))?)
    };
    Ok(Server::on_demand(capacity, move || folder::models(&listed).into_keys().collect(), load))
}

impl Args {
    fn name(&self) -> String {
        self.alias.clone().unwrap_or_else(|| self.source.name())
    }

    fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    fn slots(&self) -> usize {
        let usual = if self.embeddings { EMBEDDING_SLOTS } else { SLOTS };
        usize::try_from(self.parallel).ok().filter(|&slots| slots > 0).unwrap_or(usual)
    }

    fn session_options(&self) -> SessionOptions {
        self.engine.rewinding_session_options().max_sequences(self.slots())
    }

    fn configure(&self, server: Server) -> Result<Server> {
        let (sampling, mlock) = (self.sampling.clone(), self.mlock);
        let mut server = server.sampling(move |usual| sampling.apply(usual)).on_ready(move |name| {
            if let Some(Err(error)) = mlock.then(crate::platform::lock_memory) {
                tracing::warn!("--mlock has no effect: {error}");
            }
            console::note(format_args!("{} is ready", name.replace('\n', " ")));
        });
        if self.host().parse::<IpAddr>().is_err() {
            server = server.allow_host(self.host());
        }
        self.replies.apply(self.stores.apply(self.access.apply(server)?)?)
    }

    fn load(&self, path: &Path) -> Result<Session> {
        let options = self.session_options();
        let model = self.engine.load_for_chat(path, options.clone(), &self.template)?;
        Ok(self.announce(Session::with_options(&model, &options)?))
    }

    fn announce(&self, session: Session) -> Session {
        console::note(format_args!("{}, slots {}", timings::describe(&session), self.slots()));
        session
    }
}
