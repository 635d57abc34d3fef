//! The routes. Each API is a thin translation onto `Completion`, and back from the engine's events.

mod anthropic;
mod blocks;
mod content;
mod embeddings;
mod generate;
mod native;
mod openai;
mod reply;
mod slots;
mod status;
mod tokens;

use std::sync::Arc;

use axum::Router;
use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use axum::routing::{get, post};
use serde::Deserialize;

use self::generate::generate;
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::Posted;
use crate::metrics;

pub(crate) fn routes() -> Router<Arc<App>> {
    let versioned = Router::new()
        .route("/chat/completions", post(generate::<openai::Chat>))
        .route("/responses", post(generate::<openai::Responses>))
        .route("/messages", post(generate::<anthropic::Messages>))
        .route("/messages/count_tokens", post(anthropic::count_tokens))
        .route("/models", get(status::models))
        .route("/models/{*name}", get(status::model))
        .route("/health", get(status::health));
    Router::new()
        .nest("/v1", versioned.clone())
        .merge(versioned)
        .route("/v1/completions", post(generate::<openai::Text>))
        .route("/completions", post(either_completion))
        .route("/completion", post(generate::<native::Native>))
        .route("/v1/embeddings", post(embeddings::openai))
        .route("/embeddings", post(either_embedding))
        .route("/embedding", post(embeddings::native))
        .route("/tokenize", post(tokens::tokenize))
        .route("/detokenize", post(tokens::detokenize))
        .route("/apply-template", post(tokens::apply_template))
        .route("/props", get(status::props))
        .route("/slots", get(slots::list))
        .route("/slots/{id}", post(slots::act))
        .route("/metrics", get(metrics::report))
        .method_not_allowed_fallback(async || {
            Error::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .fallback(async || Error::new(StatusCode::NOT_FOUND, "there is no such route"))
}

/// Without `/v1` these two routes are llama.cpp's own too. OpenAI's clients always name a model.
async fn either_completion(posted: Posted) -> Result<Response> {
    match posted.body["model"].is_string() && posted.body["n_predict"].is_null() {
        true => generate::<openai::Text>(posted).await,
        false => generate::<native::Native>(posted).await,
    }
}

async fn either_embedding(posted: Posted) -> Result<Response> {
    match posted.body["model"].is_string() && posted.body["content"].is_null() {
        true => embeddings::openai(posted).await,
        false => embeddings::native(posted).await,
    }
}

/// `?model=`, for routes that have no body.
#[derive(Deserialize)]
pub(crate) struct ModelName {
    model: Option<String>,
}

impl ModelName {
    pub fn of(uri: &Uri) -> Option<String> {
        Query::<Self>::try_from_uri(uri).ok()?.0.model
    }
}
