//! Whole fetches against a mock hub.

#![cfg(test)]

mod cached;
mod mock;

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use llamero_hub::{Error, Hub, Progress, Result};
use mock::{Fault, Mock, REPO, sha256};

const GGUF: &str = "m-Q4_K_M.gguf";
const SHORT: Duration = Duration::from_millis(500);

fn weights() -> Vec<u8> {
    (0..600_000u32).map(|index| (index % 251) as u8).collect()
}

fn one_gguf() -> Mock {
    Mock::new(&[(GGUF, &weights())])
}

fn fetch(hub: &Hub, tag: &str) -> Result<PathBuf> {
    hub.fetch(&format!("{REPO}{tag}"), None, &mut |_| {})
}

fn fetch_offline(mock: &Mock, tag: &str) -> Result<PathBuf> {
    fetch(&mock.hub.clone().offline(true), tag)
}

fn assert_fetches_weights(hub: &Hub) {
    assert!(fs::read(fetch(hub, "").unwrap()).unwrap() == weights());
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn leave_partial(mock: &Mock, bytes: &[u8]) {
    fs::create_dir_all(mock.path("blobs")).unwrap();
    fs::write(mock.path(&format!("blobs/{}.incomplete", sha256(&weights()))), bytes).unwrap();
}

#[test]
fn a_mirror_that_lists_only_branches_will_do() {
    let mock = one_gguf();
    mock.state().lists_only_branches = true;
    assert_fetches_weights(&mock.hub);
}

#[test]
fn shards_land_in_the_standard_layout() {
    let (first, second) = ("Q8 #é/m-Q8_0-00001-of-00002.gguf", "Q8 #é/m-Q8_0-00002-of-00002.gguf");
    let mock =
        Mock::new(&[(first, b"one"), (second, b"two"), (GGUF, b"other"), ("mmproj-Q8_0.gguf", b"eye")]);
    let path = fetch(&mock.hub, ":q8_0").unwrap();
    let snapshot = mock.path("snapshots").join("a".repeat(40));
    assert_eq!(path, snapshot.join(first));
    assert_eq!(fs::read(snapshot.join(second)).unwrap(), b"two");
    assert_eq!(fs::read_to_string(mock.path("refs/main")).unwrap(), "a".repeat(40));
    assert_eq!(names(&mock.path("blobs")), [sha256(b"two"), sha256(b"one")]);
    #[cfg(unix)]
    assert_eq!(fs::read_link(&path).unwrap(), Path::new("../../../blobs").join(sha256(b"one")));

    assert_eq!(mock.hub.fetch(REPO, Some(second), &mut |progress| panic!("{progress:?}")).unwrap(), path);
    assert_eq!(
        fetch(&mock.hub, ":Q2_K").unwrap_err().to_string(),
        "owner/model has no Q2_K; it offers Q4_K_M, Q8_0"
    );
    fs::remove_file(snapshot.join(second)).unwrap();
    assert!(matches!(fetch_offline(&mock, ":q8_0"), Err(Error::NotCached { .. })));
}

#[test]
fn a_safetensors_model_brings_only_what_it_needs() {
    let files: [(&str, &[u8]); 10] = [
        ("chat_template.jinja", b"{{ messages }}"),
        ("config.json", b"{}"),
        (
            "model.safetensors.index.json",
            br#"{"weight_map":{"a":"part-1.safetensors","b":"part-2.safetensors"}}"#,
        ),
        ("part-1.safetensors", b"one"),
        ("part-2.safetensors", b"two"),
        ("tokenizer.json", b"{}"),
        ("consolidated.safetensors", b"no"),
        ("onnx/config.json", b"no"),
        ("pytorch_model.bin", b"no"),
        ("README.md", b"no"),
    ];
    let mock = Mock::new(&files);
    let folder = fetch(&mock.hub, "").unwrap();
    assert_eq!(names(&folder), files.map(|(name, _)| name)[..6]);
    assert_eq!(fetch_offline(&mock, "").unwrap(), folder);
    fs::remove_file(folder.join("part-2.safetensors")).unwrap();
    assert!(matches!(fetch_offline(&mock, ""), Err(Error::NotCached { .. })));

    fs::remove_dir_all(mock.path("")).unwrap();
    mock.state().faults.push_back(Fault::FlipByte);
    assert!(matches!(fetch(&mock.hub, ""), Err(Error::Corrupt { file }) if file == "config.json"));
}

#[test]
fn broken_transfers_resume() {
    let mock = one_gguf();
    mock.state().faults = [Fault::CutAfter(1000), Fault::Status(503), Fault::StallAfter(500)].into();
    assert_fetches_weights(&mock.hub.clone().timeout(SHORT));
    assert_eq!(mock.offsets(), [0, 1000, 1000, 1500]);
}

#[test]
fn a_failed_download_is_not_whole_and_resumes_later() {
    let mock = one_gguf();
    mock.state().faults = [1000, 0, 0, 0, 0].map(Fault::CutAfter).into();
    assert!(matches!(fetch(&mock.hub, ""), Err(Error::Network { .. })));
    assert!(matches!(fetch_offline(&mock, ""), Err(Error::NotCached { .. })));

    let mut seen = Vec::new();
    let mut record = |progress: Progress| {
        if let Progress::Downloading { file: GGUF, done, total: 600_000 } = progress {
            seen.push(done);
        }
    };
    assert!(fs::read(mock.hub.fetch(REPO, None, &mut record).unwrap()).unwrap() == weights());
    assert_eq!((seen.first(), seen.last(), seen.is_sorted()), (Some(&1000), Some(&600_000), true));
}

#[test]
fn leftovers_are_used_only_if_they_are_right() {
    let too_long = [weights(), vec![0]].concat();
    let cases: [(&[u8], Option<Fault>, &[usize]); 4] = [
        (&weights(), None, &[]),
        (&weights()[..9], Some(Fault::IgnoreRange), &[9]),
        (b"wrong", None, &[5, 0]),
        (&too_long, None, &[0]),
    ];
    for (leftover, fault, offsets) in cases {
        let mock = one_gguf();
        leave_partial(&mock, leftover);
        mock.state().faults.extend(fault);
        assert_fetches_weights(&mock.hub);
        assert_eq!(mock.offsets(), offsets);
    }
}

#[test]
fn wrong_bytes_are_discarded() {
    for fault in [Fault::FlipByte, Fault::ExtraByte] {
        let mock = one_gguf();
        mock.state().faults.push_back(fault);
        assert!(matches!(fetch(&mock.hub, ""), Err(Error::Corrupt { .. })));
        assert_eq!(names(&mock.path("")), ["blobs", "llamero"]);
        assert!(names(&mock.path("blobs")).is_empty() && names(&mock.path("llamero")).is_empty());
    }
}

#[test]
fn a_truncated_cached_file_is_fetched_again() {
    let mock = one_gguf();
    fs::write(fetch(&mock.hub, "").unwrap(), b"short").unwrap();
    assert_fetches_weights(&mock.hub);
}

#[test]
fn the_cache_stands_in_for_an_unreachable_hub() {
    let mock = one_gguf();
    let path = fetch(&mock.hub, "").unwrap();
    mock.state().requests.clear();
    assert_eq!(fetch_offline(&mock, ":q4_k_m").unwrap(), path);
    assert!(mock.state().requests.is_empty());

    mock.state().silent = true;
    assert_eq!(fetch(&mock.hub, "").unwrap(), path);
    assert!(matches!(fetch(&mock.hub.clone().timeout(SHORT), ":Q8_0"), Err(Error::Network { .. })));
}

#[test]
fn a_new_commit_reuses_blobs_and_keeps_older_models_usable() {
    let mock = Mock::new(&[(GGUF, b"four"), ("m-Q8_0.gguf", b"eight")]);
    let old_q8 = fetch(&mock.hub, ":Q8_0").unwrap();
    fetch(&mock.hub, "").unwrap();
    mock.state().commit = "b".repeat(40);
    let new_q4 = fetch(&mock.hub, "").unwrap();
    assert_eq!(new_q4, mock.path("snapshots").join("b".repeat(40)).join(GGUF));
    assert_eq!(mock.offsets().len(), 2);
    assert_eq!(fetch_offline(&mock, "").unwrap(), new_q4);
    assert_eq!(fetch_offline(&mock, ":Q8_0").unwrap(), old_q8);
}

#[test]
fn an_update_that_cannot_be_stored_leaves_the_older_model_in_use() {
    let mock = one_gguf();
    let path = fetch(&mock.hub, "").unwrap();
    mock.state().commit = "b".repeat(40);
    fs::write(mock.path("snapshots").join("b".repeat(40)), "not a folder").unwrap();
    assert_eq!(fetch(&mock.hub, "").unwrap(), path);
    assert_eq!(fs::read_to_string(mock.path("refs/main")).unwrap(), "a".repeat(40));
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let mock = Mock::new(&[("config.json", b"{}"), ("tokenizer.json", b"[]"), ("model.safetensors", b"w")]);
    mock.state().required_token = Some("secret".into());
    assert!(matches!(fetch(&mock.hub, ""), Err(Error::Unavailable { .. })));
    fetch(&mock.hub.clone().token("secret"), "").unwrap();
    assert_eq!(mock.offsets().len(), 1);
    assert!(mock.state().requests.iter().all(|request| !request.to_storage || request.token.is_none()));
}

#[test]
fn masked_hashes_mean_a_gated_repository() {
    let mock = one_gguf();
    mock.state().listed_hash = Some("*".repeat(64));
    assert!(matches!(fetch(&mock.hub, ""), Err(Error::Unavailable { .. })));
}

#[test]
fn names_from_the_server_stay_in_the_cache() {
    let unsafe_names = [
        "../../../m-Q4_K_M.gguf",
        "..\\m.gguf",
        "/m.gguf",
        "C:m.gguf",
        "NUL.gguf",
        "aux/m.gguf",
        "\x1b[2J.gguf",
    ];
    let mock = Mock::new(&unsafe_names.map(|name| (name, &b"x"[..])));
    assert!(matches!(fetch(&mock.hub, ""), Err(Error::NoModel { .. })));
    mock.state().files.insert(GGUF.into(), b"x".into());
    mock.state().listed_hash = Some("../../blob".into());
    assert!(matches!(fetch(&mock.hub, ""), Err(Error::Protocol(_))));
    mock.state().listed_hash = None;
    mock.state().commit = "../..".into();
    assert!(matches!(fetch(&mock.hub, ""), Err(Error::Protocol(_))));
    assert_eq!(names(mock.cache.path()), [".locks"]);

    let index = br#"{"weight_map":{"a":"../x.safetensors"}}"#;
    let mock = Mock::new(&[
        ("config.json", b"{}"),
        ("tokenizer.json", b"{}"),
        ("model.safetensors.index.json", index),
        ("../x.safetensors", b"x"),
    ]);
    assert!(matches!(fetch(&mock.hub, ""), Err(Error::MissingFile { .. })));
}

/// File locks belong to an open file, so two threads contend as two processes do.
#[test]
fn a_second_fetch_waits_for_the_first() {
    let mock = one_gguf();
    thread::scope(|scope| {
        let (hub, mut second) = (&mock.hub, None);
        let mut start_second = |_: Progress| {
            second.get_or_insert_with(|| {
                let (report, waited) = mpsc::channel();
                let handle = scope.spawn(move || {
                    hub.fetch(REPO, None, &mut |event| {
                        report.send(event == Progress::Waiting { file: GGUF }).unwrap()
                    })
                });
                assert!(waited.recv().unwrap());
                handle
            });
        };
        let path = hub.fetch(REPO, None, &mut start_second).unwrap();
        assert_eq!(second.unwrap().join().unwrap().unwrap(), path);
    });
    assert_eq!(mock.offsets(), [0]);
}

#[test]
fn bad_settings_are_named() {
    let mock = one_gguf();
    let message = |hub: Hub| fetch(&hub, "").unwrap_err().to_string();
    assert!(message(mock.hub.clone().endpoint("no scheme")).contains("endpoint"));
    assert!(message(mock.hub.clone().token("a\nb")).contains("token"));
    assert!(message(mock.hub.clone().cert_file(mock.path("absent.pem"))).contains("absent.pem"));
    fs::write(mock.cache.path().join("models--owner--model"), b"not a folder").unwrap();
    assert!(message(mock.hub.clone()).contains("the model cache cannot be used"));
}
