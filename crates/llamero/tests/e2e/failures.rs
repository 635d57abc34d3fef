//! A full disk, a folder that cannot be made and too little memory. `hub.rs` has those of downloads.
//!
//! A limit on the size of files stands in for the full disk, since it needs no privilege and binds root too.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal::SIGTERM;
use serde_json::json;

use crate::command::{finish, gpu, llamero, signal};
use crate::families::families;
use crate::serve::client::Served;
use crate::tiny::Tiny;

/// What the system says of a write beyond the limit.
pub const FULL: &str = "File too large";

/// `command` where a write fails once its file has 512 bytes.
pub fn on_a_full_disk(command: &Command) -> Command {
    under("trap '' XFSZ && ulimit -f 1", command)
}

fn under(limit: &str, command: &Command) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("{limit} && exec \"$@\""), "sh"]);
    shell.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    shell
}

/// The name and the bytes of each file in a folder and below.
pub fn contents(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(entries.flat_map(|path| match path.is_dir() {
        true => contents(&path),
        false => vec![(path.display().to_string(), fs::read(&path).unwrap())],
    }));
    files.sort();
    files
}

#[test]
fn an_output_that_does_not_fit_is_an_error_and_leaves_the_old_one() {
    let tiny = Tiny::random();
    tiny.write("ids", "1 2 3");
    let in_folder = |line: &str, operands: &[&Path]| {
        let mut command = llamero(line);
        command.args(operands).current_dir(tiny.folder.path());
        command
    };
    for (mut command, output) in [
        (tiny.command("logits --ids ids -o out.npy"), "out.npy"),
        (in_folder("convert -o converted.gguf", &[&families().join("qwen35")]), "converted.gguf"),
        (in_folder("quantize", &[&tiny.path(), "small.gguf".as_ref(), "q8_0".as_ref()]), "small.gguf"),
        (tiny.command("bench offload --layers 0 -r 1 -n 2 --svg out.svg"), "out.svg"),
    ] {
        // First with no file of that name, and then with one.
        for _ in 0..2 {
            let before = contents(tiny.folder.path());
            let done = finish(&mut on_a_full_disk(&command), b"");
            let error = done.stderr.lines().last().unwrap();
            assert!(done.status == Some(1) && error.contains(&format!("{output}: {FULL}")), "{done:?}");
            assert!(contents(tiny.folder.path()) == before, "{output}");
            finish(&mut command, b"").succeeded();
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_standard_output_is_an_error() {
    let tiny = Tiny::scripted();
    for line in ["run -p x", "tokenize -p x", "embed --pooling mean -p x", "inspect"] {
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        finish(tiny.command(line).stdout(full), b"").failed(1, "standard output: No space left");
    }
}

#[test]
fn a_prompt_cache_that_cannot_be_written_costs_only_a_warning() {
    let tiny = Tiny::scripted();
    tiny.ok("run -p abc --prompt-cache kept");
    let before = contents(tiny.folder.path());
    for (path, cause) in [("kept", FULL), ("new", FULL), ("kept/below", "Not a directory")] {
        let command = tiny.command(&format!("run -p xyzk --prompt-cache {path}"));
        let done = finish(&mut on_a_full_disk(&command), b"").succeeded();
        assert!(
            done.stdout == "!\n" && matches!(done.warnings()[..], [only] if only.contains(cause)),
            "{done:?}"
        );
        assert!(contents(tiny.folder.path()) == before, "{path}");
    }
}

#[test]
fn a_server_on_a_full_disk_goes_on_answering_and_leaves_no_file() {
    let tiny = Tiny::scripted();
    // Without memory for the store, a prefix is written by the engine's thread and not in the background.
    for store in ["", "--cache-ram 0"] {
        let command = tiny.command(&format!("serve -np 1 --cache-dir cache --slot-save-path slots {store}"));
        let mut served = Served::ready(&mut on_a_full_disk(&command));
        for letter in ["x", "y", "x"] {
            assert_eq!(served.ok("/completion", json!({"prompt": letter.repeat(99) + "k"}))["content"], "!");
        }
        let refusal = served.post("/slots/0?action=save", &json!({"filename": "slot"}));
        refusal.refused(500, FULL);
        assert!(!refusal.body.contains("slots"), "{refusal:?}");
        assert_eq!(served.get("/health").status, 200);
        signal(&served.child, SIGTERM);
        assert_eq!(served.wait(), Some(0));
        assert!(served.log.lines().any(|line| line.contains("a prefix was not") && line.contains(FULL)));
        assert_eq!(contents(tiny.folder.path()).len(), 1, "{store}");
    }
}

#[test]
fn a_server_does_not_start_with_a_folder_that_cannot_be_made() {
    let tiny = Tiny::scripted();
    tiny.write("file", "");
    for flag in ["--cache-dir", "--slot-save-path"] {
        let line = format!("serve --host 127.0.0.1 --port 0 {flag} file/below");
        finish(&mut tiny.command(&line), b"").failed(1, "file/below: Not a directory");
    }
}

#[test]
#[ignore = "needs a Vulkan device"]
fn kernels_and_speeds_that_cannot_be_kept_cost_only_warnings() {
    let tiny = Tiny::scripted();
    tiny.write("file", "");
    let before = contents(tiny.folder.path());
    for (cache, cause) in [("file/below", "Not a directory"), ("cache", FULL)] {
        let mut command = tiny.command(&format!("run -p k -ngl all -dev {}", gpu()));
        // The driver's own cache is not what is tested.
        command.env("LLAMERO_CACHE", cache).env("MESA_SHADER_CACHE_DISABLE", "true");
        let done = finish(&mut under("trap '' XFSZ && ulimit -f 0", &command), b"").succeeded();
        let is_said =
            done.warnings().iter().any(|line| line.contains("cannot be kept") && line.contains(cause));
        assert!(done.stdout == "!\n" && is_said, "{done:?}");
        assert!(contents(tiny.folder.path()) == before, "{cache}");
    }
}

#[cfg(target_os = "linux")]
mod memory {
    use super::*;
    use crate::command::Done;

    /// `RUST_MIN_STACK` makes every thread too large to start.
    fn without_threads(mut command: Command) -> Done {
        finish(&mut under("ulimit -v 4000000", command.env("RUST_MIN_STACK", "8000000000")), b"")
    }

    #[test]
    fn a_thread_that_cannot_start_is_an_error() {
        let tiny = Tiny::scripted();
        without_threads(tiny.command("run -p k -t 2")).failed(1, "cannot start 2 threads");
        without_threads(tiny.command("serve --host 127.0.0.1 --port 0 -t 1"))
            .failed(1, "cannot start a thread");
        assert_eq!(without_threads(tiny.command("run -p k -t 1")).succeeded().stdout, "!\n");
    }

    #[test]
    fn weights_that_do_not_fit_are_an_error() {
        let command = llamero("bench --synthetic 7b:f16 -ngl 0 -p 0 -n 1 -r 1 -t 1");
        finish(&mut under("ulimit -v 400000", &command), b"").failed(1, "memory");
    }
}
