//! The store's folder.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use llamero_engine::serving::{Scheduler, StoreOptions};
use tempfile::TempDir;

use super::client::reply;
use super::rig::{DENSE, KINDS, Rig, TOKEN_BYTES, cpu};
use crate::common::TINY;
use crate::common::toy::Toy;
use crate::support::{FINGERPRINT, options};

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn store(&self, memory: u64, cap: u64) -> StoreOptions {
        StoreOptions { memory, disk: Some((self.0.path().to_owned(), cap)) }
    }

    /// A server of the model with this fingerprint, which stores nothing in memory.
    fn start(&self, fingerprint: u64, cap: u64) -> Rig {
        let backend = cpu();
        Rig::of(Toy::new(DENSE, &*backend), backend, options(1024, 1), fingerprint, &self.store(0, cap))
    }

    /// Stores 100 of `token` in a server's life of its own, and returns the file.
    fn add(&self, fingerprint: u64, token: u32) -> PathBuf {
        let (before, mut rig) = (self.files(), self.start(fingerprint, u64::MAX));
        rig.run(reply(&[token; 100], 1));
        rig.scheduler.close();
        self.files().into_iter().find(|path| !before.contains(path)).unwrap()
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    fn bytes(&self) -> u64 {
        self.files().iter().map(|path| path.metadata().unwrap().len()).sum()
    }
}

#[test]
fn stored_prefixes_and_slots_outlive_the_server() {
    for (layers, memory) in KINDS.into_iter().flat_map(|layers| [(layers, 0), (layers, u64::MAX)]) {
        let folder = Folder::new();
        let start = || Rig::with_store(layers, 1024, 1, &folder.store(memory, u64::MAX));
        let mut rig = start();
        let firsts = [1, 2].map(|seed| rig.run(reply(&TINY.prompt(seed, 700), 10)));
        rig.scheduler.close();

        let mut rig = start();
        for first in firsts {
            assert_eq!(rig.cached(reply(&first.next_turn(&[4]), 5)), 709);
        }
        rig.scheduler.close();
        // Each turn has replaced the one before.
        assert_eq!(folder.files().len(), 2);
    }
}

#[test]
fn the_gauge_counts_a_prefix_as_soon_as_it_is_stored() {
    for memory in [0, u64::MAX] {
        let folder = Folder::new();
        let mut rig = Rig::with_store(DENSE, 256, 1, &folder.store(memory, u64::MAX));
        for (token, stored) in [(4, 0), (5, 100), (6, 200)] {
            rig.run(reply(&[token; 100], 1));
            assert_eq!(rig.status().disk_bytes, stored * TOKEN_BYTES);
        }
    }
}

#[test]
fn the_cap_holds_also_against_one_large_entry() {
    const CAP: u64 = 400 * TOKEN_BYTES;
    let folder = Folder::new();
    let mut rig = folder.start(FINGERPRINT, CAP);
    for (token, len) in (4..12).map(|token| (token, 100)).chain([(12, 400), (13, 1)]) {
        rig.run(reply(&vec![token; len], 1));
        assert!(folder.bytes() <= CAP);
    }
    assert!(folder.files().len() >= 2);
    assert_eq!(rig.cached(reply(&[11; 100], 1)), 99);
    assert_eq!(rig.cached(reply(&[12; 400], 1)), 0);
}

#[test]
fn a_smaller_cap_removes_what_was_used_longest_ago_of_any_model() {
    let folder = Folder::new();
    let files =
        [(FINGERPRINT, 4), (7, 5), (FINGERPRINT, 6), (7, 7)].map(|(model, token)| folder.add(model, token));
    for (path, days) in files.iter().zip(1..) {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(days * 86_400);
        File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
    }
    assert_eq!(folder.start(FINGERPRINT, u64::MAX).cached(reply(&[4; 100], 1)), 99);
    folder.start(FINGERPRINT, folder.bytes() / 2);
    assert_eq!(files.map(|path| path.exists()), [true, false, false, true]);
}

#[test]
fn a_damaged_file_is_a_miss_and_is_removed() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |file| file.truncate(file.len() / 2),
        |file| file.clear(),
        |file| file[40] ^= 1,
        // Only a restore reads this far.
        |file| file[20_000] ^= 1,
    ];
    for damage in damages {
        let folder = Folder::new();
        let [path, _] = [4, 5].map(|token| folder.add(FINGERPRINT, token));
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, bytes).unwrap();

        let mut rig = folder.start(FINGERPRINT, u64::MAX);
        assert_eq!(rig.cached(reply(&[4; 100], 3)), 0);
        assert!(!path.exists());
        assert_eq!(rig.cached(reply(&[5; 100], 3)), 99);
    }
}

#[test]
fn the_file_of_another_model_is_never_used_even_under_our_name() {
    let folder = Folder::new();
    let theirs = folder.add(7, 4);
    assert_eq!(folder.start(FINGERPRINT, u64::MAX).cached(reply(&[4; 100], 3)), 0);
    fs::copy(&theirs, folder.add(FINGERPRINT, 4)).unwrap();
    assert_eq!(folder.start(FINGERPRINT, u64::MAX).cached(reply(&[4; 100], 3)), 0);
    assert_eq!(folder.start(7, u64::MAX).cached(reply(&[4; 100], 3)), 99);
}

#[test]
fn other_files_are_neither_counted_nor_removed() {
    let folder = Folder::new();
    let ours = folder.add(FINGERPRINT, 4);
    let (cap, others) = (folder.bytes(), [folder.0.path().join("notes.txt"), ours.with_extension("bin")]);
    others.iter().for_each(|path| fs::write(path, [7; 50_000]).unwrap());
    assert_eq!(folder.start(FINGERPRINT, cap).cached(reply(&[4; 100], 1)), 99);
    folder.start(FINGERPRINT, 0);
    assert!(!ours.exists() && others.iter().all(|path| fs::read(path).unwrap() == [7; 50_000]));
}

#[test]
fn a_folder_that_cannot_be_made_is_an_error_and_one_that_vanishes_fails_no_job() {
    let folder = Folder::new();
    let store = StoreOptions { memory: 0, disk: Some((folder.add(FINGERPRINT, 4).join("below"), u64::MAX)) };
    let refusal = Scheduler::new(Toy::engine(DENSE, cpu(), options(64, 1)), FINGERPRINT, &store).err();
    assert!(refusal.unwrap().to_string().contains("below"));

    for memory in [0, u64::MAX] {
        let folder = Folder::new();
        let mut rig = Rig::with_store(DENSE, 256, 1, &folder.store(memory, u64::MAX));
        drop(folder);
        let cached = [4, 5, 4].map(|token| rig.cached(reply(&[token; 100], 1)));
        assert_eq!(cached, [0, 0, if memory > 0 { 99 } else { 0 }]);
    }
}

#[test]
fn a_start_removes_killed_writes_and_only_what_exceeds_the_cap() {
    let folder = Folder::new();
    let kept = folder.add(FINGERPRINT, 4);
    let cap = 2 * folder.bytes();
    let others = [
        ("a.llamero-prefix.AbC123.llamero-part", 1),
        ("b.llamero-prefix", cap + 1),
        ("c.state.AbC123.llamero-part", 1),
    ];
    let others = others.map(|(name, len)| {
        let path = folder.0.path().join(name);
        fs::write(&path, vec![0; len as usize]).unwrap();
        path
    });
    folder.start(FINGERPRINT, cap);
    assert_eq!((kept.exists(), others.map(|path| path.exists())), (true, [false, false, true]));
}
