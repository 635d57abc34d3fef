//! A hub on loopback. Like the public one, it lists files in pages, and redirects small files to itself
//! and large ones to a second server.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use llamero_hub::Hub;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const REPO: &str = "owner/model";
const PAGE: usize = 3;

/// What goes wrong with one transfer of a file's contents.
#[derive(Clone, Copy)]
pub enum Fault {
    CutAfter(usize),
    StallAfter(usize),
    Status(u16),
    IgnoreRange,
    FlipByte,
    ExtraByte,
}

pub struct Request {
    pub to_storage: bool,
    pub target: String,
    pub token: Option<String>,
    pub offset: usize,
}

#[derive(Default)]
pub struct State {
    pub commit: String,
    pub files: BTreeMap<String, Vec<u8>>,
    /// Listed in place of every LFS hash.
    pub listed_hash: Option<String>,
    pub required_token: Option<String>,
    /// Accepts connections and never answers.
    pub silent: bool,
    pub lists_only_branches: bool,
    pub faults: VecDeque<Fault>,
    pub requests: Vec<Request>,
    storage: String,
}

pub struct Mock {
    pub hub: Hub,
    pub cache: tempfile::TempDir,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn new(files: &[(&str, &[u8])]) -> Self {
        let files = files.iter().map(|(name, bytes)| (name.to_string(), bytes.to_vec())).collect();
        let state = Arc::new(Mutex::new(State { commit: "a".repeat(40), files, ..State::default() }));
        let storage = listen(&state, true);
        state.lock().unwrap().storage = storage;
        let cache = tempfile::tempdir().unwrap();
        Self { hub: Hub::new(cache.path()).endpoint(&listen(&state, false)), cache, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A path in the repository's cache folder.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.cache.path().join("models--owner--model").join(relative)
    }

    /// The offset of each request to the storage server.
    pub fn offsets(&self) -> Vec<usize> {
        self.state()
            .requests
            .iter()
            .filter(|request| request.to_storage)
            .map(|request| request.offset)
            .collect()
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

fn is_lfs(name: &str) -> bool {
    name.ends_with(".gguf") || name.ends_with(".safetensors")
}

fn listen(state: &Arc<Mutex<State>>, is_storage: bool) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let state = Arc::clone(state);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let state = Arc::clone(&state);
            thread::spawn(move || serve(stream, &state, is_storage));
        }
    });
    url
}

fn serve(mut stream: TcpStream, state: &Mutex<State>, to_storage: bool) {
    let head: Vec<String> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |prefix: &str| head.iter().find_map(|line| line.strip_prefix(prefix));
    let request = Request {
        to_storage,
        target: head[0].split(' ').nth(1).unwrap().to_owned(),
        token: header("authorization: Bearer ").map(str::to_owned),
        offset: header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap()),
    };
    let (bytes, stall) = {
        let mut state = state.lock().unwrap();
        let answer = state.answer(&request);
        state.requests.push(request);
        answer
    };
    // The client may have left already.
    let _ = stream.write_all(&bytes);
    if stall {
        let _ = stream.read(&mut [0]);
    }
}

fn response(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

impl State {
    /// The bytes to send, and whether to keep the connection open after them.
    fn answer(&mut self, request: &Request) -> (Vec<u8>, bool) {
        let after = |prefix: String| request.target.strip_prefix(&prefix);
        let bytes = if self.silent {
            return (Vec::new(), true);
        } else if !request.to_storage && self.required_token.is_some() && request.token != self.required_token
        {
            response(401, "", b"")
        } else if request.target == format!("/api/models/{REPO}/revision/main") {
            response(200, "", json!({ "sha": self.commit }).to_string().as_bytes())
        } else if let Some(query) = after(format!("/api/models/{REPO}/tree/{}?recursive=true", self.listed()))
        {
            self.page(query.strip_prefix("&cursor=").map_or(0, |cursor| cursor.parse().unwrap()))
        } else if let Some(name) = after(format!("/{REPO}/resolve/{}/", self.commit)) {
            let server = if is_lfs(name) { self.storage.as_str() } else { "" };
            response(302, &format!("location: {server}/contents/{name}\r\n"), b"")
        } else if let Some(name) = after("/contents/".into()) {
            return self
                .contents(&percent_encoding::percent_decode_str(name).decode_utf8_lossy(), request.offset);
        } else {
            response(404, "", b"")
        };
        (bytes, false)
    }

    fn listed(&self) -> &str {
        if self.lists_only_branches { "main" } else { &self.commit }
    }

    fn page(&self, cursor: usize) -> Vec<u8> {
        let entry = |(name, bytes): (&String, &Vec<u8>)| {
            let object = [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat();
            let oid = sha1_smol::Sha1::from(object).digest().to_string();
            let mut entry = json!({ "type": "file", "path": name, "size": bytes.len(), "oid": oid });
            if is_lfs(name) {
                let oid = self.listed_hash.clone().unwrap_or_else(|| sha256(bytes));
                entry["lfs"] = json!({ "oid": oid, "size": bytes.len() });
            }
            entry
        };
        let entries: Value = self.files.iter().skip(cursor).take(PAGE).map(entry).collect();
        let next = cursor + PAGE;
        let link = format!("link: <{}/tree?recursive=true&cursor={next}>; rel=\"next\"\r\n", self.storage);
        response(200, if next < self.files.len() { &link } else { "" }, entries.to_string().as_bytes())
    }

    fn contents(&mut self, name: &str, mut offset: usize) -> (Vec<u8>, bool) {
        let mut file = self.files[name].clone();
        let fault = self.faults.pop_front();
        match fault {
            Some(Fault::Status(status)) => return (response(status, "", b""), false),
            Some(Fault::IgnoreRange) => offset = 0,
            Some(Fault::FlipByte) => *file.last_mut().unwrap() ^= 1,
            Some(Fault::ExtraByte) => file.push(0),
            _ => {}
        }
        let range = format!("content-range: bytes {offset}-{}/{}\r\n", file.len() - 1, file.len());
        let body = &file[offset..];
        let mut bytes = if offset > 0 { response(206, &range, body) } else { response(200, "", body) };
        if let Some(Fault::CutAfter(sent) | Fault::StallAfter(sent)) = fault {
            bytes.truncate(bytes.len() - body.len() + sent);
        }
        (bytes, matches!(fault, Some(Fault::StallAfter(_))))
    }
}
