//! Text from a model's file, a file's name or an argument cannot steer the terminal that shows it.

use serde_json::Value;

use crate::command::{Done, finish, llamero};
use crate::tiny::Tiny;

/// It sets the title, clears the screen in both spellings, and goes back to the start of the line.
const CODES: &str = "a\x1b]0;b\x07\x1b[2J\u{9b}2J\x08z";

#[track_caller]
fn assert_inert(done: &Done) {
    let shown = format!("{}{}", done.stdout, done.stderr);
    assert!(shown.contains("2J"), "the text was not shown: {done:?}");
    assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{done:?}");
}

#[test]
fn metadata_is_escaped_in_tables_and_whole_in_json() {
    let tiny = Tiny::scripted().with(CODES, CODES).with_tensor(CODES);
    assert_inert(&tiny.ok("inspect"));
    let done = tiny.ok("inspect --json");
    assert_inert(&done);
    let json: Value = serde_json::from_str(&done.stdout).unwrap();
    assert_eq!(json["metadata"][CODES]["value"], CODES);
}

#[test]
fn warnings_and_errors_may_quote_a_model() {
    assert_inert(&Tiny::scripted().with_tensor(&format!("blk.0.{CODES}")).ok("run -p k"));
    let raising = format!("{{{{ raise_exception('{CODES}') }}}}");
    for (key, value) in [("tokenizer.chat_template", &raising[..]), ("tokenizer.ggml.model", CODES)] {
        let done = finish(&mut Tiny::scripted().with(key, value).command("run -p k"), b"");
        assert_eq!(done.status, Some(1));
        assert_inert(&done);
    }
}

#[test]
fn errors_may_quote_an_argument() {
    for line in ["", "run -p k -m", "run -m x -n", "inspect", "models remove", "completions"] {
        let done = finish(llamero(line).arg(CODES), b"");
        assert_ne!(done.status, Some(0));
        assert_inert(&done);
    }
}

#[cfg(unix)]
#[test]
fn reports_may_quote_a_files_name() {
    let tiny = Tiny::scripted();
    let path = tiny.folder.path().join(CODES);
    std::fs::rename(tiny.path(), &path).unwrap();
    for format in ["md", "csv", "json", "jsonl"] {
        let mut bench = llamero(&format!("bench -p 1 -n 0 -r 1 -o {format} -m"));
        assert_inert(&finish(bench.arg(&path), b"").succeeded());
    }
}

#[test]
fn the_errors_of_the_library_are_safe_to_print() {
    let model = Tiny::scripted()
        .with("tokenizer.chat_template", &*format!("{{{{ raise_exception('{CODES}') }}}}"))
        .load();
    let message = model.tokenizer().encode_chat(&[llamero::Message::user("k")]).unwrap_err().to_string();
    assert!(message.contains("2J") && !message.contains(char::is_control), "{message:?}");
}
