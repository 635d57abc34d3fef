//! Holds a public surface to its record in `tests/snapshots`, so that a break of a released promise fails the tests.

use std::path::Path;

/// Compares `actual` with `tests/snapshots/NAME.txt`. With `LLAMERO_UPDATE_SNAPSHOTS` set, it rewrites that file.
pub fn check(name: &str, actual: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/snapshots/{name}.txt"));
    if std::env::var_os("LLAMERO_UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, actual).unwrap();
    }
    // Git on Windows may have changed the line ends.
    let recorded = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    let only_in = |one: &str, other: &str| {
        let lines = one.lines().filter(|line| !other.lines().any(|known| known == *line));
        lines.map(|line| format!("  {line}\n")).collect::<String>()
    };
    assert!(
        recorded == actual,
        "{} no longer holds.\nGone, which breaks users:\n{}New:\n{}\
         Record additions with LLAMERO_UPDATE_SNAPSHOTS=1.",
        path.display(),
        only_in(&recorded, actual),
        only_in(actual, &recorded),
    );
}
