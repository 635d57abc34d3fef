//! Embeddings, in OpenAI's shape and in llama.cpp's.

use axum::response::{IntoResponse, Response};
use base64::Engine as _;
use llamero_engine::Pooler;
use llamero_engine::serving::{Event, Task};
use llamero_models::Pooling;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::app::blocking;
use crate::completion::encode_raw;
use crate::error::{Error, Result};
use crate::http::{Posted, parse};
use crate::jobs::{Jobs, Order};

const MOST_TEXTS: usize = 2048;
/// Without pooling each token has an embedding, and all are held until the reply is written.
const MOST_VALUES: usize = 1 << 24;

#[derive(Deserialize)]
struct Options {
    encoding_format: Option<Encoding>,
    dimensions: Option<usize>,
    embd_normalize: Option<i32>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Float,
    Base64,
}

struct Embedded {
    /// They keep the request's place while its reply is written.
    jobs: Jobs,
    /// For each text.
    rows: Vec<Vec<Vec<f32>>>,
    tokens: usize,
}

pub(super) async fn openai(posted: Posted) -> Result<Response> {
    // The API has one embedding for each text, so a model that names no pooling gets the mean.
    let (options, pooling) =
        (parse::<Options>(&posted.body)?, posted.model.description.pooling.or(Some(Pooling::Mean)));
    let Embedded { jobs, rows, tokens } = embed(posted, pooling, &options).await?;
    blocking(move || {
        let jobs = jobs;
        let encode = |row: Vec<f32>| match options.encoding_format {
            Some(Encoding::Base64) => base64::prelude::BASE64_STANDARD
                .encode(Vec::from_iter(row.iter().flat_map(|value| value.to_le_bytes())))
                .into(),
            _ => Json::from(row),
        };
        let entry = |(index, row)| json!({"object": "embedding", "index": index, "embedding": encode(row)});
        let data = Json::from_iter(rows.into_iter().flatten().enumerate().map(entry));
        let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
        Ok(axum::Json(json!({"object": "list", "model": jobs.model.name, "data": data, "usage": usage}))
            .into_response())
    })
    .await
}

pub(super) async fn native(posted: Posted) -> Result<Response> {
    let (options, pooling) = (parse::<Options>(&posted.body)?, posted.model.description.pooling);
    let Embedded { jobs, rows, .. } = embed(posted, pooling, &options).await?;
    blocking(move || {
        let (_jobs, rows) = (jobs, rows.into_iter().enumerate());
        Ok(axum::Json(Json::from_iter(rows.map(|(index, rows)| json!({"index": index, "embedding": rows}))))
            .into_response())
    })
    .await
}

async fn embed(
    Posted { app, place, model, body }: Posted,
    pooling: Option<Pooling>,
    options: &Options,
) -> Result<Embedded> {
    let width = options.dimensions.unwrap_or(model.width);
    if !(1..=model.width).contains(&width) {
        return Err(Error::invalid(format_args!("dimensions is from 1 to {}", model.width)));
    }
    let (mut jobs, count, tokens) = blocking(move || {
        let texts =
            encode_raw(&model, if body["input"].is_null() { &body["content"] } else { &body["input"] })?;
        let (count, tokens) = (texts.len(), texts.iter().map(Vec::len).sum::<usize>());
        if count > MOST_TEXTS || (pooling.is_none() && tokens * model.width > MOST_VALUES) {
            return Err(Error::invalid(format_args!(
                "a request has up to {MOST_TEXTS} texts, and without pooling {MOST_VALUES} values"
            )));
        }
        texts.iter().try_for_each(|text| model.check_prompt(text))?;
        let order = |tokens: Vec<u32>| Order {
            task: Task::Embed(Pooler::new(pooling, tokens.len())),
            tokens,
            slot: None,
            reuse: true,
        };
        Ok((Jobs::submit(app, place, model, texts.into_iter().map(order).collect())?, count, tokens))
    })
    .await?;
    let (mut rows, norm) =
        (vec![Vec::new(); count], if pooling.is_some() { options.embd_normalize.unwrap_or(2) } else { -1 });
    while let Some((index, event)) = jobs.next().await? {
        if let Event::Embedding(row) = event {
            rows[index].push(llamero_engine::normalized(&row[..width], norm));
        }
    }
    Ok(Embedded { jobs, rows, tokens })
}
