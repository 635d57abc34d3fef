//! Serving models over HTTP.

use std::fmt::{self, Display};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use llamero_server::{Catalog, Config, Description, Loaded};

use crate::error::Internal;
use crate::{Error, ErrorKind, Pooling, Result, Sampling, Session, service};

/// An HTTP server with the APIs of OpenAI, Anthropic and llama.cpp, and a chat page.
///
/// It runs each model in the [`Session`] that it is given. As many requests run at once as that has room for
/// [sequences](crate::SessionOptions::max_sequences), and they share its context.
///
/// ```no_run
/// # use llamero::{Model, Server, Session, SessionOptions};
/// let load = || Session::with_options(&Model::open("model.gguf")?, &SessionOptions::new().max_sequences(4));
/// let listener = std::net::TcpListener::bind("127.0.0.1:8080")?;
/// Server::single("model", load).run(listener, &false.into())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Server {
    pub(crate) config: Config,
    store_bytes: Option<u64>,
    models: Models,
}

type Load = dyn Fn(&str) -> Result<Session, String> + Send + Sync;

struct Models {
    names: Box<dyn Fn() -> Vec<String> + Send + Sync>,
    capacity: Option<usize>,
    load: Box<Load>,
    ready: Box<dyn Fn(&str) + Send + Sync>,
    sampling: Box<dyn Fn(Sampling) -> Sampling + Send + Sync>,
    pooling: Option<Option<llamero_models::Pooling>>,
}

impl Server {
    /// Serves one model, whatever name a request gives. `load` is called once the server is listening.
    pub fn single<E: Display>(
        name: impl Into<String>,
        load: impl Fn() -> Result<Session, E> + Send + Sync + 'static,
    ) -> Self {
        let name = name.into();
        let mut server = Self::on_demand(1, move || vec![name.clone()], move |_| load());
        server.models.capacity = None;
        server
    }

    /// Serves the models that `names` lists. Each is loaded when a request names it, and if `capacity` of them are
    /// loaded already, the one used longest ago gives way.
    pub fn on_demand<E: Display>(
        capacity: usize,
        names: impl Fn() -> Vec<String> + Send + Sync + 'static,
        load: impl Fn(&str) -> Result<Session, E> + Send + Sync + 'static,
    ) -> Self {
        let models = Models {
            names: Box::new(names),
            capacity: Some(capacity),
            load: Box::new(move |name| load(name).map_err(|error| error.to_string())),
            ready: Box::new(|_| ()),
            sampling: Box::new(|sampling| sampling),
            pooling: None,
        };
        Self { config: Config::default(), store_bytes: None, models }
    }

    /// Calls `ready` with the name of each model that starts to take requests.
    pub fn on_ready(mut self, ready: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.models.ready = Box::new(ready);
        self
    }

    /// Changes the settings that requests start from, which are each [model's own](crate::Model::sampling).
    pub fn sampling(mut self, change: impl Fn(Sampling) -> Sampling + Send + Sync + 'static) -> Self {
        self.models.sampling = Box::new(change);
        self
    }

    /// The pooling of embeddings, in place of each model's own.
    pub fn pooling(mut self, pooling: Pooling) -> Self {
        self.models.pooling = Some(pooling.inner());
        self
    }

    /// The most tokens in a reply whose request names no limit.
    pub fn max_tokens(mut self, tokens: usize) -> Self {
        self.config.max_tokens = Some(tokens);
        self
    }

    /// Closes a model's reasoning after this many tokens. With 0, the chat template is also asked for none.
    pub fn reasoning_budget(mut self, tokens: usize) -> Self {
        self.config.reasoning_budget = Some(tokens);
        self
    }

    /// Whether reasoning stays in the answer, as the model wrote it, where a request has no tools.
    pub fn inline_reasoning(mut self, inline: bool) -> Self {
        self.config.inlines_reasoning = inline;
        self
    }

    /// Adds the fields of a JSON object to the variables of the chat template. A request can replace them.
    pub fn template_variables(mut self, object: &str) -> Result<Self> {
        let malformed = |cause| {
            Error::new(
                ErrorKind::InvalidInput,
                format_args!("the template's variables are not a JSON object: {cause}"),
            )
        };
        self.config
            .template_variables
            .extend(serde_json::from_str::<serde_json::Map<_, _>>(object).map_err(malformed)?);
        Ok(self)
    }

    /// Requires this key, or any other that is added.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.config.api_keys.push(key.into());
        self
    }

    /// Lets pages of this web origin, such as `https://example.com`, call the server. `*` is any.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.config.origins.push(origin.into());
        self
    }

    /// Answers to this host name, beside addresses and `localhost`. `*` is any.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.config.hosts.push(name.into());
        self
    }

    /// Whether to serve the chat page, as is the default.
    pub fn page(mut self, page: bool) -> Self {
        self.config.without_page = !page;
        self
    }

    /// Lets clients save and restore slots as files in this folder.
    pub fn slot_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.config.slot_folder = Some(folder.into());
        self
    }

    /// The memory for prefixes that have left the context: by default an eighth of what is available, up to 8 GiB.
    pub fn store_bytes(self, bytes: u64) -> Self {
        Self { store_bytes: Some(bytes), ..self }
    }

    /// Keeps up to `bytes` of such prefixes in `folder` too, where a later server finds them.
    pub fn store_folder(mut self, folder: impl Into<PathBuf>, bytes: u64) -> Self {
        self.config.store.disk = Some((folder.into(), bytes));
        self
    }

    /// The largest body of a request: 16 MiB by default.
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        self.config.limits.body_bytes = bytes;
        self
    }

    /// The most requests that are running or queued: 256 by default.
    pub fn max_requests(mut self, requests: usize) -> Self {
        self.config.limits.requests = requests;
        self
    }

    /// How long a client may take to send its headers, or its body, or to accept more of a reply: 60 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.config.limits.timeout = timeout.min(Duration::from_secs(u32::MAX.into()));
        self
    }

    /// Answers requests until `stop` is set, and then those that it has accepted.
    pub fn run(mut self, listener: TcpListener, stop: &AtomicBool) -> Result<()> {
        if self.config.api_keys.iter().any(String::is_empty) {
            return Err(Error::new(ErrorKind::InvalidInput, "an API key cannot be empty"));
        }
        (self.models.sampling)(Sampling::new()).0.validate().map_err(Internal::public)?;
        self.config.store.memory = self.store_bytes.unwrap_or_else(service::usual_store_bytes);
        llamero_server::serve(listener, self.config, Box::new(self.models), stop).map_err(Internal::public)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("limits", &self.config.limits).finish_non_exhaustive()
    }
}

impl Catalog for Models {
    fn names(&self) -> Vec<String> {
        (self.names)()
    }

    fn capacity(&self) -> Option<usize> {
        self.capacity
    }

    fn load(&self, name: &str) -> Result<Loaded, String> {
        let (model, engine) = (self.load)(name)?.into_parts().map_err(|error| error.to_string())?;
        let description = Description {
            tokenizer: model.tokenizer().inner.clone(),
            grammars: model.0.grammars.clone(),
            template: model.tokenizer().template().cloned().map_err(|error| error.to_string()),
            sampling: (self.sampling)(model.sampling()).0,
            pooling: self.pooling.unwrap_or(model.pooling().inner()),
            parameters: model.parameters(),
            size: model.size_bytes(),
        };
        Ok(Loaded { engine, fingerprint: model.0.fingerprint, description })
    }

    fn ready(&self, name: &str) {
        (self.ready)(name);
    }
}
