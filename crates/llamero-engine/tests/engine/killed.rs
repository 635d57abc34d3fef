//! A process that is killed while it saves.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use llamero_engine::SavedState;

use crate::files::names;
use crate::support::*;

/// Set for the copy of the test that does the saving.
const PATH_VARIABLE: &str = "LLAMERO_TEST_SAVE_TO";

fn versions() -> [Vec<u8>; 2] {
    [noise_file(0, 9000), noise_file(1, 2000)]
}

fn save_until_killed(path: &Path) {
    let mut engine = reference(11_000, 2);
    let sequences = versions().map(|file| start_from(&mut engine, &file));
    eprintln!("ready");
    // Bounded, in case the parent has died.
    for &sequence in sequences.iter().cycle().take(5000) {
        engine.save_file(FINGERPRINT, &[sequence], path).unwrap();
    }
}

#[test]
fn leaves_the_old_file_or_the_new() {
    if let Some(path) = env::var_os(PATH_VARIABLE) {
        return save_until_killed(Path::new(&path));
    }
    let (folder, versions, mut rng) = (tempfile::tempdir().unwrap(), versions(), fastrand::Rng::with_seed(0));
    let path = folder.path().join("state");
    fs::write(&path, &versions[1]).unwrap();

    let mut partial_drafts = 0;
    for round in 0.. {
        if round >= 20 && partial_drafts >= 3 {
            break;
        }
        assert!(round < 1000, "no save was ever interrupted");
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--exact", "killed::leaves_the_old_file_or_the_new", "--nocapture"])
            .env(PATH_VARIABLE, &path)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let ready = BufReader::new(child.stderr.take().unwrap()).lines().any(|line| line.unwrap() == "ready");
        thread::sleep(Duration::from_micros(rng.u64(..100_000) >> rng.u8(..6)));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(ready);

        assert!(versions.contains(&fs::read(&path).unwrap()), "round {round} left a mixture");
        for name in names(folder.path()) {
            let bytes = fs::read(folder.path().join(&name)).unwrap();
            let whole = versions.contains(&bytes);
            assert_eq!(SavedState::open(&folder.path().join(name)).is_ok(), whole);
            partial_drafts += usize::from(!whole && !bytes.is_empty());
        }
    }

    reference(32, 1).save_file(FINGERPRINT, &[], &path).unwrap();
    let holds_bytes = |name: &String| fs::metadata(folder.path().join(name)).unwrap().len() > 0;
    assert_eq!(names(folder.path()).into_iter().filter(holds_bytes).collect::<Vec<_>>(), ["state"]);
}
