//! Why a request was refused, in the shape of each API.

use std::fmt::Display;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use llamero_engine::{FileProblem, sampling};
use serde_json::{Value as Json, json};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub status: StatusCode,
    pub message: String,
    detail: Detail,
}

#[derive(Clone, Copy, Debug)]
enum Detail {
    None,
    UnknownModel,
    TooLong { tokens: usize, context: usize },
}

/// Whose conventions a route follows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Api {
    OpenAi,
    Anthropic,
    LlamaCpp,
}

impl Api {
    pub fn of(path: &str, headers: &HeaderMap) -> Self {
        match path.strip_prefix("/v1").unwrap_or(path).split('/').nth(1) {
            Some("messages") => Self::Anthropic,
            Some("models") if headers.contains_key("anthropic-version") => Self::Anthropic,
            Some("health") => Self::LlamaCpp,
            Some("chat" | "completions" | "responses" | "embeddings" | "models") => Self::OpenAi,
            _ if path.starts_with("/v1/") => Self::OpenAi,
            _ => Self::LlamaCpp,
        }
    }
}

impl Error {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string(), detail: Detail::None }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn unsupported(what: impl Display) -> Self {
        Self::invalid(format_args!("{what} is not supported"))
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn unknown_model(name: &str) -> Self {
        let error = Self::new(StatusCode::NOT_FOUND, format_args!("there is no model named '{name:.200}'"));
        Self { detail: Detail::UnknownModel, ..error }
    }

    pub fn body(&self, api: Api) -> Json {
        let (status, message) = (self.status.as_u16(), &self.message);
        let kind = match (status, api) {
            (401, _) => "authentication_error",
            (403, _) => "permission_error",
            (404, Api::Anthropic | Api::LlamaCpp) => "not_found_error",
            (413, Api::Anthropic) => "request_too_large",
            (429, _) => "rate_limit_error",
            (503, Api::Anthropic) => "overloaded_error",
            (503, _) => "unavailable_error",
            (501, Api::LlamaCpp) => "not_supported_error",
            (500.., Api::Anthropic) => "api_error",
            (500.., _) => "server_error",
            _ => "invalid_request_error",
        };
        match (api, self.detail) {
            (Api::Anthropic, Detail::TooLong { tokens, context }) => {
                // Agents look for these words, and then shorten the conversation.
                let message = format!("prompt is too long: {tokens} tokens > {context} maximum");
                json!({"type": "error", "error": {"type": kind, "message": message}})
            }
            (Api::Anthropic, _) => json!({"type": "error", "error": {"type": kind, "message": message}}),
            (_, Detail::TooLong { tokens, context }) => {
                // And from llama-server, for these.
                let message = format!("the request exceeds the available context size: {message}");
                let (code, kind) = match api {
                    Api::OpenAi => (json!("context_length_exceeded"), kind),
                    _ => (json!(status), "exceed_context_size_error"),
                };
                json!({"error": {
                    "code": code, "message": message, "type": kind, "param": null,
                    "n_prompt_tokens": tokens, "n_ctx": context,
                }})
            }
            (Api::LlamaCpp, _) => json!({"error": {"code": status, "message": message, "type": kind}}),
            (Api::OpenAi, detail) => {
                let code = match detail {
                    Detail::UnknownModel => Some("model_not_found"),
                    _ => (status == 401).then_some("invalid_api_key"),
                };
                json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
            }
        }
    }
}

/// The guard, which knows the route, writes the body.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

impl From<&llamero_engine::Error> for Error {
    fn from(error: &llamero_engine::Error) -> Self {
        use llamero_engine::Error as Engine;
        let status = match error {
            &Engine::PromptTooLong { tokens, context } => {
                return Self { detail: Detail::TooLong { tokens, context }, ..Self::invalid(error) };
            }
            Engine::Unavailable(_) | Engine::Stage(_) | Engine::CacheFull { .. } => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Engine::Tensor(_) | Engine::Model(_) | Engine::NotFinite => StatusCode::INTERNAL_SERVER_ERROR,
            Engine::Sampling(sampling::Error::NonFiniteLogit { .. }) => StatusCode::INTERNAL_SERVER_ERROR,
            // Where the server keeps its files is not the client's business.
            Engine::File { problem: FileProblem::Io(cause), .. }
                if cause.kind() == std::io::ErrorKind::NotFound =>
            {
                return Self::invalid("there is no such file");
            }
            Engine::File { problem: FileProblem::Io(cause), .. } => return Self::internal(cause),
            Engine::File { problem, .. } => return Self::invalid(problem),
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, error)
    }
}

impl From<llamero_engine::Error> for Error {
    fn from(error: llamero_engine::Error) -> Self {
        Self::from(&error)
    }
}

/// Templates are programs, and most of their failures come from messages that they did not expect.
impl From<llamero_text::Error> for Error {
    fn from(error: llamero_text::Error) -> Self {
        Self::invalid(error)
    }
}
