//! GET requests, with TLS, the token and redirects.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{HeaderValue, Response, Uri, header};
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::{Error, Hub, Result};

const MAX_REDIRECTS: usize = 10;

/// Requests about one repository.
pub(crate) struct Client<'a> {
    pub(crate) endpoint: &'a str,
    pub(crate) repo: &'a str,
    agent: Agent,
    origin: Uri,
    authorization: Option<HeaderValue>,
}

/// A successful response, and where the redirects led.
pub(crate) struct Reply {
    pub(crate) url: Uri,
    pub(crate) response: Response<Body>,
}

impl<'a> Client<'a> {
    pub(crate) fn new(hub: &'a Hub, repo: &'a str) -> Result<Self> {
        let origin = web_url(&hub.endpoint).ok_or_else(|| {
            Error::Setting(format!("the endpoint {:?} is not an http(s) URL", hub.endpoint))
        })?;
        let authorization = hub.token.as_ref().map(|token| HeaderValue::try_from(format!("Bearer {token}")));
        let authorization = authorization
            .transpose()
            .map_err(|_| Error::Setting("the access token holds a control character".into()))?;
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far lighter to build")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .root_certs(hub.cert_file.as_deref().map_or(Ok(RootCerts::PlatformVerifier), read_roots)?)
            .build();
        let config = Agent::config_builder()
            .user_agent(concat!("llamero/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls)
            .proxy(hub.proxy.clone())
            .http_status_as_error(false)
            // ureq's rule for keeping the token ignores the port, so redirects are followed here.
            .max_redirects(0)
            .timeout_resolve(Some(hub.timeout))
            .timeout_connect(Some(hub.timeout))
            .timeout_per_read(Some(hub.timeout))
            .timeout_per_write(Some(hub.timeout))
            .build();
        Ok(Self { endpoint: &hub.endpoint, repo, agent: config.new_agent(), origin, authorization })
    }

    /// Asks for `url` from byte `offset` on. `limit` bounds each exchange, body included.
    pub(crate) fn get(&self, url: &str, offset: u64, limit: Option<Duration>) -> Result<Reply> {
        let mut url = follow(&self.origin, url)?;
        for _ in 0..=MAX_REDIRECTS {
            let at_hub = same_origin(&url, &self.origin);
            let mut request = self.agent.get(&url).config().timeout_global(limit).build();
            request = request.header(header::ACCEPT_ENCODING, "identity");
            if let Some(authorization) = self.authorization.as_ref().filter(|_| at_hub) {
                request = request.header(header::AUTHORIZATION, authorization);
            }
            if offset > 0 {
                request = request.header(header::RANGE, format!("bytes={offset}-"));
            }
            let response = request.call().map_err(|error| network_error(&url, error))?;
            let status = response.status();
            let reply = Reply { url, response };
            url = match (status.as_u16(), reply.header("location")) {
                (200 | 206, _) => return Ok(reply),
                (301 | 302 | 303 | 307 | 308, Some(location)) => follow(&reply.url, location)?,
                (401 | 403 | 404, _) if at_hub => {
                    return Err(Error::Unavailable { repo: self.repo.to_owned() });
                }
                (408 | 429 | 500.., _) => {
                    return Err(network_error(&reply.url, format_args!("HTTP {status}")));
                }
                _ => return Err(Error::Protocol(format!("HTTP {status} from {}", host(&reply.url)))),
            };
        }
        Err(Error::Protocol("too many redirects".into()))
    }
}

impl Reply {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }
}

/// Names only the host, because the rest of a signed URL is a secret.
pub(crate) fn network_error(url: &Uri, reason: impl Display) -> Error {
    Error::Network { host: host(url).to_owned(), reason: reason.to_string() }
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default()
}

fn same_origin(a: &Uri, b: &Uri) -> bool {
    let port = |url: &Uri| url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    a.scheme() == b.scheme() && host(a).eq_ignore_ascii_case(host(b)) && port(a) == port(b)
}

fn web_url(text: &str) -> Option<Uri> {
    text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
}

/// Resolves a link that `base` gave. It may not lead from HTTPS to plain HTTP.
fn follow(base: &Uri, link: &str) -> Result<Uri> {
    let scheme = base.scheme_str().unwrap_or_default();
    let authority = base.authority().map_or("", |authority| authority.as_str());
    let url = if link.starts_with("//") {
        web_url(&format!("{scheme}:{link}"))
    } else if link.starts_with('/') {
        web_url(&format!("{scheme}://{authority}{link}"))
    } else {
        let folder = base.path().rsplit_once('/').map_or("", |(folder, _)| folder);
        web_url(link).or_else(|| web_url(&format!("{scheme}://{authority}{folder}/{link}")))
    };
    url.filter(|url| scheme == "http" || url.scheme() == base.scheme())
        .ok_or_else(|| Error::Protocol(format!("{} links to a malformed or insecure address", host(base))))
}

/// Only Linux's own verifier reads `SSL_CERT_FILE`, so it is read here for every platform.
fn read_roots(path: &Path) -> Result<RootCerts> {
    let unusable =
        |why: &dyn Display| Error::Setting(format!("the certificate file {}: {why}", path.display()));
    let pem = fs::read(path).map_err(|error| unusable(&error))?;
    let mut roots = Vec::new();
    for item in ureq::tls::parse_pem(&pem) {
        if let PemItem::Certificate(root) = item.map_err(|error| unusable(&error))? {
            roots.push(root);
        }
    }
    if roots.is_empty() { Err(unusable(&"it holds no PEM certificate")) } else { Ok(roots.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_resolve_and_never_downgrade() {
        let base = web_url("https://hub.example/a/b?c").unwrap();
        for (link, expected, same) in [
            ("/x?y=1", "https://hub.example/x?y=1", true),
            ("x", "https://hub.example/a/x", true),
            ("https://hub.example:443/x", "https://hub.example:443/x", true),
            ("https://hub.example:444/x", "https://hub.example:444/x", false),
            ("//cdn.hub.example/x", "https://cdn.hub.example/x", false),
        ] {
            let url = follow(&base, link).unwrap();
            assert_eq!((url.to_string().as_str(), same_origin(&base, &url)), (expected, same));
        }
        assert!(follow(&base, "http://hub.example/x").is_err());
    }
}
