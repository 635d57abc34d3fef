//! A running server, and just enough of HTTP/1.1 to use it well or badly.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command};
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use super::with;
use crate::tiny::Tiny;

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Served {
    pub child: Child,
    pub address: String,
    stderr: BufReader<ChildStderr>,
    pub log: String,
}

impl Tiny {
    pub fn serve(&self, flags: &str) -> Served {
        Served::ready(&mut self.command(&format!("serve {flags}")))
    }
}

impl Served {
    pub fn listening(command: &mut Command) -> Self {
        command.args(["--host", "127.0.0.1", "--port", "0", "-t", "1"]).env_remove("LLAMA_API_KEY");
        let mut child = command.spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let mut served = Self { child, address: String::new(), stderr, log: String::new() };
        served.address = served.line_after("listening on http://");
        served
    }

    pub fn ready(command: &mut Command) -> Self {
        let mut served = Self::listening(command);
        served.line_after(" is ready");
        served
    }

    /// Waits for the server to end, and returns its status. The log is then complete.
    pub fn wait(&mut self) -> Option<i32> {
        self.stderr.read_to_string(&mut self.log).unwrap();
        self.child.wait().unwrap().code()
    }

    /// Sends a request's line and headers, each of which ends in a line feed, and then `body`.
    pub fn open(&self, line: &str, headers: &str, body: &str) -> Exchange {
        let host =
            if headers.contains("Host:") { String::new() } else { format!("Host: {}\n", self.address) };
        let head = format!("{line} HTTP/1.1\n{host}Connection: close\n{headers}\n").replace('\n', "\r\n");
        self.connect().send(&(head + body))
    }

    pub fn connect(&self) -> Exchange {
        Exchange::with(&self.address)
    }

    pub fn begin(&self, path: &str, headers: &str, body: &str) -> Exchange {
        self.open(&format!("POST {path}"), &format!("Content-Length: {}\n{headers}", body.len()), body)
    }

    pub fn get(&self, path: &str) -> Response {
        self.open(&format!("GET {path}"), "", "").response()
    }

    pub fn post(&self, path: &str, body: &Json) -> Response {
        self.begin(path, "", &body.to_string()).response()
    }

    #[track_caller]
    pub fn ok(&self, path: &str, body: Json) -> Json {
        self.post(path, &body).json(200)
    }

    /// The data of each event. `[DONE]` is a string.
    #[track_caller]
    pub fn stream(&self, path: &str, body: Json) -> Vec<Json> {
        let response = self.post(path, &with(body, json!({"stream": true})));
        assert_eq!(
            (response.status, response.header("content-type")),
            (200, Some("text/event-stream")),
            "{response:?}"
        );
        let parse = |event: &str| {
            let field = |name| event.lines().find_map(|line| line.strip_prefix(name));
            let data = field("data: ")?;
            let data = if data == "[DONE]" { json!(data) } else { serde_json::from_str(data).unwrap() };
            assert_eq!(field("event: "), data["type"].as_str());
            Some(data)
        };
        response.body.split_terminator("\n\n").filter_map(parse).collect()
    }

    /// The first sample of a series.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let text = self.get("/metrics").body;
        let sample = text
            .lines()
            .find(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', '{'])));
        sample.unwrap_or_else(|| panic!("no {name} in {text}")).rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// Asks again and again. Each answer takes the server a turn, so this does not spin.
    #[track_caller]
    pub fn until(&self, is_so: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !is_so(self) {
            assert!(start.elapsed() < PATIENCE, "{}", self.get("/metrics").body);
        }
    }

    fn line_after(&mut self, text: &str) -> String {
        loop {
            let start = self.log.len();
            assert!(self.stderr.read_line(&mut self.log).unwrap() > 0, "no {text:?} in {}", self.log);
            if let Some((_, rest)) = self.log[start..].split_once(text) {
                return rest.trim().to_owned();
            }
        }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// A connection. Dropping it is the client's leaving.
pub struct Exchange(TcpStream);

impl Exchange {
    pub fn with(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    pub fn send(mut self, text: &str) -> Self {
        self.0.write_all(text.as_bytes()).unwrap();
        self
    }

    /// All that comes until the server closes the connection. It resets one that it has not read to the end.
    pub fn rest(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let error = self.0.read_to_end(&mut bytes).err();
        assert!(
            error.as_ref().is_none_or(|error| error.kind() == std::io::ErrorKind::ConnectionReset),
            "{error:?}"
        );
        bytes
    }

    pub fn response(self) -> Response {
        let text = String::from_utf8(self.rest()).unwrap();
        let (head, mut rest) = text.split_once("\r\n\r\n").unwrap();
        let mut response =
            Response { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: String::new() };
        if response.header("transfer-encoding").is_none() {
            return Response { body: rest.to_owned(), ..response };
        }
        while rest != "0\r\n\r\n" {
            let (len, after) = rest.split_once("\r\n").unwrap();
            let (chunk, after) = after.split_at(usize::from_str_radix(len, 16).unwrap());
            response.body += chunk;
            rest = &after[2..];
        }
        response
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub fn json(&self, status: u16) -> Json {
        assert_eq!(
            (self.status, self.header("content-type")),
            (status, Some("application/json")),
            "{self:?}"
        );
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn refused(&self, status: u16, cause: &str) {
        let message = &self.json(status)["error"]["message"];
        assert!(message.as_str().unwrap().contains(cause), "{cause}: {self:?}");
    }
}
