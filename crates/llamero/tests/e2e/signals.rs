//! Signals and closed pipes. Each command here would run for hours if it were left alone.

use std::io::{BufRead, BufReader, Read};
use std::process::Child;

use nix::sys::signal::Signal;

use crate::command::{Done, signal};
use crate::tiny::Tiny;

const ENDLESS_REPLY: &str = "run -p x --ignore-eos";
const LONG: usize = 1 << 20;

fn roomy() -> Tiny {
    Tiny::scripted().with("llama.context_length", 2 * LONG)
}

fn interrupt(child: Child) -> Done {
    signal(&child, Signal::SIGINT);
    let done = Done::from(child.wait_with_output().unwrap());
    assert_eq!(done.status, Some(130), "{done:?}");
    done
}

fn wait_for_output(child: &mut Child) {
    // One ASCII byte, so that the rest is still UTF-8.
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
}

#[test]
fn ctrl_c_stops_a_reply_and_prints_the_timings() {
    let tiny = roomy();
    let mut child = tiny.command(ENDLESS_REPLY).spawn().unwrap();
    wait_for_output(&mut child);
    assert_eq!(interrupt(child).prompt_tokens(), 2);
}

#[test]
fn ctrl_c_still_writes_the_prompt_cache() {
    let tiny = roomy();
    let mut child = tiny.command(&format!("{ENDLESS_REPLY} --prompt-cache cache")).spawn().unwrap();
    wait_for_output(&mut child);
    interrupt(child);
    assert_eq!(tiny.ok("run -p xyz -n 1 --prompt-cache cache").prompt_tokens(), 2);
}

#[test]
fn ctrl_c_stops_a_long_prompt_between_batches() {
    let tiny = roomy();
    tiny.write("long.txt", "x".repeat(LONG));
    let mut child = tiny.command("run -f long.txt -ub 16").spawn().unwrap();
    // The line of settings comes just before the work starts.
    BufReader::new(child.stderr.as_mut().unwrap())
        .lines()
        .find(|line| line.as_ref().unwrap().contains("seed"));
    let done = interrupt(child);
    assert!(done.prompt_tokens() < LONG && done.prompt_tokens().is_multiple_of(16), "{done:?}");
    assert_eq!(done.stdout, "");
}

#[test]
fn ctrl_c_ends_a_benchmark() {
    let tiny = roomy();
    let mut child = tiny.command(&format!("bench -p 1 -n {LONG} -r 1")).spawn().unwrap();
    wait_for_output(&mut child);
    assert_eq!(interrupt(child).stderr, "");
}

#[test]
fn a_signal_leaves_the_old_logits_and_no_other_file() {
    let tiny = roomy();
    tiny.write("ids.txt", "5 ".repeat(LONG));
    tiny.write("out.npy", "old");
    let files = || tiny.folder.path().read_dir().unwrap().count();
    let mut endings = vec![(Signal::SIGINT, 130), (Signal::SIGTERM, 143)];
    if cfg!(target_os = "linux") {
        // It is handled here, and so not ignored in the children, even if the tests run under `nohup`.
        signal_hook::flag::register(Signal::SIGHUP as i32, Default::default()).unwrap();
        endings.push((Signal::SIGHUP, 129));
    }
    for (ending, status) in endings {
        let mut child = tiny.command("logits --ids ids.txt -o out.npy -ub 16").spawn().unwrap();
        while files() == 3 && child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        signal(&child, ending);
        assert_eq!(child.wait().unwrap().code(), Some(status));
        assert_eq!((tiny.read("out.npy"), files()), (b"old".to_vec(), 3));
    }
}

#[test]
fn a_closed_stdout_ends_a_command_quietly() {
    let tiny = roomy();
    tiny.write("long.txt", "x".repeat(LONG));
    for (line, notes) in [(ENDLESS_REPLY, 2), ("tokenize -f long.txt", 0)] {
        let mut child = tiny.command(line).spawn().unwrap();
        wait_for_output(&mut child);
        drop(child.stdout.take());
        let done = Done::from(child.wait_with_output().unwrap()).succeeded();
        assert_eq!(done.stderr.lines().count(), notes, "{done:?}");
    }
}

#[test]
fn a_closed_stderr_changes_neither_the_reply_nor_the_status() {
    let tiny = Tiny::scripted();
    for (line, status, stdout) in
        [("run -p k -ngl 1", 0, "!\n"), ("run -f absent", 1, ""), ("run -zz", 2, "")]
    {
        let (_, unread) = std::io::pipe().unwrap();
        let done = Done::from(tiny.command(line).stderr(unread).output().unwrap());
        assert_eq!((done.status, done.stdout.as_str()), (Some(status), stdout), "{line}");
    }
}
