//! Bad files and flags get a short message and a failing status.

use crate::command::{finish, llamero};
use crate::tiny::Tiny;

#[test]
fn bad_flags_are_usage_errors() {
    let tiny = Tiny::scripted();
    for (line, cause) in [
        ("run -p x --bogus", "--bogus"),
        ("run -p x -fx on", "-fx"),
        ("run -p x -n many", "many"),
        ("run -p x -n -3", "-3"),
        ("run -p x -c -1", "--ctx-size"),
        ("run -p x -ub 0", "--ubatch-size"),
        ("run -p x -s -2", "--seed"),
        ("run -p x -ngl some", "--n-gpu-layers"),
        ("run -p x --quant q9", "q9"),
        ("run -p x --quant i32", "i32"),
        ("run -p x -f x", "--file"),
        ("run -p x -hf a/b", "--hf-repo"),
        ("bench -r 0", "--repetitions"),
        ("bench -np 1,0", "--parallel"),
        ("bench -o xml", "xml"),
        ("logits --ids x", "--output"),
    ] {
        finish(&mut tiny.command(line), b"").failed(2, cause);
    }
    finish(&mut llamero("run -p x"), b"").failed(2, "--model");
}

#[test]
fn impossible_requests_name_their_cause() {
    let tiny = Tiny::scripted();
    for (name, bytes) in
        [("latin1", &b"\xE9!"[..]), ("words", b"1 two"), ("beyond", b"1 259"), ("blank", b"\n")]
    {
        tiny.write(name, bytes);
    }
    for (line, cause) in [
        ("run -p abcdefgh -c 4", "the prompt has 9 tokens, but the context holds only 4"),
        ("run -p x -c 99999999999", "99999999999"),
        ("run -p x -t 100000", "threads"),
        ("run -p x --top-p 2", "top_p"),
        ("run -p x --temp nan", "temperature"),
        ("run -p x -cnv", "no chat template"),
        ("run -f absent.txt", "absent.txt"),
        ("run -f latin1", "latin1: not a UTF-8"),
        ("bench -p 0 -n 0", "nothing to measure"),
        ("bench -p 18446744073709551615 -d 9 -np 2", "the context must be"),
        ("bench -p 1 -np 9999", "sequences"),
        ("logits --ids words -o out", "'two' is not a token id"),
        ("logits --ids beyond -o out", "token 259 is outside the vocabulary of 259"),
        ("logits --ids beyond -o out -c 1", "2 tokens, but the context holds only 1"),
        ("logits --ids blank -o out", "no token ids"),
        ("logits --ids beyond -o absent/out", "absent/out"),
        ("logits --ids beyond -o .", "not a regular file"),
    ] {
        finish(&mut tiny.command(line), b"").failed(1, cause);
    }
    assert_eq!(tiny.folder.path().read_dir().unwrap().count(), 5, "a failure left a file behind");
}

#[test]
fn bad_models_are_told_apart() {
    let tiny = Tiny::scripted();
    let whole = std::fs::read(tiny.path()).unwrap();
    let strange = std::fs::read(Tiny::scripted().with("general.architecture", "x\x1b[2J").path()).unwrap();
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "HTML page"),
        (b"plain text, and no model", "not a GGUF file"),
        (&whole[..whole.len() / 2], "truncated"),
        (&std::fs::read(Tiny::vocabulary().path()).unwrap(), "no weights"),
        (&strange, "the known ones are: bert, gemma3"),
    ] {
        std::fs::write(tiny.path(), bytes).unwrap();
        for line in ["run -p x", "bench -o json"] {
            let done = finish(&mut tiny.command(line), b"");
            done.failed(1, cause);
            assert!(!done.stderr.contains('\x1b'));
        }
    }
    finish(&mut llamero("run -p x -m absent.gguf"), b"").failed(1, "absent.gguf");
    finish(llamero("run -p x -m").arg(tiny.folder.path()), b"").failed(1, "name the GGUF file in it");
}

#[test]
fn logits_never_replace_an_input() {
    let tiny = Tiny::scripted();
    let model = tiny.folder.path().join("blob");
    std::fs::rename(tiny.path(), &model).unwrap();
    tiny.write("ids", b"1 2");
    tiny.write("shard.gguf", b"weights");
    tiny.write("old.npy", b"old");
    for (output, refused) in [("blob", true), ("./ids", true), ("shard.gguf", true), ("old.npy", false)] {
        let read = || std::fs::read(tiny.folder.path().join(output)).unwrap();
        let (before, mut command) = (read(), llamero("logits --ids ids -o"));
        let done = finish(command.args([output, "-m"]).arg(&model).current_dir(tiny.folder.path()), b"");
        if refused {
            done.failed(1, "would replace");
        }
        assert_eq!(read() == before, refused, "{output}: {done:?}");
    }
}

#[test]
fn a_tensor_that_a_block_does_not_use_gets_one_warning() {
    let done = Tiny::scripted().with_tensor("blk.0.unheard_of.weight").ok("run -p x -n 1");
    assert_eq!(done.warnings().iter().filter(|line| line.contains("blk.0.unheard_of.weight")).count(), 1);
}

#[test]
fn an_empty_key_does_not_leave_the_server_open() {
    let tiny = Tiny::scripted();
    let done = finish(tiny.command("serve --host 127.0.0.1 --port 0").env("LLAMA_API_KEY", ""), b"");
    done.failed(1, "key cannot be empty");
    assert!(!done.stderr.contains("listening"), "{done:?}");
}
