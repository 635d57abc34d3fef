//! Where the hub and the cache are, and how to reach them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt, fs};

use crate::{Error, Result};

/// A hub and its local cache.
#[derive(Clone)]
pub struct Hub {
    pub(crate) cache: PathBuf,
    pub(crate) endpoint: String,
    pub(crate) token: Option<String>,
    pub(crate) offline: bool,
    pub(crate) cert_file: Option<PathBuf>,
    pub(crate) proxy: Option<ureq::Proxy>,
    pub(crate) timeout: Duration,
}

impl Hub {
    /// The public hub with this cache folder, and no token or proxy.
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        Self {
            cache: cache.into(),
            endpoint: "https://huggingface.co".to_owned(),
            token: None,
            offline: false,
            cert_file: None,
            proxy: None,
            timeout: Duration::from_secs(30),
        }
    }

    /// Takes the settings from the environment variables that `huggingface_hub` reads.
    pub fn from_env() -> Result<Self> {
        let hub = Self::from_variables(&|name| env::var_os(name), env::home_dir())?;
        Ok(Self { proxy: ureq::Proxy::try_from_env(), ..hub })
    }

    /// Sets the hub's address, such as that of a mirror.
    #[must_use]
    pub fn endpoint(self, url: &str) -> Self {
        Self { endpoint: url.trim_end_matches('/').to_owned(), ..self }
    }

    /// Sets the access token. Only the endpoint's own scheme, host and port receive it.
    #[must_use]
    pub fn token(self, token: &str) -> Self {
        Self { token: Some(token.trim().to_owned()).filter(|token| !token.is_empty()), ..self }
    }

    /// Uses only the cache.
    #[must_use]
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// Trusts the certificates in this PEM file in place of the system's.
    #[must_use]
    pub fn cert_file(self, path: impl Into<PathBuf>) -> Self {
        Self { cert_file: Some(path.into()), ..self }
    }

    /// Sets how long a server may stay silent: 30 seconds by default, and a day at most.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(Duration::from_secs(86_400)), ..self }
    }

    fn from_variables(variable: &dyn Fn(&str) -> Option<OsString>, home: Option<PathBuf>) -> Result<Self> {
        let set = |name| variable(name).filter(|value| !value.is_empty());
        let text = |name| set(name).map(|value| value.to_string_lossy().into_owned());
        let path = |name| {
            let path = PathBuf::from(set(name)?);
            Some(match (path.strip_prefix("~"), &home) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => path,
            })
        };

        // `huggingface_hub` uses `~/.cache` on Windows and macOS too.
        let user_cache = path("XDG_CACHE_HOME").or_else(|| Some(home.as_ref()?.join(".cache")));
        let hf_home = path("HF_HOME").or_else(|| Some(user_cache?.join("huggingface")));
        let in_hf_home = |name| hf_home.as_ref().map(|folder| folder.join(name));
        let cache = path("HF_HUB_CACHE")
            .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| in_hf_home("hub"))
            .ok_or_else(|| {
                Error::Setting("there is no home folder for the model cache: set HF_HOME".into())
            })?;
        let token = text("HF_TOKEN")
            .or_else(|| fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| in_hf_home("token"))?).ok());
        let offline = text("HF_HUB_OFFLINE").is_some_and(|value| {
            ["1", "on", "yes", "true"].iter().any(|yes| value.eq_ignore_ascii_case(yes))
        });

        let mut hub = Self::new(cache).token(&token.unwrap_or_default()).offline(offline);
        hub.cert_file = path("SSL_CERT_FILE");
        if let Some(url) = text("HF_ENDPOINT") {
            hub = hub.endpoint(&url);
        }
        if let Some(seconds) = text("HF_HUB_DOWNLOAD_TIMEOUT") {
            let invalid =
                |_| Error::Setting(format!("HF_HUB_DOWNLOAD_TIMEOUT is {seconds:?}, not whole seconds"));
            hub = hub.timeout(Duration::from_secs(seconds.trim().parse().map_err(invalid)?));
        }
        Ok(hub)
    }
}

/// Leaves out the token and the proxy's password.
impl fmt::Debug for Hub {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Hub");
        fields.field("cache", &self.cache).field("offline", &self.offline).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hub(variables: &[(&str, &str)]) -> Hub {
        let lookup =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
        Hub::from_variables(&lookup, Some("/no/home".into())).unwrap()
    }

    #[test]
    fn the_most_specific_cache_variable_wins() {
        let variables =
            [("HF_HUB_CACHE", "/no/c"), ("HF_HOME", "~/hf"), ("XDG_CACHE_HOME", "/no/x"), ("HF_HOME", "")];
        let expected =
            ["/no/c", "/no/home/hf/hub", "/no/x/huggingface/hub", "/no/home/.cache/huggingface/hub"];
        for (skipped, cache) in expected.into_iter().enumerate() {
            assert_eq!(hub(&variables[skipped..]).cache, PathBuf::from(cache));
        }
        assert!(matches!(Hub::from_variables(&|_| None, None), Err(Error::Setting(_))));
    }

    #[test]
    fn the_token_comes_from_the_variable_then_the_file() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("token"), "saved\r\n").unwrap();
        let home = ("HF_HOME", home.path().to_str().unwrap());
        assert_eq!(hub(&[home]).token.as_deref(), Some("saved"));
        let given = hub(&[home, ("HF_TOKEN", "given")]);
        assert_eq!(given.token.as_deref(), Some("given"));
        assert!(!format!("{given:?}").contains("given"));
    }

    #[test]
    fn offline_and_endpoint_are_read() {
        for (value, offline) in [("1", true), ("True", true), ("ON", true), ("0", false), ("", false)] {
            assert_eq!(hub(&[("HF_HUB_OFFLINE", value)]).offline, offline);
        }
        assert_eq!(
            hub(&[("HF_ENDPOINT", "https://mirror.example/hf/")]).endpoint,
            "https://mirror.example/hf"
        );
    }
}
