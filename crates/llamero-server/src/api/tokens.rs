//! llama.cpp's routes between text and tokens.

use axum::response::{IntoResponse, Response};
use llamero_text::EncodeOptions;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::openai::conversation;
use crate::app::blocking;
use crate::completion::{encode_mixed, render};
use crate::error::{Error, Result};
use crate::http::{Posted, parse};

/// As many as any context holds.
const MOST_TOKENS: usize = 1 << 20;

#[derive(Deserialize)]
struct Tokenize {
    content: Option<Json>,
    add_special: Option<bool>,
    parse_special: Option<bool>,
    with_pieces: Option<bool>,
}

#[derive(Deserialize)]
struct Detokenize {
    tokens: Option<Vec<u32>>,
}

pub(super) async fn tokenize(Posted { model, body, place: _place, .. }: Posted) -> Result<Response> {
    blocking(move || {
        let Tokenize { content, add_special, parse_special, with_pieces } = parse(&body)?;
        let options = EncodeOptions {
            add_special: add_special == Some(true),
            parse_special: parse_special != Some(false),
        };
        let describe = |id: u32| match model.tokenizer().piece(id) {
            _ if with_pieces != Some(true) => json!(id),
            bytes => {
                json!({"id": id, "piece": str::from_utf8(bytes).map_or_else(|_| json!(bytes), Json::from)})
            }
        };
        let tokens = encode_mixed(&model, &content.unwrap_or(json!([])), options)?;
        check_count(&tokens)?;
        Ok(axum::Json(Json::from_iter([("tokens", Json::from_iter(tokens.into_iter().map(describe)))]))
            .into_response())
    })
    .await
}

pub(super) async fn detokenize(Posted { model, body, place: _place, .. }: Posted) -> Result<Response> {
    blocking(move || {
        let tokens = parse::<Detokenize>(&body)?.tokens.unwrap_or_default();
        check_count(&tokens)?;
        match tokens.iter().find(|&&token| token as usize >= model.vocabulary) {
            Some(&token) => {
                Err(Error::from(llamero_engine::Error::UnknownToken { token, vocabulary: model.vocabulary }))
            }
            None => Ok(axum::Json(json!({"content": model.spell_all(&tokens)})).into_response()),
        }
    })
    .await
}

pub(super) async fn apply_template(Posted { app, model, body, place: _place }: Posted) -> Result<Response> {
    blocking(move || {
        let prepared =
            render(conversation(&body)?, app.config.reasoning_budget, &parse(&body)?, &model, &app.config)?;
        Ok(axum::Json(json!({"prompt": prepared.text})).into_response())
    })
    .await
}

fn check_count(tokens: &[u32]) -> Result<()> {
    match tokens.len() {
        count if count > MOST_TOKENS => {
            Err(Error::invalid(format_args!("this route takes {MOST_TOKENS} tokens, not {count}")))
        }
        _ => Ok(()),
    }
}
