//! What `run` says about itself on standard error.

use std::time::Duration;

use llamero::{ReplyStats, Session};

use crate::cli::units::mebibytes;

/// The settings that were chosen, in one line.
pub fn describe(session: &Session) -> String {
    let (model, context) = (session.model(), session.context());
    format!(
        "{}, {} MiB, context {context}, threads {} ({})",
        model.architecture(),
        model.size_bytes().div_ceil(1 << 20),
        session.threads(),
        session.cpu_kernels()
    )
}

/// llama.cpp's timing lines. Scripts take the last `eval time` and the last rate for those of generation, and
/// some need two spaces after `=`.
pub fn report(load: Duration, stats: &ReplyStats, total: Duration) -> String {
    let mut lines = vec![
        String::new(),
        line("load time", load),
        line("sampling time", stats.sampling_time) + &format!(" / {:5} tokens", stats.generated_tokens),
        rate_line("prompt eval time", stats.prompt_time, stats.prompt_evaluated, "tokens"),
        rate_line("eval time", stats.generation_time, stats.generated_evaluated, "runs"),
        line("total time", total)
            + &format!(" / {:5} tokens", stats.prompt_evaluated + stats.generated_evaluated),
    ];
    if stats.guessed_tokens > 0 {
        let ReplyStats { accepted_tokens, guessed_tokens, .. } = stats;
        lines.push(format!("{:>16} =  {accepted_tokens:9} of {guessed_tokens} guesses", "accepted"));
    }
    if let Some(bytes) = llamero::system::peak_memory() {
        lines.push(format!("{:>16} =  {:9.2} MiB", "peak memory", mebibytes(bytes)));
    }
    lines.join("\n")
}

fn line(name: &str, time: Duration) -> String {
    format!("{name:>16} =  {:9.2} ms", time.as_secs_f64() * 1e3)
}

fn rate_line(name: &str, time: Duration, count: usize, unit: &str) -> String {
    let ms_each = if count == 0 { 0.0 } else { time.as_secs_f64() * 1e3 / count as f64 };
    let rate = if ms_each == 0.0 { 0.0 } else { 1e3 / ms_each };
    format!(
        "{} / {count:5} {unit:6} ({ms_each:8.2} ms per token, {rate:8.2} tokens per second)",
        line(name, time)
    )
}
