//! `-hf` and `llamero models`, against a hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex, mpsc};

use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use crate::command::{Done, finish, llamero};
use crate::tiny::Tiny;

const FILE: &str = "tiny-Q8_0.gguf";
const NAME: &str = "owner/tiny:Q8_0";
const RUN: &str = "run -p k -hf owner/tiny";

/// Sends a model's bytes, or does not.
type Transfer = dyn FnOnce(&mut TcpStream, &[u8]) + Send;

/// A hub whose `owner/tiny` has one file, and a cache of its own.
struct Hub {
    tiny: Tiny,
    size: usize,
    endpoint: String,
    /// What the next transfer does, in place of sending everything.
    next: Arc<Mutex<Option<Box<Transfer>>>>,
}

impl Hub {
    fn new() -> Self {
        let (tiny, next) = (Tiny::scripted(), Arc::new(Mutex::new(None::<Box<Transfer>>)));
        let model = std::fs::read(tiny.path()).unwrap();
        let (commit, api, size) = ("a".repeat(40), "/api/models/owner/tiny", model.len());
        let lfs = json!({"oid": format!("{:x}", Sha256::digest(&model)), "size": size});
        let listing = json!([{"type": "file", "path": FILE, "lfs": lfs}]);
        let pages = Arc::new([
            (format!("{api}/revision/main"), json!({"sha": commit}).to_string().into_bytes()),
            (format!("{api}/tree/{commit}?recursive=true"), listing.to_string().into_bytes()),
            (format!("/owner/tiny/resolve/{commit}/{FILE}"), model),
        ]);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self { tiny, size, endpoint: format!("http://{}", listener.local_addr().unwrap()), next };
        let next = hub.next.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (pages, next) = (pages.clone(), next.clone());
                std::thread::spawn(move || answer(stream, &pages[..], &next));
            }
        });
        hub
    }

    fn command(&self, line: &str) -> Command {
        let mut command = llamero(line);
        // No token, proxy or cache of the user's may take part. Windows needs its root for sockets.
        command.env_clear().envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
        command.env("LLAMA_ARG_DEVICE", "none").env("NO_PROXY", "*").env("HF_HUB_OFFLINE", "0");
        command.env("HF_ENDPOINT", &self.endpoint).env("HF_HUB_CACHE", self.tiny.folder.path().join("hub"));
        command.env("HF_HOME", self.tiny.folder.path()).env("HF_TOKEN", "");
        command
    }

    fn run(&self, line: &str) -> Done {
        finish(&mut self.command(line), b"")
    }

    fn offline(&self, line: &str) -> Done {
        finish(self.command(line).env("HF_HUB_OFFLINE", "1"), b"")
    }

    fn models(&self) -> Json {
        serde_json::from_str::<Json>(&self.run("models --json").succeeded().stdout).unwrap()["models"].take()
    }

    /// Checks that `bytes` are there, that they do not pass for the model, and that the next run finishes it.
    #[track_caller]
    fn check_unfinished(&self, bytes: u64) {
        let models = self.models();
        assert_eq!([&models[0]["name"], &models[0]["finished"]], [&json!(NAME), &json!(false)]);
        assert!(models[0]["path"].is_null() && models[0]["bytes"] == bytes, "{models}");
        assert!(self.run("models").stdout.ends_with("  unfinished\n"));
        self.offline(RUN).failed(1, "not in the cache");
        assert_eq!(self.run(RUN).succeeded().stdout, "!\n");
    }

    /// Starts a run whose download stops after 1,000 bytes, until the returned sender is dropped.
    fn start_stalled(&self) -> (std::process::Child, mpsc::Sender<()>) {
        let (go_on, held) = mpsc::channel();
        *self.next.lock().unwrap() = Some(Box::new(move |stream, body| {
            let _ = (stream.write_all(&body[..1000]), held.recv(), stream.write_all(&body[1000..]));
        }));
        let mut child = self.command(RUN).spawn().unwrap();
        while self.models()[0]["bytes"] != 1000 {
            assert!(child.try_wait().unwrap().is_none());
        }
        (child, go_on)
    }
}

fn answer(mut stream: TcpStream, pages: &[(String, Vec<u8>)], next: &Mutex<Option<Box<Transfer>>>) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let page = pages.iter().find(|(path, _)| request[0].split(' ').nth(1) == Some(path));
    let (status, body) = page.map_or((404, &[][..]), |(_, body)| (200, body));
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    stream.write_all(head.as_bytes()).unwrap();
    let transfer = next.lock().unwrap().take_if(|_| request[0].contains(FILE));
    match transfer {
        Some(transfer) => transfer(&mut stream, body),
        // The client may have given up.
        None => drop(stream.write_all(body)),
    }
}

#[test]
fn a_model_is_downloaded_once_and_then_runs_offline() {
    let hub = Hub::new();
    hub.offline(RUN).failed(1, "not in the cache");
    for (done, downloads) in [
        (hub.run(RUN), 1),
        (hub.run("run -p k -hf owner/tiny:q8_0"), 0),
        (hub.offline(&format!("run -p k --hf-repo owner/tiny -hff {FILE}")), 0),
    ] {
        assert_eq!(done.stderr.matches(&format!("downloading {FILE}")).count(), downloads, "{done:?}");
        assert_eq!(done.succeeded().stdout, "!\n");
    }
    hub.run("run -p k -hf owner/tiny:q4_0").failed(1, "it offers Q8_0");
    hub.run("run -p k -hf owner/absent").failed(1, "owner/absent does not exist");
}

#[test]
fn models_are_listed_and_removed() {
    let hub = Hub::new();
    assert_eq!((hub.run("models").succeeded().stdout, hub.models()), (String::new(), json!([])));
    hub.run(RUN).succeeded();
    let snapshots = hub.tiny.folder.path().join("hub").join("models--owner--tiny").join("snapshots");
    let path = snapshots.join("a".repeat(40)).join(FILE);
    assert_eq!(hub.models(), json!([{"name": NAME, "bytes": hub.size, "finished": true, "path": path}]));
    let size = format!("{:.2}", hub.size as f64 / 1024.0);
    assert_eq!(Vec::from_iter(hub.run("models").stdout.split_whitespace()), [NAME, &size, "KiB"]);

    for name in ["owner/tiny:Q4_0", "..", "\x1b[2J"] {
        let done = hub.run(&format!("models remove {NAME} {name}"));
        done.failed(1, "has downloaded no model named");
        assert!(path.exists() && !done.stderr.contains('\x1b'));
    }
    hub.run("models remove").failed(2, "NAME");
    let done = hub.run(&format!("models remove {NAME} owner/tiny")).succeeded();
    assert_eq!((done.stderr, hub.models()), (format!("removed {NAME} ({size} KiB)\n"), json!([])));
    hub.offline(RUN).failed(1, "not in the cache");
}

#[test]
fn a_second_process_waits_for_the_first_and_a_removal_is_refused() {
    let hub = Hub::new();
    let (first, go_on) = hub.start_stalled();
    let mut second = hub.command(RUN).spawn().unwrap();
    let mut notes = BufReader::new(second.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(notes.next().unwrap(), format!("waiting for another process to download {FILE}"));
    hub.run(&format!("models remove {NAME}")).failed(1, "another process is downloading");
    drop(go_on);
    assert!(!notes.any(|note| note.contains("downloading")));
    for child in [first, second] {
        assert_eq!(Done::from(child.wait_with_output().unwrap()).succeeded().stdout, "!\n");
    }
}

#[test]
fn a_download_that_is_killed_does_not_pass_for_the_model() {
    let hub = Hub::new();
    let (mut child, _go_on) = hub.start_stalled();
    child.kill().unwrap();
    child.wait().unwrap();
    hub.check_unfinished(1000);
}

#[cfg(unix)]
#[test]
fn a_download_to_a_full_disk_does_not_pass_for_the_model() {
    use crate::failures::{FULL, on_a_full_disk};

    let hub = Hub::new();
    finish(&mut on_a_full_disk(&hub.command(RUN)), b"").failed(1, FULL);
    hub.offline(RUN).failed(1, "not in the cache");
    assert_eq!(hub.run(RUN).succeeded().stdout, "!\n");
}

/// Permissions do not bind root. So the folder of locks is made unusable, and the rest is shown to stay as it was.
#[cfg(unix)]
#[test]
fn a_cached_model_runs_from_a_cache_that_cannot_be_written() {
    let hub = Hub::new();
    hub.run(RUN).succeeded();
    std::fs::remove_dir_all(hub.tiny.folder.path().join("hub/.locks")).unwrap();
    hub.tiny.write("hub/.locks", "");
    let before = crate::failures::contents(hub.tiny.folder.path());
    let done = hub.run(RUN).succeeded();
    assert!(done.stdout == "!\n" && done.warnings().is_empty(), "{done:?}");
    hub.run(&format!("models remove {NAME}")).failed(1, "the model cache cannot be used");
    assert!(crate::failures::contents(hub.tiny.folder.path()) == before);
}

#[test]
fn a_cache_that_cannot_be_made_is_named() {
    let hub = Hub::new();
    hub.tiny.write("hub", "a file");
    for line in [RUN, "models"] {
        hub.run(line).failed(1, "the model cache cannot be used");
    }
}
