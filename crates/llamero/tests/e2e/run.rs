//! `llamero run`.

use crate::command::finish;
use crate::tiny::{CONTEXT, SCRIPT, TEMPLATE, Tiny, ids};

#[test]
fn only_the_reply_goes_to_stdout_and_its_escape_codes_are_disarmed() {
    let done = Tiny::scripted().ok("run -p x");
    assert_eq!(done.stdout, "Café,\u{fffd}[2Jok!\n");
    assert_eq!(done.warnings(), [""; 0]);
    assert_eq!(done.number(r"context (\d+)") as usize, CONTEXT);
}

#[test]
fn timing_lines_match_the_patterns_of_llama_cpp_scripts() {
    let done = Tiny::random().ok("run -p abc -n 128 --no-mmap -ngl 0 --ignore-eos");
    assert!(done.number(r"load time = \s+(\d+\.\d+) ms") > 0.0);
    assert_eq!((done.prompt_tokens(), done.number(r"(\d+) runs")), (4, 127.0));
    // A script keeps the last match of each, which must be that of generation.
    let ms = done.number(r"eval time = \s+(\d+\.\d+) ms");
    let rate = done.number(r"(\d+\.\d+) tokens per second");
    let range = |rounding: f64| 127e3 / (ms + rounding) - rounding;
    assert!((range(0.005)..=range(-0.005)).contains(&rate), "{done:?}");
}

#[test]
fn flags_end_the_reply() {
    let tiny = Tiny::scripted();
    assert_eq!(tiny.ok("run -p x -n 9 --n-predict 2").stdout, "Ca\n");
    assert_eq!(tiny.ok("run -p x -n 0").stdout, "");
    assert_eq!(tiny.ok(r"run -p x -n -1 -r zz -r \x2c").stdout, "Café\n");
    assert_eq!(tiny.ok("run -p k").stdout, "!\n");
    assert_eq!(tiny.ok("run -p k -n 9 --ignore-eos").number(r"(\d+) runs"), 8.0);

    let full = tiny.ok("run -p xy -c 5");
    assert_eq!(full.stdout, "Caf\n");
    assert!(
        matches!(full.warnings()[..], [only] if only.contains("context of 5 tokens is full")),
        "{full:?}"
    );
}

#[test]
fn the_chat_template_applies_unless_it_is_turned_off() {
    let tiny = Tiny::scripted().with("tokenizer.chat_template", TEMPLATE);
    tiny.write("system.txt", "abc\r\n");
    for (flags, prompt, reply) in [
        ("", "<user:k>", "C\n"),
        ("-no-cnv -cnv", "<user:k>", "C\n"),
        ("-sys -ub", "<system:-ub<user:k>", "C\n"),
        ("-sysf system.txt", "<system:abc<user:k>", "C\n"),
        ("-cnv -no-cnv", "k", "!\n"),
    ] {
        let done = tiny.ok(&format!("run -p k -n 1 {flags}"));
        assert_eq!((done.prompt_tokens(), done.stdout.as_str()), (1 + prompt.len(), reply), "{flags}");
    }
    assert!(tiny.ok("run -p k -no-cnv -sys a").warnings()[0].contains("system prompt is ignored"));

    let broken = Tiny::scripted().with("tokenizer.chat_template", "{% if");
    assert_eq!(broken.ok("run -p k -no-cnv").stdout, "!\n");
    finish(&mut broken.command("run -p k"), b"").failed(1, "chat template");
}

#[test]
fn prompts_come_from_flags_files_and_pipes() {
    let tiny = Tiny::scripted();
    let utf16 = Vec::from_iter("\u{feff}é\\nk\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    tiny.write("prompt.txt", &utf16);
    for (flags, input, prompt) in [
        (r"-p é\nk", &b""[..], "é\nk"),
        (r"-p é\nk --no-escape", b"", r"é\nk"),
        (r"--no-escape -e -p é\nk", b"", "é\nk"),
        ("-f prompt.txt", b"", r"é\nk"),
        ("", &utf16, r"é\nk"),
        ("", b"\xEF\xBB\xBFk\n", "k"),
    ] {
        let done = finish(&mut tiny.command(&format!("run {flags}")), input).succeeded();
        assert_eq!((done.prompt_tokens(), done.stdout.as_str()), (1 + prompt.len(), "!\n"), "{flags}");
    }
}

#[test]
fn each_sampling_flag_reaches_the_sampler() {
    let tiny = Tiny::random();
    let reply = |flags: &str| tiny.ok(&format!("run -p abc -n 60 --ignore-eos {flags}"));
    let greedy = reply("--temp 0").stdout;
    for flags in ["--top-k 1", "--top-p 0", "--min-p 1", "--temp 0 --repeat-penalty 9 --repeat-last-n 0"] {
        assert_eq!(reply(flags).stdout, greedy, "{flags}");
    }
    for flags in ["--repeat-penalty 9 --repeat-last-n -1", "--presence-penalty 9", "--frequency-penalty 9"] {
        assert_ne!(reply(&format!("--temp 0 {flags}")).stdout, greedy, "{flags}");
    }
    assert_ne!(reply("-s 1").stdout, reply("-s 2").stdout);

    let unseeded = reply("-s -1");
    assert_eq!(reply(&format!("-s {}", unseeded.number(r"seed (\d+)"))).stdout, unseeded.stdout);
}

#[test]
fn typical_xtc_and_dry_flags_reach_the_sampler() {
    // After `C`, `a` has a logit of 32 and every other token 0.
    let tiny = Tiny::scripted();
    let says_a = |flags: &str| tiny.ok(&format!("run -p CaxyC -n 1 -s 1 {flags}")).stdout == "a\n";
    for (flags, expected) in [
        ("--min-p 0 --top-p 1 --xtc-threshold 0 --xtc-probability 1", false),
        ("--min-p 0 --top-p 1 --xtc-threshold 0 --xtc-probability 0", true),
        ("--min-p 0 --top-p 1 --xtc-probability 1", true),
        ("--temp 0 --dry-multiplier 33", true),
        ("--temp 0 --dry-multiplier 33 --dry-allowed-length 1", false),
        ("--temp 0 --dry-multiplier 31 --dry-allowed-length 1", true),
        ("--temp 0 --dry-multiplier 11 --dry-allowed-length 0 --dry-base 3", false),
        ("--temp 0 --dry-multiplier 11 --dry-allowed-length 0", true),
        ("--temp 0 --dry-multiplier 33 --dry-allowed-length 1 --dry-penalty-last-n 4", true),
        (r"--temp 0 --dry-multiplier 33 --dry-allowed-length 1 --dry-sequence-breaker y\x43", true),
    ] {
        assert_eq!(says_a(flags), expected, "{flags}");
    }
    // The one most typical token needs no seed, and is not always the likeliest.
    let tiny = Tiny::random();
    let reply = |flags: &str| tiny.ok(&format!("run -p abc -n 30 --ignore-eos {flags}")).stdout;
    assert_eq!(reply("--typical 0 -s 1"), reply("--typical-p 0 -s 2"));
    assert_ne!(reply("--typical 0"), reply("--temp 0"));
}

#[test]
fn a_models_own_settings_hold_until_a_flag_replaces_them() {
    let reply =
        |tiny: &Tiny, flags: &str| tiny.ok(&format!("run -p abc -n 30 --ignore-eos -s 1 {flags}")).stdout;
    let (plain, greedy) = (Tiny::random(), Tiny::random().with("general.sampling.top_k", 1i32));
    assert_eq!(reply(&greedy, ""), reply(&plain, "--temp 0"));
    assert_eq!(reply(&greedy, "--top-k 40"), reply(&plain, ""));
    assert_ne!(reply(&greedy, ""), reply(&plain, ""));
}

#[test]
fn a_schema_a_grammar_or_a_pattern_holds_the_reply() {
    let tiny = Tiny::random();
    let schema = r#"{"type":"object","properties":{"n":{"enum":[7,8]}},"required":["n"],"additionalProperties":false}"#;
    tiny.write("schema.json", schema);
    tiny.write("nested.gbnf", "root ::= \"(\" inner \")\"\ninner ::= [x-z]{3}\n");
    for (flags, pattern) in [
        (&format!("-j {schema}")[..], r#"\s*\{\s*"n"\s*:\s*[78]\s*\}\s*"#),
        ("-jf schema.json", r#"\s*\{\s*"n"\s*:\s*[78]\s*\}\s*"#),
        (r#"--grammar root::="yes"|"no""#, "(yes|no)\n"),
        ("--grammar-file nested.gbnf", r"\([x-z]{3}\)\n"),
        ("--regex é[0-9]{4} --ignore-eos", "é[0-9]{4}\n"),
    ] {
        let reply = tiny.ok(&format!("run -p abc -s 1 {flags}")).stdout;
        assert!(
            regex_lite::Regex::new(&format!("^{pattern}$")).unwrap().is_match(&reply),
            "{flags}: {reply}"
        );
    }
    for (flags, status, cause) in [
        ("-j {", 1, "not JSON"),
        (r#"-j {"type":"colour"}"#, 1, "colour"),
        ("--grammar root::=absent", 1, "absent"),
        ("--regex (", 1, ""),
        ("--regex a -j {}", 2, "--regex"),
    ] {
        finish(&mut tiny.command(&format!("run -p abc {flags}")), b"").failed(status, cause);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn under_a_memory_limit_only_the_default_context_shrinks() {
    // At 256 bytes for a token, this is 4 GiB of state.
    let tiny = Tiny::scripted().with("llama.context_length", 1usize << 24);
    let limited = |flags: &str| {
        let mut shell = std::process::Command::new("sh");
        let script = format!("ulimit -v 1500000 && exec \"$0\" run -m \"$1\" -p k -t 2 {flags}");
        shell.args(["-c", &script, crate::command::BINARY]).arg(tiny.path());
        crate::command::Done::from(shell.output().unwrap())
    };
    let done = limited("-c 0").succeeded();
    assert_eq!((done.stdout.as_str(), done.warnings().len()), ("!\n", 1), "{done:?}");
    let context = done.number(r"context is reduced to (\d+) tokens");
    assert!((256.0..1_500_000.0 * 4.0).contains(&context) && context == done.number(r", context (\d+)"));
    limited("-c 16777216").failed(1, "a context of 16777216 tokens does not fit in memory");
}

#[test]
fn a_suppressed_token_is_never_generated() {
    let first = ids(SCRIPT)[0] as i32;
    let reply = |tiny: Tiny| tiny.ok("run -no-cnv -p x -n 1 --temp 0").stdout;
    assert!(reply(Tiny::scripted()).starts_with(&SCRIPT[..1]));
    assert!(
        !reply(Tiny::scripted().with("tokenizer.ggml.suppress_tokens", vec![-1, first, 1 << 20]))
            .starts_with(&SCRIPT[..1])
    );
}
