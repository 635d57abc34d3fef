//! `llamero run` on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use nix::pty::{Winsize, openpty};
use nix::sys::signal::Signal;
use serde_json::{Value as Json, json};

use crate::command::signal;
use crate::tiny::{SCRIPT, TEMPLATE, Tiny};

/// The editor turns on bracketed paste each time it starts to read a line.
const READING: &str = "\x1b[?2004h";
/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

struct Terminal {
    child: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl Terminal {
    fn open(tiny: &Tiny, flags: &str) -> Self {
        Self::start(tiny, tiny.command(&format!("run -t 1 {flags}")))
    }

    fn start(tiny: &Tiny, mut command: std::process::Command) -> Self {
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let end = || pty.slave.try_clone().unwrap();
        command.env("TERM", "xterm").env("LLAMERO_CACHE", tiny.folder.path());
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (keyboard, (sender, screen)) = (File::from(pty.master), mpsc::channel());
        let (mut output, mut buffer) = (keyboard.try_clone().unwrap(), [0; 4096]);
        std::thread::spawn(move || {
            while matches!(output.read(&mut buffer), Ok(len @ 1..) if sender.send(buffer[..len].to_vec()).is_ok())
            {
            }
        });
        let mut terminal = Self { child, keyboard, screen, unread: Vec::new() };
        terminal.until(READING);
        terminal
    }

    /// All that is shown before `text` next is.
    #[track_caller]
    fn until(&mut self, text: &str) -> String {
        let start = Instant::now();
        loop {
            if let Some(at) = self.unread.windows(text.len()).position(|window| window == text.as_bytes()) {
                let shown = Vec::from_iter(self.unread.drain(..at + text.len()));
                return String::from_utf8_lossy(&shown[..at]).into_owned();
            }
            match self.screen.recv_timeout(PATIENCE) {
                Ok(bytes) if start.elapsed() < PATIENCE => self.unread.extend(bytes),
                _ => panic!("no {text:?} in {:.2000}", String::from_utf8_lossy(&self.unread)),
            }
        }
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Returns what is shown until the next line is asked for.
    #[track_caller]
    fn enter(&mut self, line: &str) -> String {
        self.press(&format!("{line}\r"));
        self.until(READING)
    }

    /// Each message as `role:content`.
    #[track_caller]
    fn conversation(&mut self, tiny: &Tiny) -> Vec<String> {
        assert!(self.enter("/save chat.json").contains("saved"));
        let saved: Vec<Json> = serde_json::from_slice(&tiny.read("chat.json")).unwrap();
        let spell = |message: &Json| ["role", "content"].map(|key| message[key].as_str().unwrap()).join(":");
        saved.iter().map(spell).collect()
    }

    fn leave(mut self, keys: &str) {
        self.press(keys);
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn chatty() -> Tiny {
    Tiny::scripted().with("tokenizer.chat_template", TEMPLATE)
}

#[test]
fn a_message_can_have_several_lines_and_comes_back_from_the_history() {
    let (tiny, answer) = (chatty(), &format!("assistant:{SCRIPT}")[..]);
    let mut terminal = Terminal::open(&tiny, "");
    assert!(terminal.enter("hi").contains("Café,\u{fffd}[2Jok!"));
    assert!(!terminal.enter("one\\").contains("Caf"));
    terminal.enter("two");
    // Ctrl-C drops a line, and nothing answers an empty one.
    terminal.press("never\x03");
    terminal.until(READING);
    terminal.enter("");
    terminal.enter("/tmp/a\x1b\rb");
    assert_eq!(
        terminal.conversation(&tiny),
        ["user:hi", answer, "user:one\ntwo", answer, "user:/tmp/a\nb", answer]
    );
    terminal.leave("\x04");

    let mut terminal = Terminal::open(&tiny, "");
    // Ctrl-R searches backwards.
    terminal.enter("\x12two");
    assert_eq!(terminal.conversation(&tiny), ["user:one\ntwo", answer]);
    terminal.leave("/exit\r");
}

#[test]
fn a_full_disk_loses_neither_the_history_nor_a_saved_conversation() {
    use crate::failures::{FULL, on_a_full_disk};

    let (tiny, history) = (chatty(), String::from_iter((0..1000).map(|line| format!("line {line}\n"))));
    tiny.write("chat-history", format!("#V2\n{history}"));
    tiny.write("chat.json", "[]");
    let mut terminal = Terminal::start(&tiny, on_a_full_disk(&tiny.command("run -t 1")));
    let shown = [(); 6].map(|()| terminal.enter("hi")).concat();
    assert_eq!((shown.matches("Café").count(), shown.matches(FULL).count()), (6, 1), "{shown}");
    assert!(terminal.enter("/save chat.json").contains(FULL));
    terminal.leave("\x04");
    assert!(tiny.read("chat-history").ends_with(history.as_bytes()) && tiny.read("chat.json") == b"[]");
    assert_eq!(tiny.folder.path().read_dir().unwrap().count(), 3);
}

#[test]
fn ctrl_c_stops_each_reply_and_not_the_chat() {
    let tiny = chatty().with("llama.context_length", 1usize << 20);
    let mut terminal = Terminal::open(&tiny, "--ignore-eos");
    for _ in 0..2 {
        terminal.press("go\r");
        terminal.until("ok!");
        signal(&terminal.child, Signal::SIGINT);
        assert!(terminal.until(READING).contains("(stopped)"));
    }
    let messages = terminal.conversation(&tiny);
    assert_eq!(messages.len(), 4);
    assert!(messages[3].starts_with(&format!("assistant:{SCRIPT}")));
    terminal.leave("\x04");
}

#[test]
fn a_conversation_is_loaded_saved_and_cleared() {
    let tiny = chatty();
    tiny.write("notes.txt", "mine");
    let long = json!([{"role": "system", "content": "s"}, {"role": "user", "content": "x".repeat(250)}]);
    tiny.write("long.json", long.to_string());
    let mut terminal = Terminal::open(&tiny, "-sys be -n 2");
    terminal.enter("a");
    for (line, shown) in [
        ("/save notes.txt", "something other than a conversation"),
        ("/load notes.txt", "not a conversation"),
        ("/load absent", "error: absent"),
        ("/what", "/clear "),
    ] {
        assert!(terminal.enter(line).contains(shown), "{line}");
    }
    assert_eq!(tiny.read("notes.txt"), b"mine");
    assert_eq!(terminal.conversation(&tiny), ["system:be", "user:a", "assistant:Ca"]);

    // What is loaded is what the model is given.
    assert!(terminal.enter("/load long.json").contains("loaded 2 messages"));
    assert!(terminal.enter("b").contains("the prompt has 274 tokens"));
    terminal.enter("/clear");
    terminal.enter("c");
    assert_eq!(terminal.conversation(&tiny), ["system:s", "user:c", "assistant:Ca"]);
    terminal.leave("\x04");
}
