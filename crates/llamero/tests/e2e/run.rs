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
