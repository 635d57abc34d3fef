//! `llamero link`, and the binary under the names that it makes.

use std::env::consts::EXE_SUFFIX;
use std::process::{Command, Stdio};

use crate::command::{Done, finish, llamero};
use crate::tiny::Tiny;

fn link(tiny: &Tiny, flags: &str) -> Done {
    finish(llamero(&format!("link bin {flags}")).current_dir(tiny.folder.path()), b"")
}

fn tool(tiny: &Tiny, name: &str, line: &str) -> Done {
    let mut command = Command::new(tiny.folder.path().join("bin").join(name));
    command.args(line.split_whitespace()).arg("-m").arg(tiny.path()).stdin(Stdio::null());
    Done::from(command.output().unwrap()).succeeded()
}

#[test]
fn each_link_acts_as_its_tool() {
    let tiny = Tiny::scripted();
    assert_eq!(link(&tiny, "").succeeded().stdout.lines().count(), 5);
    for name in ["llama-cli", "llama-completion"] {
        assert_eq!(tool(&tiny, name, "-p x -n 3").stdout, "Caf\n");
    }
    assert!(tool(&tiny, "llama-bench", "-p 3 -n 0 -r 1").stdout.contains(" pp3 |"));
    assert!(tool(&tiny, "llama-bench", "offload --layers 0 -r 1 -n 2").stdout.contains("fastest"));
    let devices = Command::new(tiny.folder.path().join("bin/llama-vk-device-info")).output().unwrap();
    assert!(Done::from(devices).succeeded().stdout.contains("\nCPU: "));
}

#[test]
fn a_bare_ngld_means_no_gpu_whatever_the_environment_says() {
    let tiny = Tiny::scripted();
    let mut command = tiny.command("run -p x -n 1 -ngld");
    let done = finish(command.env("LLAMA_ARG_DEVICE", "Absent0").env("LLAMA_ARG_N_GPU_LAYERS", "2"), b"")
        .succeeded();
    assert_eq!(done.number(r"offloaded (\d+)/"), 0.0);
    assert_eq!(done.warnings(), ["-ngld without a number is taken to mean -ngl 0"]);
}

#[test]
fn another_program_is_replaced_only_on_request() {
    let (tiny, taken) = (Tiny::scripted(), format!("bin/llama-bench{EXE_SUFFIX}"));
    let folder = tiny.folder.path().join("bin");
    std::fs::create_dir(&folder).unwrap();
    tiny.write(&taken, "another program");
    link(&tiny, "").failed(1, "--force");
    assert_eq!((tiny.read(&taken), folder.read_dir().unwrap().count()), (b"another program".to_vec(), 1));

    link(&tiny, "--force").succeeded();
    link(&tiny, "").succeeded();
    assert_eq!(folder.read_dir().unwrap().count(), 5);
    assert!(tool(&tiny, "llama-bench", "-p 3 -n 0 -r 1").stdout.contains(" pp3 |"));
}

#[cfg(target_os = "linux")]
#[test]
fn bash_completes_commands_and_flags() {
    let script = finish(&mut llamero("completions bash"), b"").succeeded().stdout;
    for (words, expected) in [("llamero per", "perplexity"), ("llamero run --ctx-s", "--ctx-size")] {
        // Bash calls the function with the command, the word at the cursor and the word before it.
        let ask = format!(
            "{script}\nCOMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n\
             _llamero llamero ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        let mut bash = Command::new("bash");
        bash.stdin(Stdio::piped()).stdout(Stdio::piped());
        assert_eq!(finish(&mut bash, ask.as_bytes()).succeeded().stdout.trim(), expected);
    }
}
