//! `llamero serve`, over loopback.

mod calls;
pub mod client;
mod device;
mod errors;
mod guards;
mod life;
mod native;
mod routes;
mod surface;
mod text;

use serde_json::{Value as Json, json};

use crate::tiny::{TEMPLATE, Tiny};

const CHAT: &str = "/v1/chat/completions";
const COMPLETIONS: &str = "/v1/completions";
const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
/// BOS and `<user:hi>`.
const HI_TOKENS: usize = 10;

fn chatty() -> Tiny {
    Tiny::scripted().with("tokenizer.chat_template", TEMPLATE)
}

/// A request that each generating route understands, with `fields` added.
fn hi(fields: Json) -> Json {
    with(json!({"messages": [{"role": "user", "content": "hi"}], "input": "hi"}), fields)
}

fn with(mut object: Json, fields: Json) -> Json {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}

/// The strings at `pointer` in any of `events`, joined.
fn joined<'a>(events: impl IntoIterator<Item = &'a Json>, pointer: &str) -> String {
    events.into_iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

/// The types of `events`, with each run of one type as one.
fn kinds(events: &[Json]) -> Vec<&str> {
    let mut kinds = Vec::from_iter(events.iter().map(|event| event["type"].as_str().unwrap()));
    kinds.dedup();
    kinds
}

/// Checks all that `expected` has. Lists must be as long, and numbers within 1e-4.
#[track_caller]
fn check(actual: &Json, expected: Json) {
    fn has(actual: &Json, expected: &Json) -> bool {
        match (actual, expected) {
            (Json::Object(_), Json::Object(fields)) => {
                fields.iter().all(|(key, value)| has(&actual[key], value))
            }
            (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| has(a, b)),
            (Json::Number(a), Json::Number(b)) => (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-4,
            _ => actual == expected,
        }
    }
    assert!(has(actual, &expected), "{actual}\nlacks\n{expected}");
}
