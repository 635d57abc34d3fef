//! Saved state: in the library, as `run`'s prompt cache, and in `bench state`.

use llamero::{Chunk, DType, ErrorKind, Logits, Model, Sequence, Session, SessionOptions, State};
use serde_json::Value;

use crate::command::{Done, finish};
use crate::tiny::{Tiny, ids, prompt};

/// With BOS it is 41 tokens, which is more than a page.
const TEXT: &str = "abcdefghijklmnopqrstuvwxyz0123456789ABCD";
const REPLY: &str = "-n 12 --temp 0 --ignore-eos";

fn session(model: &Model) -> Session {
    Session::with_options(model, &SessionOptions::new().context(64).max_sequences(2)).unwrap()
}

fn feed(session: &mut Session, sequence: Sequence, tokens: &[u32]) -> Vec<f32> {
    let mut logits = Vec::new();
    session.evaluate(&[Chunk::new(sequence, tokens, Logits::Last)], |_, row| logits = row.to_vec()).unwrap();
    logits
}

fn computed(model: &Model, text: &str) -> Vec<f32> {
    let mut session = session(model);
    let sequence = session.add_sequence().unwrap();
    feed(&mut session, sequence, &prompt(text))
}

#[test]
fn another_load_of_the_model_continues_from_each_medium() {
    let tiny = Tiny::random();
    let (mut source, path) = (session(&tiny.load()), tiny.folder.path().join("state"));
    let saved = source.add_sequence().unwrap();
    feed(&mut source, saved, &prompt(TEXT));
    let (mut memory, mut device) = (State::new(), State::new());
    source.save(&[saved], &mut memory).unwrap();
    source.snapshot(&[saved], &mut device).unwrap();
    source.save_file(&[saved], &path).unwrap();
    drop(source);

    let model = tiny.load();
    for state in [memory, device, State::open(path).unwrap()] {
        // Two layers, each with one head of 32 `f16` keys and values.
        assert_eq!(state.size_bytes(), 41 * 2 * 2 * 64);
        let mut session = session(&model);
        let sequence = session.add_sequence().unwrap();
        session.restore(sequence, &state).unwrap();
        assert_eq!(feed(&mut session, sequence, &ids("!")), computed(&model, &format!("{TEXT}!")));
        assert_eq!(session.restore_prefix(sequence, &state, 4).unwrap(), 4);
        assert_eq!(feed(&mut session, sequence, &ids("!")), computed(&model, "abc!"));
    }
}

#[test]
fn a_whole_session_comes_back_with_its_forks() {
    let (model, mut state) = (Tiny::random().load(), State::new());
    let mut session = session(&model);
    let parent = session.add_sequence().unwrap();
    feed(&mut session, parent, &prompt(TEXT));
    let fork = session.fork(parent).unwrap();
    feed(&mut session, fork, &ids("+"));
    session.save(&session.sequences(), &mut state).unwrap();
    assert_eq!(session.restore(parent, &state).unwrap_err().kind(), ErrorKind::InvalidState);

    let restored = session.restore_all(&state).unwrap();
    assert_eq!((session.sequences(), restored.len()), (restored.clone(), 2));
    assert_eq!(session.tokens(parent).unwrap_err().kind(), ErrorKind::InvalidInput);
    for (sequence, tail) in restored.into_iter().zip(["!", "+!"]) {
        assert_eq!(feed(&mut session, sequence, &ids("!")), computed(&model, &format!("{TEXT}{tail}")));
    }
}

#[test]
fn failures_have_their_kinds() {
    let (tiny, mut state) = (Tiny::random(), State::new());
    let mut source = session(&tiny.load());
    let saved = source.add_sequence().unwrap();
    feed(&mut source, saved, &prompt(TEXT));
    source.save(&[saved], &mut state).unwrap();
    for (model, options, kind) in [
        (Tiny::scripted().load(), SessionOptions::new(), ErrorKind::InvalidState),
        (tiny.load(), SessionOptions::new().value_type(DType::Q4_0), ErrorKind::InvalidState),
        (tiny.load(), SessionOptions::new().context(40), ErrorKind::ContextFull),
    ] {
        let mut session = Session::with_options(&model, &options).unwrap();
        assert_eq!(session.restore_all(&state).unwrap_err().kind(), kind);
    }
    assert_eq!(State::open(tiny.path()).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(source.save_file(&[saved], tiny.path()).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(State::open(tiny.folder.path().join("absent")).unwrap_err().kind(), ErrorKind::NotFound);
}

/// Runs with the file `cache`, and checks that the reply is the one without it and that the count is true.
#[track_caller]
fn cached(tiny: &Tiny, text: &str, flags: &str, cache_flags: &str, reused: usize) -> Done {
    let line = format!("run -p {text} {REPLY} {flags}");
    let done = tiny.ok(&format!("{line} --prompt-cache cache {cache_flags}"));
    assert_eq!(done.stdout, tiny.ok(&line).stdout);
    let said = format!("prompt cache: reused {reused} of {} tokens", text.len() + 1);
    assert!(done.stderr.contains(&said), "{said}: {done:?}");
    assert_eq!(done.prompt_tokens(), text.len() + 1 - reused);
    done
}

fn cached_tokens(tiny: &Tiny) -> Vec<u32> {
    State::open(tiny.folder.path().join("cache")).unwrap().sequences().next().unwrap().to_vec()
}

#[test]
fn the_prompt_cache_reuses_the_longest_common_prefix() {
    let (tiny, longer) = (Tiny::random(), format!("{TEXT}more"));
    tiny.write("cache", "");
    for (text, reused, held) in [
        (TEXT, 0, TEXT),
        (TEXT, 40, TEXT),
        (&longer, 41, &longer),
        ("abcde", 5, &longer),
        ("abcXYZ", 4, "abcXYZ"),
    ] {
        assert!(cached(&tiny, text, "", "", reused).warnings().is_empty());
        assert_eq!(cached_tokens(&tiny), prompt(held));
    }
}

#[test]
fn a_cache_longer_than_the_context_still_serves() {
    let tiny = Tiny::random();
    cached(&tiny, TEXT, "", "", 0);
    assert!(cached(&tiny, "abcd", "-c 20 -ub 3", "", 4).warnings().is_empty());
}

#[test]
fn all_keeps_the_reply_and_read_only_writes_nothing() {
    let tiny = Tiny::scripted();
    assert_eq!(cached(&tiny, "xy", "", "--prompt-cache-ro", 0).warnings().len(), 1);
    assert!(!tiny.folder.path().join("cache").exists());

    // The last token of a reply is never evaluated.
    cached(&tiny, "xy", "-n 4", "--prompt-cache-all", 0);
    assert_eq!(cached_tokens(&tiny), prompt("xyCaf"));
    let before = tiny.read("cache");
    cached(&tiny, "xyCafzz", "-n 4", "--prompt-cache-ro --prompt-cache-all", 6);
    assert!(tiny.read("cache") == before);
}

#[test]
fn a_damaged_or_foreign_cache_gets_a_warning_and_is_replaced() {
    let (tiny, other) = (Tiny::random(), Tiny::scripted());
    cached(&other, TEXT, "", "", 0);
    cached(&tiny, TEXT, "-ctk q8_0", "", 0);
    let other_types = tiny.read("cache");
    cached(&tiny, TEXT, "", "", 0);
    let good = tiny.read("cache");
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for (bytes, cause) in [
        (flipped, "a checksum is wrong"),
        (good[..good.len() / 2].to_vec(), "damaged"),
        (other.read("cache"), "from another model"),
        (other_types, "has q8_0 keys and f16 values"),
    ] {
        tiny.write("cache", bytes);
        let done = cached(&tiny, TEXT, "", "", 0);
        assert!(matches!(done.warnings()[..], [warning] if warning.contains(cause)), "{cause}: {done:?}");
        assert!(tiny.read("cache") == good);
    }
    assert!(cached(&tiny, TEXT, "--quant q8_0", "", 0).warnings()[0].contains("from another model"));
}

#[test]
fn a_file_that_is_no_cache_is_never_overwritten() {
    let tiny = Tiny::random();
    tiny.write("cache", "my thesis");
    let done = cached(&tiny, TEXT, "", "--prompt-cache-all", 0);
    assert!(matches!(done.warnings()[..], [warning] if warning.ends_with("cache: not a llamero state file")));
    assert_eq!(tiny.read("cache"), b"my thesis");

    let done = tiny.ok("run -p a -n 1 --prompt-cache absent/cache");
    assert!(matches!(done.warnings()[..], [warning] if warning.contains("was not saved")), "{done:?}");
    finish(&mut tiny.command("run -p a --prompt-cache-all"), b"").failed(2, "--prompt-cache <PATH>");
}

#[test]
fn cache_types_set_the_size_and_survive_the_file() {
    for (flags, bytes_per_token) in
        [("", 256), ("-ctk q8_0 -ctv q8_0", 136), ("-ctk q4_0", 164), ("-ctv q4_0", 164)]
    {
        let tiny = Tiny::random();
        cached(&tiny, TEXT, flags, "", 0);
        cached(&tiny, TEXT, flags, "", 40);
        assert_eq!(State::open(tiny.folder.path().join("cache")).unwrap().size_bytes(), 41 * bytes_per_token);
    }
    let tiny = Tiny::random();
    finish(&mut tiny.command("run -p a -ctk q9"), b"").failed(2, "q9");
    finish(&mut tiny.command("run -p a -ctv q4_k"), b"").failed(1, "cannot be stored as q4_K");

    let rows: Vec<Value> =
        serde_json::from_str(&tiny.ok("bench -p 0 -n 1 -r 1 -ctk f16,q8_0 -ctv q4_0 -o json").stdout)
            .unwrap();
    let types = rows.iter().map(|row| ["type_k", "type_v"].map(|key| row[key].as_str().unwrap()));
    assert_eq!(Vec::from_iter(types), [["f16", "q4_0"], ["q8_0", "q4_0"]]);
    finish(&mut tiny.command("bench -p 0 -n 1 -ctv i8"), b"").failed(1, "cannot be stored as i8");
}

#[test]
fn bench_state_times_every_medium_both_ways() {
    let tiny = Tiny::random();
    let done = tiny.ok("bench state -d 100 -t 2 -ngl 0 -ctk q8_0 -r 2 -o json");
    let result: Value = serde_json::from_str(&done.stdout).unwrap();
    assert_eq!((result["bytes"].as_u64(), done.warnings().len()), (Some(100 * 2 * (34 + 64)), 0));
    for medium in ["", "file_", "snapshot_"] {
        for test in ["save", "restore", "per_region_save", "per_region_restore"] {
            assert!(result[format!("{medium}{test}_ms")].as_f64().unwrap() > 0.0, "{result}");
        }
    }
    assert_eq!(tiny.ok("bench state -d 3 -r 1").stdout.lines().count(), 2 + 6);
    assert_eq!(tiny.ok("bench state -d 3 -r 1 -o csv").stdout.lines().count(), 2);
    finish(&mut tiny.command("bench state -d 8 -c 8"), b"").failed(1, "a depth of 8 needs a context above 8");
}
