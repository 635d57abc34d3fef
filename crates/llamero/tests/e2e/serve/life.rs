//! Clients that leave, models that come and go, and the server's end.

use std::fs;

use serde_json::{Value as Json, json};

use super::client::Served;
use super::{CHAT, COMPLETIONS, chatty, check, hi};
use crate::command::llamero;
use crate::tiny::{TEMPLATE, Tiny};

/// A prompt or a reply this long would take hours.
const LONG: usize = 1 << 20;

fn roomy() -> Tiny {
    chatty().with("llama.context_length", 2 * LONG)
}

fn load(served: &Served) -> [f64; 2] {
    ["llamero_requests_running", "llamero_requests_queued"].map(|name| served.metric(name))
}

#[test]
fn work_stops_when_its_client_leaves() {
    let served = roomy().serve("-np 1 -ub 16");
    for (prompt, stream) in
        [("x".repeat(LONG), false), ("y".repeat(LONG), true), ("z".into(), false), ("w".into(), true)]
    {
        let ask = |prompt: &str| {
            let body = json!({"prompt": prompt, "stream": stream, "ignore_eos": true});
            served.begin(COMPLETIONS, "", &body.to_string())
        };
        let running = ask(&prompt);
        served.until(|served| load(served) == [1.0, 0.0]);
        let queued = ask("q");
        served.until(|served| load(served) == [1.0, 1.0]);
        drop(queued);
        served.until(|served| load(served) == [1.0, 0.0]);
        drop(running);
        served.until(|served| {
            load(served) == [0.0; 2] && served.metric("llamero_http_requests_in_flight") == 0.0
        });
    }
    assert_eq!(served.ok("/completion", json!({"prompt": "k"}))["content"], "!");
}

#[test]
fn work_stops_when_its_client_no_longer_reads() {
    let served = roomy().serve("--timeout 1");
    // Large events soon fill the connection.
    let _unread = served.begin(
        "/completion",
        "",
        r#"{"prompt": "x", "ignore_eos": true, "stream": true, "n_probs": 100}"#,
    );
    served.until(|served| served.metric("llamero_generated_tokens_total") > 0.0 && load(served) == [0.0; 2]);
}

#[test]
fn a_folders_models_are_loaded_on_demand_and_the_least_recently_used_gives_way() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a", "b", "c"] {
        let tiny = Tiny::saying(&[&format!("I am {name}")]).with("tokenizer.chat_template", TEMPLATE);
        fs::copy(tiny.path(), folder.path().join(format!("{name}.gguf"))).unwrap();
    }
    fs::write(folder.path().join("d.gguf"), "").unwrap();
    let served = Served::listening(llamero("serve --models-max 2 --models-dir").arg(folder.path()));
    let loaded = || {
        let models = served.get("/v1/models").json(200);
        let is_loaded = |model: &&Json| model["status"]["value"] == "loaded";
        super::joined(models["data"].as_array().unwrap().iter().filter(is_loaded), "/id")
    };
    assert_eq!((served.get("/health").status, loaded()), (200, String::new()));
    served.post(CHAT, &hi(json!({}))).refused(400, "name a model");
    for (name, expected) in [("a", "a"), ("b", "ab"), ("a", "ab"), ("c", "ac"), ("b", "bc")] {
        let reply = json!({"model": name, "choices": [{"message": {"content": format!("I am {name}")}}]});
        check(&served.ok(CHAT, hi(json!({"model": name}))), reply);
        assert_eq!(loaded(), expected);
    }
    for name in ["e", "../a", "a.gguf"] {
        check(
            &served.post(CHAT, &hi(json!({"model": name}))).json(404),
            json!({"error": {"code": "model_not_found"}}),
        );
    }
    assert_eq!(loaded(), "bc");
    served.post(CHAT, &hi(json!({"model": "d"}))).refused(500, "empty");
    assert_eq!(served.get("/props?model=a").json(200)["model_alias"], "a");
}

/// The first release wrote this file for 63 of `x`. Its name, its contents and the model's fingerprint must all last.
#[test]
fn a_cache_folder_of_the_first_release_is_used() {
    let (tiny, stored) = (Tiny::scripted(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/cache-1"));
    for file in fs::read_dir(stored).unwrap().flatten() {
        fs::copy(file.path(), tiny.folder.path().join(file.file_name())).unwrap();
    }
    let reply = tiny.serve("--cache-dir .").ok("/completion", json!({"prompt": "x".repeat(63) + "k"}));
    check(&reply, json!({"content": "!", "timings": {"cache_n": 64, "prompt_n": 1}}));
}

#[cfg(unix)]
mod signals {
    use nix::sys::signal::Signal::{SIGINT, SIGTERM};

    use super::*;
    use crate::command::signal;
    use crate::serve::MESSAGES;

    #[test]
    fn sigterm_and_ctrl_c_drain() {
        for kind in [SIGTERM, SIGINT] {
            let mut served = roomy().serve("-np 1");
            let endless = served.begin("/completion", "", r#"{"prompt": "x", "ignore_eos": true}"#);
            served.until(|served| load(served) == [1.0, 0.0]);
            let queued = served.begin("/completion", "", r#"{"prompt": "o"}"#);
            served.until(|served| load(served) == [1.0, 1.0]);
            let _idle = served.connect();

            signal(&served.child, kind);
            served.until(|served| served.get("/health").status == 503);
            check(
                &served.post(MESSAGES, &hi(json!({}))).json(503),
                json!({"error": {"type": "overloaded_error"}}),
            );
            drop(endless);
            assert_eq!(queued.response().json(200)["content"], "k!");
            assert_eq!(served.wait(), Some(0), "{}", served.log);
        }
    }

    #[test]
    fn the_cache_folder_outlives_the_server() {
        let tiny = Tiny::random();
        let request = json!({"prompt": "abcde".repeat(20), "n_predict": 9, "seed": 1, "n_probs": 2});
        let [first, second] = [0, 100].map(|cached| {
            let mut served = tiny.serve("--cache-dir cache");
            let mut reply = served.ok("/completion", request.clone());
            assert_eq!(reply["timings"]["cache_n"], cached);
            signal(&served.child, SIGTERM);
            assert_eq!(served.wait(), Some(0));
            reply["completion_probabilities"].take()
        });
        assert!(first.is_array() && first == second);
    }

    #[test]
    fn health_is_503_while_the_model_loads() {
        // The load waits for its template, which comes through standard input.
        let tiny = Tiny::scripted();
        let mut served = Served::listening(&mut tiny.command("serve --chat-template-file /dev/stdin"));
        served.get("/health").refused(503, "Loading model");
        served.post(CHAT, &hi(json!({}))).refused(503, "Loading model");
        std::io::Write::write_all(&mut served.child.stdin.take().unwrap(), TEMPLATE.as_bytes()).unwrap();
        served.until(|served| served.get("/health").status == 200);
        served.ok(CHAT, hi(json!({})));
    }
}
