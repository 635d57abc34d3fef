//! `-hf`, against a hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::command::{finish, llamero};
use crate::tiny::Tiny;

const FILE: &str = "tiny-Q8_0.gguf";

/// Serves `model` as the only file of `owner/tiny`, and returns the hub's address.
fn serve(model: Vec<u8>) -> String {
    let (commit, api) = ("a".repeat(40), "/api/models/owner/tiny");
    let lfs = json!({"oid": format!("{:x}", Sha256::digest(&model)), "size": model.len()});
    let listing = json!([{"type": "file", "path": FILE, "lfs": lfs}]);
    let pages = [
        (format!("{api}/revision/main"), json!({"sha": commit}).to_string().into_bytes()),
        (format!("{api}/tree/{commit}?recursive=true"), listing.to_string().into_bytes()),
        (format!("/owner/tiny/resolve/{commit}/{FILE}"), model),
    ];
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let page = pages.iter().find(|(path, _)| request[0].split(' ').nth(1) == Some(path));
            let (status, body) = page.map_or((404, &[][..]), |(_, body)| (200, body));
            let head =
                format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        }
    });
    address
}

#[test]
fn a_model_is_downloaded_once_and_then_runs_offline() {
    let tiny = Tiny::scripted();
    let endpoint = serve(std::fs::read(tiny.path()).unwrap());
    let run = |flags: &str, offline: &str| {
        let mut command = llamero(&format!("run -p k {flags}"));
        // No token, proxy or cache of the user's may take part. Windows needs its root for sockets.
        command.env_clear().envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
        command
            .env("HF_ENDPOINT", &endpoint)
            .env("HF_HOME", tiny.folder.path())
            .env("HF_HUB_OFFLINE", offline);
        finish(&mut command, b"")
    };
    run("-hf owner/tiny", "1").failed(1, "not in the cache");
    for (flags, offline, downloads) in [
        ("-hf owner/tiny", "0", 1),
        ("-hf owner/tiny:q8_0", "0", 0),
        (&format!("--hf-repo owner/tiny -hff {FILE}"), "1", 0),
    ] {
        let done = run(flags, offline).succeeded();
        assert_eq!(done.stdout, "!\n");
        assert_eq!(done.stderr.matches(&format!("downloading {FILE}")).count(), downloads, "{done:?}");
    }
    run("-hf owner/tiny:q4_0", "0").failed(1, "it offers Q8_0");
    run("-hf owner/absent", "0").failed(1, "owner/absent does not exist");
}
