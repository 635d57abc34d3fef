//! The routes and the command line of llama.cpp's server.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::json;

use super::client::Served;
use super::{CHAT, chatty, check, hi, joined};
use crate::command::{finish, llamero};
use crate::families::families;
use crate::tiny::{CONTEXT, SCRIPT, TEMPLATE, Tiny, ids, prompt};

#[test]
fn completion_tokens_and_status() {
    let served = chatty().serve("--top-k 7");
    let timings = json!({"prompt_n": 3, "cache_n": 0, "predicted_n": 2});
    check(
        &served.ok("/completion", json!({"prompt": "xy", "n_predict": 2, "return_tokens": true})),
        json!({
            "content": "Ca", "tokens": ids("Ca"), "stop": true, "stop_type": "limit", "tokens_evaluated": 3,
            "timings": timings,
        }),
    );
    let events = served.stream("/completions", json!({"prompt": prompt("x"), "stop": ["ok"]}));
    assert_eq!(joined(&events, "/content"), SCRIPT.replace("ok!", ""));
    check(events.last().unwrap(), json!({"stop": true, "stop_type": "word", "stopping_word": "ok"}));

    assert_eq!(
        served.ok("/tokenize", json!({"content": "é", "add_special": true})),
        json!({"tokens": prompt("é")})
    );
    let pieces = json!({"tokens": [{"piece": "a"}, {"piece": [0xc3]}, {"piece": [0xa9]}]});
    check(&served.ok("/tokenize", json!({"content": "aé", "with_pieces": true})), pieces);
    assert_eq!(served.ok("/detokenize", json!({"tokens": ids("é!")})), json!({"content": "é!"}));
    let messages = json!([
        {"role": "developer", "content": "be"}, {"role": "user", "content": [{"type": "text", "text": "hi"}]},
    ]);
    assert_eq!(
        served.ok("/apply-template", json!({"messages": messages})),
        json!({"prompt": "<system:be<user:hi>"})
    );

    let settings = json!({"n_ctx": CONTEXT, "params": {"top_k": 7, "temperature": 0.8}});
    check(
        &served.get("/props").json(200),
        json!({"total_slots": 4, "chat_template": TEMPLATE, "default_generation_settings": settings}),
    );
    check(
        &served.get("/v1/models").json(200),
        json!({"object": "list", "data": [{"object": "model", "meta": {"n_ctx": CONTEXT}}]}),
    );
    assert_eq!(served.get("/v1/health").json(200), json!({"status": "ok"}));
    assert!(served.get("/").header("content-type").unwrap().starts_with("text/html"));
    for (name, value) in [
        ("llamero_generated_tokens_total", 2 + SCRIPT.len() - 1),
        ("llamacpp:tokens_predicted_total", 2 + SCRIPT.len() - 1),
        ("llamero_first_token_seconds_count", 2),
        ("llamero_requests_running", 0),
    ] {
        assert_eq!(served.metric(name), value as f64, "{name}");
    }
}

#[test]
fn a_pasted_command_line_starts_under_the_name_llama_server() {
    let tiny = chatty();
    finish(llamero("link bin").current_dir(tiny.folder.path()), b"").succeeded();
    let mut command = Command::new(tiny.folder.path().join("bin/llama-server"));
    let line = "-c 128 -np 2 --alias mine --jinja -fa on --mlock --metrics --embeddings --pooling last \
                --slot-save-path slots/ -ngl 0 -dev none -cb --slots --no-webui -b 64 -ub 32 --no-mmap \
                -v -fit off --prio 2 --swa-full --no-context-shift";
    command.args(line.split_whitespace()).arg("-m").arg(tiny.path()).current_dir(tiny.folder.path());
    let served = Served::ready(command.stderr(Stdio::piped()));

    check(
        &served.ok(CHAT, hi(json!({}))),
        json!({"model": "mine", "choices": [{"message": {"content": SCRIPT}}]}),
    );
    check(&served.get("/v1/models/mine").json(200), json!({"id": "mine"}));
    check(
        &served.get("/slots").json(200),
        json!([{"id": 0, "n_ctx": 128, "is_processing": false}, {"id": 1}]),
    );
    check(
        &served.ok("/v1/embeddings", json!({"input": "xC", "dimensions": 2}))["data"],
        json!([{"embedding": [0, 1]}]),
    );
    assert_eq!((served.get("/").status, served.log.matches(" ignored").count()), (404, 4), "{}", served.log);
    assert!(tiny.folder.path().join("slots").is_dir());
}

#[test]
fn slots_are_saved_restored_and_erased_within_their_folder() {
    let (tiny, file) = (Tiny::random(), json!({"filename": "a chat.bin"}));
    let served = tiny.serve("--slot-save-path slots");
    let ask = |slot: usize| {
        served.ok(
            "/completion",
            json!({"prompt": "abcdefgh", "n_predict": 9, "id_slot": slot, "seed": 1, "ignore_eos": true}),
        )
    };
    let first = ask(1);
    check(&served.ok("/slots/1?action=save", file.clone()), json!({"id_slot": 1, "n_saved": 17}));
    check(&served.ok("/slots/1?action=erase", json!({})), json!({"n_erased": 17}));
    assert_eq!(served.metric("llamero_cache_pages_used"), 0.0);
    check(&served.ok("/slots/2?action=restore", file.clone()), json!({"n_restored": 17}));
    check(
        &ask(2),
        json!({"content": first["content"], "id_slot": 2, "timings": {"cache_n": 8, "prompt_n": 1}}),
    );

    let outside = tiny.folder.path().join("outside");
    for name in [
        "../outside",
        outside.to_str().unwrap(),
        "a/b",
        "a\\b",
        "..",
        ".",
        "",
        "nul.bin",
        "COM1",
        "lpt²",
        "\x1b[2J",
        "c:x",
        "a\0b",
    ] {
        for action in ["save", "restore"] {
            served
                .post(&format!("/slots/2?action={action}"), &json!({"filename": name}))
                .refused(400, "plain name");
        }
    }
    assert!(!outside.exists());
    let saved = tiny.read("slots/a chat.bin");
    tiny.write("slots/half", &saved[..saved.len() / 2]);
    tiny.write("slots/notes", "mine");
    for (path, name, cause) in [
        ("2?action=restore", "half", "damaged"),
        ("2?action=restore", "absent", "no such file"),
        ("2?action=save", "notes", "not a llamero state file"),
        ("4?action=save", "x", "no slot 4"),
        ("2?action=burn", "x", "save, restore or erase"),
    ] {
        served.post(&format!("/slots/{path}"), &json!({"filename": name})).refused(400, cause);
    }
    check(&ask(2), json!({"content": first["content"], "timings": {"cache_n": 8}}));

    let other = Tiny::scripted();
    other.write("a chat.bin", saved);
    other.serve("--slot-save-path .").post("/slots/0?action=restore", &file).refused(400, "another model");
    other.serve("").post("/slots/0?action=save", &file).refused(501, "--slot-save-path");
}

#[test]
fn a_folders_generation_config_sets_the_defaults() {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(families().join("qwen35")).unwrap().flatten() {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let config =
        json!({"temperature": 1, "top_k": 20, "top_p": 0.5, "min_p": null, "repetition_penalty": 1.25});
    fs::write(folder.path().join("generation_config.json"), config.to_string()).unwrap();
    let served = Served::ready(llamero("serve --top-p 0.25 -c 128 -m").arg(folder.path()));
    let expected =
        json!({"temperature": 1, "top_k": 3, "top_p": 0.25, "min_p": 0.05, "repeat_penalty": 1.25});
    let body = served.ok("/completion", json!({"prompt": [5, 6], "n_predict": 1, "top_k": 3}));
    check(&body["generation_settings"], expected);
    assert_eq!(served.get("/props").json(200)["default_generation_settings"]["params"]["top_k"], 20);
}

#[test]
fn an_encoder_embeds_as_the_embed_command_does_and_cannot_generate() {
    let (model, text) = (families().join("bert"), "a b c");
    let printed =
        finish(llamero("embed --pooling mean -p").args([text, "-m"]).arg(&model), b"").succeeded().stdout;
    let expected = Vec::from_iter(printed.split_whitespace().map(|value| value.parse::<f64>().unwrap()));
    let served = Served::ready(llamero("serve --embeddings --pooling mean -m").arg(&model));
    let body = served.ok("/v1/embeddings", json!({"input": [text, "b", text]}));
    check(&body["data"], json!([{"embedding": expected}, {}, {"embedding": expected}]));
    served.post("/completion", &json!({"prompt": text})).refused(400, "cannot generate");
}
