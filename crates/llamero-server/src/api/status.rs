//! What the server says about itself and its models.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::Uri;
use llamero_engine::sampling::SamplingParams;
use serde_json::{Value as Json, json};

use super::ModelName;
use crate::app::App;
use crate::error::{Error, Result};

pub(super) async fn health(State(app): State<Arc<App>>) -> Result<axum::Json<Json>> {
    app.check_open()?;
    if !app.models.is_on_demand() {
        app.models.get(None).await?;
    }
    match app.models.loaded().iter().find_map(|model| model.service.status().failure) {
        Some(failure) => Err(llamero_engine::Error::Unavailable(failure).into()),
        None => Ok(json!({"status": "ok"}).into()),
    }
}

pub(super) async fn models(State(app): State<Arc<App>>) -> axum::Json<Json> {
    let names = app.models.catalog.names();
    let data = Json::from_iter(names.iter().map(|name| describe_model(&app, name)));
    json!({"object": "list", "data": data, "has_more": false, "first_id": names.first(), "last_id": names.last()}).into()
}

pub(super) async fn model(
    State(app): State<Arc<App>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<axum::Json<Json>> {
    let Path(name) = name.map_err(|_| Error::invalid("a model's name is UTF-8"))?;
    if app.models.catalog.names().contains(&name) {
        Ok(describe_model(&app, &name).into())
    } else {
        Err(Error::unknown_model(&name))
    }
}

/// With the fields of OpenAI, of Anthropic and of llama.cpp.
fn describe_model(app: &App, name: &str) -> Json {
    let loaded = app.models.loaded().into_iter().find(|model| model.name == name);
    let meta = loaded.as_ref().map(|model| {
        json!({
            "n_vocab": model.vocabulary, "n_ctx": model.context, "n_ctx_train": model.trained_context,
            "n_embd": model.width, "n_params": model.description.parameters, "size": model.description.size,
        })
    });
    json!({
        "id": name, "object": "model", "created": app.started, "owned_by": "llamero",
        "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active",
        "max_input_tokens": loaded.map(|model| model.context),
        "status": {"value": if meta.is_some() { "loaded" } else { "unloaded" }}, "meta": meta,
    })
}

pub(super) async fn props(State(app): State<Arc<App>>, uri: Uri) -> Result<axum::Json<Json>> {
    let (name, build) = (ModelName::of(&uri), concat!("llamero ", env!("CARGO_PKG_VERSION")));
    if name.is_none() && app.models.is_on_demand() && app.models.loaded().is_empty() {
        return Ok(json!({"role": "router", "default_generation_settings": {"params": {}, "n_ctx": 0}, "build_info": build}).into());
    }
    let model = app.model_to_describe(name.as_deref()).await?;
    let (template, spell) = (model.template().ok(), |token: Option<u32>| {
        token.map(|token| model.spell(token)).unwrap_or_default()
    });
    let mut params = describe_sampling(&model.description.sampling);
    params["n_predict"] = app.config.max_tokens.map_or(json!(-1), Json::from);
    params["max_tokens"] = params["n_predict"].clone();
    let has_tools = template.is_some_and(|template| template.supports_tools());
    Ok(axum::Json(json!({
        "default_generation_settings": {"params": params, "n_ctx": model.context},
        "total_slots": model.service.status().slots.len(),
        "model_alias": model.name, "model_path": model.name,
        "modalities": {"vision": false, "audio": false},
        "chat_template": template.map(|template| template.source()).unwrap_or_default(),
        "chat_template_caps": {"supports_tools": has_tools, "supports_tool_calls": has_tools},
        "bos_token": spell(model.tokenizer().bos()), "eos_token": spell(model.tokenizer().eos()),
        "endpoint_slots": true, "endpoint_metrics": true, "endpoint_props": false, "is_sleeping": false,
        "build_info": build,
    })))
}

/// Under llama.cpp's names.
pub(super) fn describe_sampling(params: &SamplingParams) -> Json {
    let count = |count: usize| i64::try_from(count).unwrap_or(-1);
    // The shortest decimal of the `f32`, not that of the same number as an `f64`.
    let real = |value: f32| value.to_string().parse::<f64>().ok();
    json!({
        "seed": params.seed.unwrap_or(u32::MAX.into()), "temperature": real(params.temperature),
        "top_k": count(params.top_k), "top_p": real(params.top_p), "min_p": real(params.min_p),
        "typical_p": real(params.typical_p),
        "xtc_probability": real(params.xtc_probability), "xtc_threshold": real(params.xtc_threshold),
        "repeat_last_n": count(params.repeat_last_n), "repeat_penalty": real(params.repeat_penalty),
        "presence_penalty": real(params.presence_penalty), "frequency_penalty": real(params.frequency_penalty),
        "dry_multiplier": real(params.dry_multiplier), "dry_base": real(params.dry_base),
        "dry_allowed_length": params.dry_allowed_length, "dry_penalty_last_n": count(params.dry_last_n),
        "dry_sequence_breakers": params.dry_breakers,
    })
}
