//! From rows of logits to a reply, with no model.

use std::sync::{Arc, LazyLock};

use llamero_engine::sampling::SamplingParams;
use llamero_engine::{End, Style, Writer};
use llamero_gguf::{Metadata, Value};
use llamero_text::{ChatTemplate, Constraint, Conversation, Grammars, ReplyEvent, Tokenizer};

use crate::common::words::{self, END, FIRST};

const VOCABULARY: usize = 259;
const TEMPLATE: &str = "{# <think> and <tool_call> #}{{ tools | tojson if tools }}\
                        {% for m in messages %}{{ m.content }}{% endfor %}";
const CALL: &str = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"STOP\"}}\n</tool_call>";

static BYTES: LazyLock<Arc<Tokenizer>> =
    LazyLock::new(|| words::tokenizer((0..=255).map(|byte| format!("<0x{byte:02X}>"))));

fn ids(text: &str) -> Vec<u32> {
    text.bytes().map(|byte| u32::from(byte) + FIRST).collect()
}

fn greedy() -> SamplingParams {
    SamplingParams { temperature: 0.0, ..Default::default() }
}

fn writer(style: Style, prompt: &str) -> Writer {
    Writer::new(BYTES.clone(), VOCABULARY, style, &ids(prompt)).unwrap()
}

fn logits(favoured: &[(u32, f32)]) -> Vec<f32> {
    let mut row = vec![0.0; VOCABULARY];
    favoured.iter().for_each(|&(token, logit)| row[token as usize] = logit);
    row
}

fn bound(style: Style, constraint: Option<Constraint>) -> Style {
    let grammars = Grammars::new(&BYTES, VOCABULARY).unwrap();
    Style { matcher: constraint.map(|constraint| grammars.compile(&BYTES, &constraint).unwrap()), ..style }
}

/// For a chat that has the tool `f`.
fn chat(constraint: Option<Constraint>) -> Style {
    let tool = r#"{"type": "function", "function": {"name": "f", "parameters": {"properties": {"a": {}}}}}"#;
    let conversation = Conversation {
        messages: vec![r#"{"role": "user", "content": "x"}"#.parse().unwrap()],
        tools: vec![tool.parse().unwrap()],
        constraint,
        ..Conversation::default()
    };
    let prepared = ChatTemplate::new(TEMPLATE, &BYTES).unwrap().prepare(&BYTES, &conversation).unwrap();
    bound(Style { parser: prepared.parser, ..Style::new(greedy()) }, prepared.constraint)
}

/// The reasoning, the answer and the calls of a model that wants to say `script`. If it is overruled, it says `then`.
fn dictate(style: Style, script: &str, then: &str) -> ([String; 3], End) {
    let (mut writer, mut events, mut said) = (writer(style, ""), Vec::new(), Vec::new());
    let (script, closing) = (ids(script), ids("\n</think>\n\n"));
    while writer.end().is_none() {
        let closed = said.windows(closing.len()).position(|window| window == closing);
        let wanted = match closed.filter(|_| !script.starts_with(&said)) {
            Some(at) => ids(then).get(said.len() - at - closing.len()).copied(),
            None => script.get(said.len()).copied(),
        };
        let written = writer.write(&logits(&[(wanted.unwrap_or(END), 9.0)])).unwrap();
        said.push(written.token);
        events.extend(written.events);
        assert!(said.len() < 200, "{events:?}");
    }
    let mut parts = <[String; 3]>::default();
    for event in events.into_iter().chain(writer.finish()) {
        match event {
            ReplyEvent::Reasoning(text) => parts[0] += &text,
            ReplyEvent::Content(text) => parts[1] += &text,
            ReplyEvent::CallStart { name: text } | ReplyEvent::CallArguments(text) => {
                parts[2] += &text.replace(' ', "")
            }
        }
    }
    (parts, writer.end().unwrap().clone())
}

#[test]
fn reasoning_is_closed_at_its_budget_but_never_inside_a_character() {
    for constraint in [None, Some(Constraint::Regex("own|cut".to_owned()))] {
        for (budget, reasoning, answer) in [
            (None, "abéde", "own"),
            (Some(100), "abéde", "own"),
            (Some(0), "", "cut"),
            (Some(2), "ab", "cut"),
            (Some(3), "abé", "cut"),
            (Some(5), "abéd", "cut"),
        ] {
            let style = Style { reasoning_budget: budget, ..chat(constraint.clone()) };
            let (parts, end) = dictate(style, "<think>abéde</think>own", "cut");
            assert_eq!(parts, [reasoning, answer, ""], "{budget:?}, {constraint:?}");
            assert_eq!(end, End::Turn);
        }
    }
}

#[test]
fn stop_strings_apply_to_the_answer_alone() {
    let (call, stop) = (r#"f{"a":"STOP"}"#, End::Stop("STOP".to_owned()));
    for (script, expected, end) in [
        ("<think>STOP</think>aSTOPb".to_owned(), ["STOP", "a", ""], stop.clone()),
        (format!("a{CALL}"), ["", "a", call], End::Turn),
        // What nearly matched is not lost, before a call or at the end.
        (format!("aSTO{CALL}"), ["", "aSTO", call], End::Turn),
        ("aSTO".to_owned(), ["", "aSTO", ""], End::Turn),
        (format!("aSTOP{CALL}"), ["", "a", ""], stop),
    ] {
        let (parts, actual_end) =
            dictate(Style { stops: vec!["STOP".to_owned()], ..chat(None) }, &script, "");
        assert_eq!((parts, actual_end), (expected.map(String::from), end), "{script}");
    }
}

#[test]
fn a_sequence_breaker_may_span_tokens() {
    let [repeating, other] = [ids("d")[0], ids("z")[0]];
    // The repetition is `abc`. Of it, what follows the end of the last breaker counts.
    for (breaker, penalty) in [("", 4.0), ("ba", 4.0), ("a", 2.0), ("ab", 1.0), ("abc", 0.0), ("cd", 0.0)] {
        let sampling = SamplingParams {
            dry_multiplier: 1.0,
            dry_base: 2.0,
            dry_allowed_length: 1,
            dry_breakers: vec![breaker.to_owned()],
            ..greedy()
        };
        for (lead, expected) in [(penalty + 0.25, repeating), (penalty - 0.25, other)] {
            let row = logits(&[(repeating, 10.0 + lead), (other, 10.0)]);
            let written = writer(Style::new(sampling.clone()), "abcd-abc").write(&row).unwrap();
            assert_eq!(written.token, expected, "{breaker:?}, {lead}");
        }
    }
}

#[test]
fn logprobs_are_the_softmax_of_the_row_before_any_setting() {
    let mut rng = fastrand::Rng::with_seed(1);
    let sampling = SamplingParams { logit_bias: vec![(ids("a")[0], 3.0)], top_k: 2, ..Default::default() };
    let style = bound(Style::new(sampling), Some(Constraint::Regex("[a-c]{99}".to_owned())));
    for (count, spread, offset) in [(0, 1.0, 0.0), (5, 30.0, 500.0), (1000, 8.0, -500.0)] {
        let row = Vec::from_iter((0..VOCABULARY).map(|_| offset + spread * rng.f32()));
        let total = row.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
        let is_near =
            |token: u32, logprob: f32| (f64::from(row[token as usize] - logprob) - total).abs() < 1e-4;
        let mut ranked = Vec::from_iter(0..VOCABULARY as u32);
        ranked.sort_by(|&a, &b| row[b as usize].total_cmp(&row[a as usize]));
        ranked.truncate(count);

        let written = writer(Style { logprobs: Some(count), ..style.clone() }, "").write(&row).unwrap();
        let logprobs = written.logprobs.unwrap();
        assert!(ids("abc").contains(&written.token) && is_near(written.token, logprobs.own));
        assert!(logprobs.top.iter().all(|&(token, logprob)| is_near(token, logprob)));
        assert_eq!(Vec::from_iter(logprobs.top.iter().map(|top| top.0)), ranked);
    }
}

#[test]
fn no_sampler_escapes_a_grammar_or_keeps_it_from_ending() {
    let open = SamplingParams { top_p: 1.0, min_p: 0.0, seed: Some(1), ..Default::default() };
    for top_k in [0, 40] {
        for sampling in [
            SamplingParams { typical_p: 0.5, top_k, ..open.clone() },
            SamplingParams { xtc_probability: 1.0, xtc_threshold: 0.0, top_k, ..open.clone() },
            SamplingParams { dry_multiplier: 1e30, dry_base: 1e9, top_k, ..open.clone() },
        ] {
            let style = Style { ignore_end_of_turn: true, ..Style::new(sampling) };
            let (parts, end) = dictate(bound(style, Some(Constraint::Regex("a{9}".to_owned()))), "zzz", "");
            assert_eq!((parts[1].as_str(), end), ("aaaaaaaaa", End::Turn));
        }
    }
}

#[test]
fn a_models_file_recommends_settings() {
    let recommended = |values: &[(&str, Value)]| {
        let mut metadata = Metadata::new();
        for (name, value) in values {
            metadata.insert(format!("general.sampling.{name}"), value.clone());
        }
        SamplingParams::recommended(&metadata)
    };
    let all = [
        ("temp", 0.5f32.into()),
        ("top_k", 20u32.into()),
        ("top_p", 0.75f32.into()),
        ("min_p", 0.0f32.into()),
        ("xtc_probability", 0.25f32.into()),
        ("xtc_threshold", 0.125f32.into()),
        ("penalty_repeat", 1.5f32.into()),
        ("penalty_last_n", (-1i32).into()),
    ];
    let expected = SamplingParams {
        temperature: 0.5,
        top_k: 20,
        top_p: 0.75,
        min_p: 0.0,
        xtc_probability: 0.25,
        xtc_threshold: 0.125,
        repeat_penalty: 1.5,
        repeat_last_n: usize::MAX,
        ..Default::default()
    };
    assert_eq!(recommended(&all), expected);
    for nonsense in [("top_p", 7f32.into()), ("temp", f32::NAN.into()), ("temp", "warm".into())] {
        assert_eq!(recommended(&[nonsense]), SamplingParams::default());
    }
}
