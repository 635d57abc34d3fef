//! Reading a request's JSON, within the limits.

use std::sync::Arc;

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use crate::app::{App, Place, blocking};
use crate::error::{Error, Result};
use crate::model::Model;

/// A request that the server has accepted, and the model that it names.
pub(crate) struct Posted {
    pub app: Arc<App>,
    pub place: Place,
    pub model: Arc<Model>,
    pub body: Json,
}

/// The content type is not looked at, because `curl -d` sends a wrong one.
impl FromRequest<Arc<App>> for Posted {
    type Rejection = Error;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        let (limits, place) = (app.config.limits, app.admit()?);
        let too_large = || {
            Error::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format_args!("the body is larger than {} bytes", limits.body_bytes),
            )
        };
        if request.body().size_hint().lower() > limits.body_bytes as u64 {
            return Err(too_large());
        }
        let named = crate::api::ModelName::of(request.uri());
        let bytes = tokio::time::timeout(
            limits.timeout,
            Limited::new(request.into_body(), limits.body_bytes).collect(),
        )
        .await
        .map_err(|_| Error::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive"))?
        .map_err(|error| {
            if error.is::<LengthLimitError>() { too_large() } else { Error::invalid("the body broke off") }
        })?
        .to_bytes();
        let body = blocking(move || read(&bytes)).await?;
        let model = app.models.get(body["model"].as_str().or(named.as_deref())).await?;
        Ok(Self { app: app.clone(), place, model, body })
    }
}

/// The parser refuses more than 128 levels of nesting.
fn read(bytes: &[u8]) -> Result<Json> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let fields = if bytes.is_empty() { Ok(Map::new()) } else { serde_json::from_slice(bytes) };
    let mut fields = fields.map_err(|error| {
        Error::invalid(format_args!("the body is not a JSON object: {:.200}", error.to_string()))
    })?;
    // Sliders and configuration files turn a count of 40 into 40.0.
    for value in fields.values_mut().filter(|value| value.is_f64()) {
        if let Some(whole) = value.as_f64().filter(|&real| real == real as i64 as f64) {
            *value = (whole as i64).into();
        }
    }
    Ok(Json::Object(fields))
}

/// The fields of `body` that `T` has. An error names the one that is wrong.
pub(crate) fn parse<T: DeserializeOwned>(body: &Json) -> Result<T> {
    serde_path_to_error::deserialize(body)
        .map_err(|error| Error::invalid(format_args!("{:.300}", error.to_string())))
}
