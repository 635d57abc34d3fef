//! Who may call, and the last touches to every response.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::app::App;
use crate::error::{Api, Error, Result};
use crate::{Config, page};

pub(super) async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (api, config) = (Api::of(request.uri().path(), request.headers()), &app.config);
    let (caller, asked) = (
        check_caller(config, &request),
        request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned(),
    );
    let origin = request.headers().get(header::ORIGIN).filter(|_| caller.is_ok()).cloned();
    let mut response = match caller.and_then(|()| check_key(config, &request)) {
        Err(error) => error.into_response(),
        Ok(()) if request.method() == Method::OPTIONS => preflight(asked),
        Ok(()) => next.run(request).await,
    };
    if let Some(error) = response.extensions_mut().remove::<Error>() {
        if error.status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::warn!("a request failed: {}", error.message);
        }
        response = (error.status, Json(error.body(api))).into_response();
    }
    app.metrics.count_response(response.status());
    let is_passing =
        matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    let headers = response.headers_mut();
    headers.extend(is_passing.then_some((header::RETRY_AFTER, HeaderValue::from_static("1"))));
    headers.extend(origin.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    headers.insert(header::VARY, HeaderValue::from_static("Origin"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn preflight(asked: Option<HeaderValue>) -> Response {
    let headers = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST")),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, asked.unwrap_or(HeaderValue::from_static("*"))),
        (header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600")),
    ];
    (StatusCode::NO_CONTENT, headers).into_response()
}

/// A page on another site can reach this machine under its own origin, or under a name that it has pointed here.
fn check_caller(config: &Config, request: &Request) -> Result<()> {
    let headers = request.headers();
    let text = |name| {
        headers.get(name).map(|value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).to_lowercase())
    };
    let is_listed = |list: &[String], name: &str| {
        list.iter().any(|entry| entry == "*" || entry.trim_end_matches('/').eq_ignore_ascii_case(name))
    };
    let refuse = |what, flag| {
        Err(Error::new(StatusCode::FORBIDDEN, format_args!("{what} is not allowed; see {flag}")))
    };
    let authority = text(header::HOST).unwrap_or_else(|| "localhost".to_owned());
    let host = host_of(&authority);
    let is_local = host == "localhost" || host.ends_with(".localhost") || host.parse::<IpAddr>().is_ok();
    if !is_local && !is_listed(&config.hosts, host) {
        return refuse(format!("the host name '{host:.100}'"), "--allow-host");
    }
    let is_own =
        |origin: &str| origin.strip_prefix("http://").or(origin.strip_prefix("https://")) == Some(&authority);
    match text(header::ORIGIN) {
        Some(origin) if !is_own(&origin) && !is_listed(&config.origins, &origin) => {
            refuse(format!("the origin '{origin:.100}'"), "--allow-origin")
        }
        // An image or a link names no origin, and could still load a model.
        None if headers
            .get("sec-fetch-site")
            .is_some_and(|site| site == "cross-site" || site == "same-site")
            && !page::has(request.uri().path()) =>
        {
            refuse("a request from another site that names no origin".to_owned(), "--allow-origin")
        }
        _ => Ok(()),
    }
}

fn host_of(authority: &str) -> &str {
    match authority.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, _)) => address,
        None => authority.split(':').next().unwrap_or_default().trim_end_matches('.'),
    }
}

fn check_key(config: &Config, request: &Request) -> Result<()> {
    let (path, headers) = (request.uri().path(), request.headers());
    let is_public =
        matches!(path, "/health" | "/v1/health") || page::has(path) || request.method() == Method::OPTIONS;
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer ")).map(|(_, key)| key);
    let given = bearer.into_iter().chain(headers.get("x-api-key").map(HeaderValue::as_bytes));
    let matches =
        given.flat_map(|given| config.api_keys.iter().map(move |key| is_key(key.as_bytes(), given)));
    if is_public || config.api_keys.is_empty() || matches.fold(false, |any, this| any | this) {
        return Ok(());
    }
    Err(Error::new(StatusCode::UNAUTHORIZED, "the API key is missing or wrong"))
}

/// Its time depends on the length of `given` alone.
fn is_key(key: &[u8], given: &[u8]) -> bool {
    let pairs = given.iter().zip(key.iter().cycle());
    pairs.fold(key.len().ct_eq(&given.len()), |same, (a, b)| same & a.ct_eq(b)).into()
}
