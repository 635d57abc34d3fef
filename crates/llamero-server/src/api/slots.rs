//! `/slots`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Query, State};
use axum::http::{StatusCode, Uri};
use llamero_engine::serving::{SlotAction, SlotCommand, SlotOutcome};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::ModelName;
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::Posted;

/// Windows takes these for devices, whatever their folder or extension. The last two have a digit, or a superscript.
const DEVICES: [&str; 6] = ["con", "prn", "aux", "nul", "com", "lpt"];

#[derive(Deserialize)]
struct Action {
    action: String,
}

pub(super) async fn list(State(app): State<Arc<App>>, uri: Uri) -> Result<axum::Json<Json>> {
    let model = app.model_to_describe(ModelName::of(&uri).as_deref()).await?;
    let slots = model.service.status().slots;
    if uri.query().is_some_and(|query| query.contains("fail_on_no_slot"))
        && slots.iter().all(|slot| slot.is_busy)
    {
        return Err(Error::unavailable("no slot is available"));
    }
    let slots = slots.iter().enumerate().map(|(id, slot)| {
        json!({"id": id, "n_ctx": model.context, "speculative": false, "is_processing": slot.is_busy, "n_tokens": slot.tokens})
    });
    Ok(Json::from_iter(slots).into())
}

pub(super) async fn act(uri: Uri, Posted { app, model, body, place }: Posted) -> Result<axum::Json<Json>> {
    let slot = uri
        .path()
        .rsplit('/')
        .next()
        .and_then(|id| id.parse().ok())
        .ok_or_else(|| Error::invalid("a slot's id is a number"))?;
    let (verb, name) = (
        Query::<Action>::try_from_uri(&uri).map(|query| query.0.action).unwrap_or_default(),
        &body["filename"],
    );
    let action = match verb.as_str() {
        "save" => SlotAction::Save(path(&app, name)?),
        "restore" => SlotAction::Restore(path(&app, name)?),
        "erase" => SlotAction::Erase,
        _ => return Err(Error::invalid("action is save, restore or erase")),
    };
    let (start, (sender, receiver)) = (Instant::now(), tokio::sync::oneshot::channel());
    model.service.command(SlotCommand {
        slot,
        action,
        // The command runs even if its client leaves, so it keeps the place.
        reply: Box::new(|outcome| drop((sender.send(outcome), place))),
    });
    let SlotOutcome { tokens, bytes } =
        receiver.await.map_err(|_| Error::internal("the engine's thread has ended"))??;
    let ms = 1e3 * start.elapsed().as_secs_f64();
    Ok(axum::Json(match verb.as_str() {
        "save" => {
            json!({"id_slot": slot, "filename": name, "n_saved": tokens, "n_written": bytes, "timings": {"save_ms": ms}})
        }
        "restore" => {
            json!({"id_slot": slot, "filename": name, "n_restored": tokens, "n_read": bytes, "timings": {"restore_ms": ms}})
        }
        _ => json!({"id_slot": slot, "n_erased": tokens}),
    }))
}

/// A file directly in the folder, on any system.
fn path(app: &App, name: &Json) -> Result<PathBuf> {
    let folder = app.config.slot_folder.as_ref();
    let folder = folder
        .ok_or_else(|| Error::new(StatusCode::NOT_IMPLEMENTED, "start the server with --slot-save-path"))?;
    let name = name.as_str().unwrap_or_default();
    let stem =
        name.split('.').next().unwrap_or_default().trim_end_matches(|c: char| c.is_numeric() || c == ' ');
    let is_plain = (1..=200).contains(&name.len())
        && name.chars().all(|c| c.is_alphanumeric() || " ._-+=@,()".contains(c))
        && !name.starts_with(['.', ' '])
        && !name.ends_with(['.', ' '])
        && !DEVICES.iter().any(|device| stem.eq_ignore_ascii_case(device));
    let path = folder.join(name);
    if !is_plain || path.is_symlink() {
        return Err(Error::invalid("filename must be the plain name of a file in the folder of slots"));
    }
    Ok(path)
}
