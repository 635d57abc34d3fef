//! Input beyond the limits of `docs/limits.md` gets a message, in bounded memory and time.

use std::process::Command;

use crate::command::{BINARY, Done};
use crate::tiny::Tiny;

/// Runs the model in 2 GB of address space. The time-out only guards against a hang.
fn confined(tiny: &Tiny) -> Done {
    let script = "ulimit -v 2000000 && exec timeout -s KILL 300 \"$0\" run -m \"$1\" -p k -t 1 -dev none";
    Command::new("sh").args(["-c", script, BINARY]).arg(tiny.path()).output().unwrap().into()
}

fn with_template(source: &str) -> Done {
    confined(&Tiny::scripted().with("tokenizer.chat_template", source))
}

#[test]
fn a_tiny_file_that_claims_too_much() {
    let tiny = Tiny::scripted();
    for (numbers, cause) in [
        ([1 << 60, 0, 0], "claims 1152921504606846976 tensors"),
        ([0, 1 << 60, 0], "claims 1152921504606846976 metadata keys"),
        ([0, 1, 1 << 60], "its header claims"),
        ([1 << 20, 0, 0], "truncated"),
    ] {
        let numbers = numbers.map(u64::to_le_bytes).concat();
        std::fs::write(tiny.path(), [&b"GGUF\x03\0\0\0"[..], &numbers].concat()).unwrap();
        confined(&tiny).failed(1, cause);
    }
}

#[test]
fn settings_that_claim_too_much() {
    for (key, cause) in [
        ("llama.block_count", "1152921504606846976 layers"),
        ("llama.embedding_length", "token_embd"),
        ("split.count", "split.count"),
    ] {
        confined(&Tiny::scripted().with(key, 1_u64 << 60)).failed(1, cause);
    }
}

#[test]
fn a_template_that_loops_forever() {
    let forever = |step: &str| {
        let start = "{% set n = namespace(text='a') %}{% for i in range(99999) %}{% for j in range(99999) %}";
        with_template(&[start, step, "{% endfor %}{% endfor %}"].concat())
    };
    forever("").failed(1, "it may loop forever");
    forever("{% set n.text = n.text ~ n.text %}").failed(1, "more steps or memory");
    forever("{{ 'text' * 1000 }}").failed(1, "it writes more than");
}

#[test]
fn a_template_that_recurses_forever() {
    let wrap = format!("{{% set a = {}a{} %}}", "[".repeat(50), "]".repeat(50)).repeat(200);
    for step in ["", &wrap] {
        for source in [
            ["{% macro m(a) %}", step, "{{ m(a) }}{% endmacro %}{{ m(0) }}"],
            ["{% for a in [0] recursive %}", step, "{{ loop([a]) }}{% endfor %}"],
        ] {
            with_template(&source.concat()).failed(1, "recursion limit exceeded");
        }
    }
}
