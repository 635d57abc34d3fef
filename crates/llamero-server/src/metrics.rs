//! `/metrics`, in the text format of Prometheus.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use llamero_engine::serving::{Status, Usage};

use crate::app::App;

/// The upper bounds of a histogram's buckets, in seconds.
const BOUNDS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0, 600.0];

const HISTOGRAMS: [(&str, &str); 4] = [
    ("queue_seconds", "The time until a sequence got a slot."),
    ("first_token_seconds", "The time until its first token."),
    ("inter_token_seconds", "The mean time between its later tokens."),
    ("request_seconds", "The time until its end."),
];

/// The name, the type, the help and the value of each series that every loaded model has.
type Series = (&'static str, &'static str, &'static str, fn(&Status) -> f64);

const SERIES: [Series; 12] = [
    ("requests_queued", "gauge", "Sequences that wait for a slot or for pages.", |status| {
        status.queued as f64
    }),
    ("requests_running", "gauge", "Sequences that have a slot.", |status| status.running() as f64),
    ("cache_pages", "gauge", "Pages of 32 tokens in the cache.", |status| status.pages as f64),
    ("cache_pages_used", "gauge", "Those that slots hold, idle ones too.", |status| status.used_pages as f64),
    ("cache_usage_ratio", "gauge", "The same as a share.", |status| {
        status.used_pages as f64 / status.pages as f64
    }),
    ("store_memory_bytes", "gauge", "Prefixes stored in memory.", |status| status.memory_bytes as f64),
    ("store_disk_bytes", "gauge", "Prefixes stored on disk.", |status| status.disk_bytes as f64),
    ("prompt_tokens_total", "counter", "Tokens of prompts that were computed.", |status| {
        status.prompt_tokens as f64
    }),
    ("cached_tokens_total", "counter", "Tokens of prompts that were reused.", |status| {
        status.cached_tokens as f64
    }),
    ("generated_tokens_total", "counter", "Tokens that were generated.", |status| {
        status.generated_tokens as f64
    }),
    ("batches_total", "counter", "Passes through the model.", |status| status.batches as f64),
    ("preemptions_total", "counter", "Sequences that had to give up their pages.", |status| {
        status.preemptions as f64
    }),
];

/// llama.cpp's names for some of those, which dashboards know.
const ALIASES: [(&str, &str); 5] = [
    ("requests_queued", "requests_deferred"),
    ("requests_running", "requests_processing"),
    ("prompt_tokens_total", "prompt_tokens_total"),
    ("generated_tokens_total", "tokens_predicted_total"),
    ("batches_total", "n_decode_total"),
];

/// llama.cpp's names for the time spent on prompts and on replies, and for the tokens per second of that time.
const PHASES: [(&str, &str, &str); 2] = [
    ("prompts", "prompt_seconds_total", "prompt_tokens_seconds"),
    ("replies", "tokens_predicted_seconds_total", "predicted_tokens_seconds"),
];

#[derive(Default)]
pub(crate) struct Metrics(Mutex<Totals>);

#[derive(Default)]
struct Totals {
    histograms: [Histogram; HISTOGRAMS.len()],
    /// The tokens and the time of each.
    phases: [(usize, Duration); PHASES.len()],
    responses: BTreeMap<u16, u64>,
}

#[derive(Default)]
struct Histogram {
    /// Each counts all that is within its bound.
    buckets: [u64; BOUNDS.len()],
    count: u64,
    sum: f64,
}

impl Metrics {
    pub fn observe(&self, usage: &Usage) {
        let (first, later) = (usage.queue_time + usage.prompt_time, usage.generated_tokens.saturating_sub(1));
        let times: [Option<Duration>; HISTOGRAMS.len()] = [
            Some(usage.queue_time),
            (usage.generated_tokens > 0).then_some(first),
            usage.generation_time.checked_div(later as u32),
            Some(first + usage.generation_time),
        ];
        let phases =
            [(usage.prompt_tokens - usage.cached_tokens, usage.prompt_time), (later, usage.generation_time)];
        let mut totals = self.lock();
        for (total, (tokens, time)) in totals.phases.iter_mut().zip(phases) {
            *total = (total.0 + tokens, total.1 + time);
        }
        for (histogram, time) in totals.histograms.iter_mut().zip(times) {
            let Some(seconds) = time.map(|time| time.as_secs_f64()) else { continue };
            histogram
                .buckets
                .iter_mut()
                .zip(BOUNDS)
                .for_each(|(count, bound)| *count += u64::from(seconds <= bound));
            (histogram.count, histogram.sum) = (histogram.count + 1, histogram.sum + seconds);
        }
    }

    pub fn count_response(&self, status: StatusCode) {
        *self.lock().responses.entry(status.as_u16()).or_default() += 1;
    }

    fn lock(&self) -> MutexGuard<'_, Totals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) async fn report(State(app): State<Arc<App>>) -> impl IntoResponse {
    let models =
        Vec::from_iter(app.models.loaded().iter().map(|model| (label(&model.name), model.service.status())));
    let mut text = String::new();
    for (name, kind, help, value) in SERIES {
        let samples = models.iter().map(|(label, status)| (label, value(status)));
        text += &family(&format!("llamero_{name}"), kind, help, samples);
        if let Some((_, alias)) = ALIASES.iter().find(|(ours, _)| *ours == name) {
            let total = models.iter().fold(0.0, |sum, (_, status)| sum + value(status));
            text += &family(&format!("llamacpp:{alias}"), kind, help, [("", total)]);
        }
    }
    text += &family(
        "llamero_http_requests_in_flight",
        "gauge",
        "Requests that are being read, queued or answered.",
        [("", app.accepted())],
    );

    let totals = app.metrics.lock();
    let responses =
        totals.responses.iter().map(|(status, count)| (format!("{{status=\"{status}\"}}"), count));
    text += &family("llamero_http_responses_total", "counter", "Responses, by their status.", responses);
    for ((what, time, rate), (tokens, spent)) in PHASES.iter().zip(totals.phases) {
        let (seconds, help) = (spent.as_secs_f64(), format!("The time that sequences spent on {what}."));
        text += &family(&format!("llamacpp:{time}"), "counter", &help, [("", seconds)]);
        let mean = if seconds > 0.0 { tokens as f64 / seconds } else { 0.0 };
        text +=
            &family(&format!("llamacpp:{rate}"), "gauge", "Tokens per second of that time.", [("", mean)]);
    }
    for ((name, help), Histogram { buckets, count, sum }) in HISTOGRAMS.iter().zip(&totals.histograms) {
        let buckets = BOUNDS
            .iter()
            .zip(buckets)
            .map(|(bound, &count)| (format!("_bucket{{le=\"{bound}\"}}"), count as f64));
        let ends = [("_bucket{le=\"+Inf\"}", *count as f64), ("_sum", *sum), ("_count", *count as f64)];
        let samples = buckets.chain(ends.map(|(suffix, value)| (suffix.to_owned(), value)));
        text += &family(&format!("llamero_{name}"), "histogram", help, samples);
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

/// The format has no escape for most control characters, and a terminal may be what reads it, so they are spelled out.
fn label(model: &str) -> String {
    let shown =
        model.chars().map(|c| if c.is_control() { c.escape_default().collect() } else { c.to_string() });
    format!("{{model=\"{}\"}}", String::from_iter(shown).replace('\\', "\\\\").replace('"', "\\\""))
}

/// Each sample is what follows the name, and a value.
fn family(
    name: &str,
    kind: &str,
    help: &str,
    samples: impl IntoIterator<Item = (impl Display, impl Display)>,
) -> String {
    let lines =
        String::from_iter(samples.into_iter().map(|(suffix, value)| format!("{name}{suffix} {value}\n")));
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}")
}
