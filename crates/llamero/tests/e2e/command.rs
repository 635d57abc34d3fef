//! Running the binary.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use regex_lite::Regex;

use crate::tiny::Tiny;

pub const BINARY: &str = env!("CARGO_BIN_EXE_llamero");

/// The GPU of the tests that need one.
pub fn gpu() -> String {
    std::env::var("LLAMERO_TEST_DEVICE").unwrap_or_else(|_| "Vulkan0".into())
}

/// `llamero` with the words of `line`, and all three streams piped. It uses a GPU only if `line` names one.
pub fn llamero(line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(line.split_whitespace()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.env("LLAMA_ARG_DEVICE", "none").env_remove("LLAMA_ARG_N_GPU_LAYERS");
    command
}

impl Tiny {
    /// `llamero` on this model, in its folder.
    pub fn command(&self, line: &str) -> Command {
        let mut command = llamero(line);
        command.arg("-m").arg(self.path()).current_dir(self.folder.path());
        command
    }

    /// The outcome of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> Done {
        finish(&mut self.command(line), b"").succeeded()
    }
}

pub fn finish(command: &mut Command, input: &[u8]) -> Done {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap().into()
}

#[cfg(unix)]
pub fn signal(child: &std::process::Child, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), signal).unwrap();
}

#[derive(Debug)]
pub struct Done {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Done {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: status.code(), stdout: text(stdout), stderr: text(stderr) }
    }
}

impl Done {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:?}");
        self
    }

    /// Checks that it failed with `status`, printed no result, and named `cause` in a short message.
    #[track_caller]
    pub fn failed(&self, status: i32, cause: &str) {
        assert_eq!((self.status, self.stdout.as_str()), (Some(status), ""), "{self:?}");
        assert!(self.stderr.contains("error: ") && self.stderr.contains(cause), "{cause}: {self:?}");
        assert!(self.stderr.len() < 500, "{self:?}");
    }

    pub fn warnings(&self) -> Vec<&str> {
        self.stderr.lines().filter_map(|line| line.strip_prefix("warning: ")).collect()
    }

    /// The number that `pattern` captures at its last match in standard error.
    #[track_caller]
    pub fn number(&self, pattern: &str) -> f64 {
        let found = Regex::new(pattern).unwrap().captures_iter(&self.stderr).last();
        found.unwrap_or_else(|| panic!("no {pattern} in {self:?}"))[1].parse().unwrap()
    }

    #[track_caller]
    pub fn prompt_tokens(&self) -> usize {
        self.number(r"prompt eval time = .* ms / +(\d+) tokens") as usize
    }
}
