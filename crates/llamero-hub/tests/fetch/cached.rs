//! Listing and removing what was downloaded.

use std::fs;
use std::path::Path;

use llamero_hub::{Error, Progress};

use crate::mock::{Fault, Mock, REPO, sha256};
use crate::{GGUF, fetch, fetch_offline, names, one_gguf};

const Q8: &str = "m-Q8_0.gguf";

/// The name and the size of each model, and whether it is whole.
fn listed(mock: &Mock) -> Vec<String> {
    let models = mock.hub.cached().unwrap().into_iter();
    models.map(|model| format!("{} {} {}", model.name, model.bytes, model.path.is_some())).collect()
}

fn remove(mock: &Mock, name: &str) -> Result<(), Error> {
    mock.hub.find_cached(name)?.iter().try_for_each(|model| mock.hub.remove(model))
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn each_quantization_is_listed_and_removed_with_all_its_versions() {
    let mock = Mock::new(&[(GGUF, b"four"), (Q8, b"eight"), ("sub/plain.gguf", b"xy")]);
    assert!(listed(&mock).is_empty());
    for (commit, weights) in [("a", "four"), ("b", "four, anew")] {
        mock.state().commit = commit.repeat(40);
        mock.state().files.insert(GGUF.into(), weights.into());
        ["", ":q8_0", ":plain"].iter().for_each(|tag| drop(fetch(&mock.hub, tag).unwrap()));
    }
    let all = ["owner/model:Q4_K_M 14 true", "owner/model:Q8_0 5 true", "owner/model:plain 2 true"];
    assert_eq!(listed(&mock), all);
    assert_eq!(mock.hub.cached().unwrap()[0].path, fetch_offline(&mock, "").ok());

    remove(&mock, "Owner/Model:q4_k_m").unwrap();
    assert_eq!(listed(&mock), all[1..]);
    assert_eq!(names(&mock.path("blobs")).len(), 2);
    assert_eq!(names(&mock.path("snapshots").join("a".repeat(40))), [Q8, "sub"]);
    assert_eq!(fs::read(fetch_offline(&mock, ":q8_0").unwrap()).unwrap(), b"eight");
    remove(&mock, REPO).unwrap();
    assert_eq!(names(mock.cache.path()), [".locks"]);
}

#[test]
fn unfinished_downloads_are_listed_and_removed() {
    let mock = one_gguf();
    mock.state().faults = [Fault::CutAfter(1000), Fault::Status(400)].into();
    fetch(&mock.hub, "").unwrap_err();
    assert_eq!(listed(&mock), ["owner/model:Q4_K_M 1000 false"]);
    remove(&mock, REPO).unwrap();
    assert_eq!(names(mock.cache.path()), [".locks"]);

    // Here every file that was begun is whole.
    let mock = Mock::new(&[("config.json", b"{}"), ("tokenizer.json", b"[1]"), ("model.safetensors", b"w")]);
    mock.state().listed_hash = Some("0".repeat(64));
    fetch(&mock.hub, "").unwrap_err();
    assert_eq!(listed(&mock), ["owner/model 5 false"]);
    mock.state().listed_hash = None;
    fetch(&mock.hub, "").unwrap();
    assert_eq!(listed(&mock), ["owner/model 6 true"]);
}

#[test]
fn what_another_program_downloaded_is_used_and_left_alone() {
    let mock = Mock::new(&[(GGUF, b"four"), (Q8, b"eight")]);
    write(&mock.path("blobs").join(sha256(b"eight")), "eight");
    let readme = mock.path("snapshots").join("a".repeat(40)).join("README.md");
    write(&readme, "theirs");
    let theirs = fetch(&mock.hub, ":q8_0").unwrap();
    assert!(matches!(remove(&mock, REPO), Err(Error::NotDownloaded { .. })));

    fetch(&mock.hub, "").unwrap();
    assert_eq!(listed(&mock), ["owner/model:Q4_K_M 4 true"]);
    remove(&mock, REPO).unwrap();
    assert_eq!([theirs, readme].map(|path| fs::read_to_string(path).unwrap()), ["eight", "theirs"]);
    assert_eq!(names(&mock.path("")), ["blobs", "refs", "snapshots"]);
    assert_eq!(names(&mock.path("refs")), ["main"]);
}

#[cfg(unix)]
#[test]
fn a_blob_stays_while_another_program_links_to_it() {
    let mock = Mock::new(&[(GGUF, b"four")]);
    fetch(&mock.hub, "").unwrap();
    let pinned = mock.path("snapshots").join("b".repeat(40)).join(GGUF);
    fs::create_dir(pinned.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(Path::new("../../blobs").join(sha256(b"four")), &pinned).unwrap();
    remove(&mock, REPO).unwrap();
    assert_eq!((listed(&mock).len(), fs::read_to_string(pinned).unwrap().as_str()), (0, "four"));
}

#[test]
fn two_models_of_one_quantization_go_by_their_own_names() {
    let mock = Mock::new(&[("a-Q4_0.gguf", b"a"), ("b-Q4_0.gguf", b"bb")]);
    [":a-Q4_0", ":b-Q4_0"].iter().for_each(|tag| drop(fetch(&mock.hub, tag).unwrap()));
    assert_eq!(listed(&mock), ["owner/model:a-Q4_0 1 true", "owner/model:b-Q4_0 2 true"]);
    remove(&mock, "owner/model:a-Q4_0").unwrap();
    assert_eq!(listed(&mock), ["owner/model:Q4_0 2 true"]);
}

#[test]
fn neither_a_name_nor_a_record_nor_a_link_leads_out_of_the_cache() {
    let (mock, outside) = (one_gguf(), tempfile::tempdir().unwrap());
    let (kept, commit) = (outside.path().join(GGUF), "a".repeat(40));
    write(&kept, "mine");
    let path = fetch(&mock.hub, "").unwrap();
    for name in
        ["", ".", "..", "/", "*", "owner", "owner/model/..", "models--owner--model", kept.to_str().unwrap()]
    {
        assert!(matches!(remove(&mock, name), Err(Error::NotDownloaded { .. })), "{name}");
    }
    assert!(path.exists());

    let sibling = outside.path().file_name().unwrap().to_str().unwrap();
    let places = format!("{commit}/../../../../{sibling}/{GGUF}\n{commit}/link/{GGUF}\n{commit}/link\n");
    write(&mock.path("llamero").join("0".repeat(64)), &places);
    write(&mock.path("blobs").join("0".repeat(64)), "x");
    #[cfg(unix)]
    std::os::unix::fs::symlink(outside.path(), path.with_file_name("link")).unwrap();
    remove(&mock, REPO).unwrap();
    assert_eq!((listed(&mock).len(), fs::read_to_string(kept).unwrap().as_str()), (0, "mine"));
}

/// File locks belong to an open file, so one thread contends with itself as two processes do.
#[test]
fn nothing_is_removed_beside_a_running_download() {
    let mock = Mock::new(&[(GGUF, b"four"), (Q8, b"eight")]);
    fetch(&mock.hub, ":q8_0").unwrap();
    let mut refusals = 0;
    let mut try_to_remove = |_: Progress| {
        for name in ["owner/model:Q4_K_M", "owner/model:Q8_0"] {
            assert!(matches!(remove(&mock, name), Err(Error::Busy { .. })));
            refusals += 1;
        }
    };
    mock.hub.fetch(REPO, None, &mut try_to_remove).unwrap();
    assert!(refusals > 0);

    // This is how `huggingface_hub` holds a file.
    let lock = mock.cache.path().join(format!(".locks/models--owner--model/{}.lock", sha256(b"four")));
    let lock = fs::File::open(lock).unwrap();
    lock.lock().unwrap();
    for name in ["owner/model:Q4_K_M", "owner/model:Q8_0"] {
        assert!(matches!(remove(&mock, name), Err(Error::Busy { .. })));
    }
    assert_eq!(listed(&mock), ["owner/model:Q4_K_M 4 true", "owner/model:Q8_0 5 true"]);
}

/// Every release must open this layout, which is that of a file system without links.
#[test]
fn a_cache_of_the_first_release_is_run_listed_and_removed() {
    let mock = Mock::new(&[]);
    let (commit, hash) = ("c".repeat(40), "d".repeat(64));
    for (path, text) in [
        ("refs/main".to_owned(), commit.as_str()),
        (format!("snapshots/{commit}/Q8_0/m.gguf"), "eight"),
        (format!("llamero/{hash}"), &format!("{commit}/Q8_0/m.gguf\nwhat a later release adds\n")),
    ] {
        write(&mock.path(&path), text);
    }
    assert_eq!(fs::read(fetch_offline(&mock, "").unwrap()).unwrap(), b"eight");
    assert_eq!(listed(&mock), ["owner/model:Q8_0 5 true"]);
    remove(&mock, "owner/model:Q8_0").unwrap();
    assert_eq!(names(mock.cache.path()), [".locks"]);
}
