//! What a save does to the file system.

use std::fs;
use std::path::Path;

use llamero_engine::{Error, FileProblem, SavedState};
use llamero_tensor::mock::{Call, Mock};

use crate::common::TINY;
use crate::support::*;

pub fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn only_state_files_and_empty_files_are_replaced() {
    let (folder, mut engine, new) = (tempfile::tempdir().unwrap(), reference(64, 1), noise_file(0, 5));
    let (sequence, path) = (start_from(&mut engine, &new), folder.path().join("é state"));
    for old in [&b""[..], b"LLMR", &noise_file(1, 9)[..100], &noise_file(1, 9)] {
        fs::write(&path, old).unwrap();
        engine.save_file(FINGERPRINT, &[sequence], &path).unwrap();
        assert!(fs::read(&path).unwrap() == new);
    }

    fs::write(&path, "my thesis").unwrap();
    for path in [&path, folder.path()] {
        for error in [engine.save_file(FINGERPRINT, &[sequence], path).err(), SavedState::open(path).err()] {
            assert!(matches!(error, Some(Error::File { problem: FileProblem::NotState, .. })), "{error:?}");
        }
    }
    assert_eq!(fs::read(&path).unwrap(), b"my thesis");
    assert!(engine.save_file(FINGERPRINT, &[sequence], &folder.path().join("absent/state")).is_err());
    assert_eq!(names(folder.path()), ["é state"]);
}

#[test]
fn a_save_holds_one_block_and_a_failed_one_keeps_the_old_file() {
    let (folder, mock, old) = (tempfile::tempdir().unwrap(), Mock::new(), noise_file(0, 3));
    let (mut engine, path) = (TINY.engine(mock.clone(), options(20_000, 1)), folder.path().join("state"));
    let sequence = start_from(&mut engine, &noise_file(1, 20_000));
    fs::write(&path, &old).unwrap();
    mock.take_counts();
    mock.fail(Call::Download, 1);
    assert!(engine.save_file(FINGERPRINT, &[sequence], &path).is_err());
    let downloads = mock.take_counts().downloads;
    assert_eq!((downloads.calls, downloads.bytes), (2, 2 * BLOCK));
    assert_eq!((names(folder.path()), fs::read(&path).unwrap()), (vec!["state".to_owned()], old));
}

#[test]
fn the_draft_of_a_live_writer_is_left_alone() {
    let (folder, engine) = (tempfile::tempdir().unwrap(), reference(64, 1));
    let others = ["other.aaaaaa.llamero-part", "state.aaaaaa.llamero-part", "state.notes"];
    for name in others.iter().chain(&["state.killed.llamero-part"]) {
        fs::write(folder.path().join(name), "LLMR").unwrap();
    }
    let live = fs::File::open(folder.path().join(others[1])).unwrap();
    live.lock().unwrap();
    engine.save_file(FINGERPRINT, &[], &folder.path().join("state")).unwrap();
    assert_eq!(names(folder.path()), [others[0], "state", others[1], others[2]]);
}

#[cfg(unix)]
#[test]
fn a_link_stays_a_link() {
    let (folder, mut engine) = (tempfile::tempdir().unwrap(), reference(64, 1));
    let (link, target) = (folder.path().join("link"), folder.path().join("target"));
    fs::write(&target, "").unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    let sequence = start_from(&mut engine, &noise_file(0, 5));
    engine.save_file(FINGERPRINT, &[sequence], &link).unwrap();
    assert!(link.is_symlink() && fs::read(target).unwrap() == noise_file(0, 5));
}
