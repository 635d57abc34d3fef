//! Running a completion, and answering it whole or as a stream of events.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::Value as Json;

use super::reply::{Choice, Reply, Step};
use crate::app::{blocking, fresh_id, now};
use crate::completion::Completion;
use crate::error::{Error, Result};
use crate::http::{Posted, parse};
use crate::jobs::Jobs;
use crate::model::Model;
use crate::settings::Settings;

/// A comment this often keeps proxies from closing a stream that waits for its prompt.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// How one route reads a request and writes its reply.
pub(super) trait Dialect: Sized + Send + 'static {
    /// What the reply's id starts with.
    const ID: &str;

    fn read(body: &Json) -> Result<(Self, Completion)>;

    /// The body of a reply that is not streamed.
    fn whole(&mut self, reply: &Reply, model: &Model) -> Json;

    fn open(&mut self, _reply: &Reply, _model: &Model, _out: &mut Stream) {}

    /// `reply` has taken in the step already. If that was the choice's last, it has an end.
    fn step(&mut self, reply: &Reply, model: &Model, step: &Step, out: &mut Stream);

    /// After all choices have ended.
    fn close(&mut self, _reply: &Reply, _model: &Model, _out: &mut Stream) {}

    fn fail(&mut self, reply: &Reply, model: &Model, error: &Error, out: &mut Stream);
}

/// Events that are ready to be sent.
#[derive(Default)]
pub(super) struct Stream(Vec<sse::Event>);

impl Stream {
    pub fn data(&mut self, data: &Json) {
        self.0.push(sse::Event::default().data(data.to_string()));
    }

    /// An event that is named after its `type`.
    pub fn typed(&mut self, data: &Json) {
        self.0.push(
            sse::Event::default().event(data["type"].as_str().unwrap_or("message")).data(data.to_string()),
        );
    }

    pub fn done(&mut self) {
        self.0.push(sse::Event::default().data("[DONE]"));
    }
}

pub(super) async fn generate<D: Dialect>(Posted { app, place, model, body }: Posted) -> Result<Response> {
    let (mut running, is_streamed) = blocking(move || {
        Settings::refuse_missing(&body)?;
        let (settings, (dialect, completion)) = (parse::<Settings>(&body)?, D::read(&body)?);
        let orders = completion.orders(&settings, &model, &app.config)?;
        let choices = orders.iter().map(Choice::new).collect();
        let reply = Reply { id: fresh_id(D::ID), created: now(), choices_each: settings.choices(), choices };
        Ok((
            Running { dialect, reply, jobs: Jobs::submit(app, place, model, orders)? },
            settings.stream == Some(true),
        ))
    })
    .await?;
    if !is_streamed {
        while running.next().await?.is_some() {}
        return blocking(move || {
            let Running { dialect, reply, jobs } = &mut running;
            Ok(axum::Json(dialect.whole(reply, &jobs.model)).into_response())
        })
        .await;
    }
    let mut opening = Stream::default();
    running.dialect.open(&running.reply, &running.jobs.model, &mut opening);
    let rest = stream::unfold(Some(running), |running| async { Some(running?.advance().await) });
    let events =
        stream::iter([opening]).chain(rest).flat_map(|out| stream::iter(out.0).map(Ok::<_, Infallible>));
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE)))
        .into_response())
}

struct Running<D> {
    dialect: D,
    reply: Reply,
    jobs: Jobs,
}

impl<D: Dialect> Running<D> {
    async fn next(&mut self) -> Result<Option<Step>> {
        while let Some((index, event)) = self.jobs.next().await? {
            if let Some(step) = self.reply.choices[index].take_in(index, event) {
                return Ok(Some(step));
            }
        }
        Ok(None)
    }

    /// The events of the next step, and `self` unless they are the last.
    async fn advance(mut self) -> (Stream, Option<Self>) {
        let (next, mut out) = (self.next().await, Stream::default());
        let Self { dialect, reply, jobs } = &mut self;
        match &next {
            Ok(Some(step)) => dialect.step(reply, &jobs.model, step, &mut out),
            Ok(None) => dialect.close(reply, &jobs.model, &mut out),
            Err(error) => dialect.fail(reply, &jobs.model, error, &mut out),
        }
        (out, matches!(next, Ok(Some(_))).then_some(self))
    }
}
