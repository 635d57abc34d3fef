//! Stored files name their model by its fingerprint, so that of a given model may never change.

use std::collections::BTreeSet;

use llamero::{Quantization, RopeOptions};
use llamero_models::checkpoint::{Checkpoint, OpenOptions};

use crate::families::families;
use crate::snapshot;

/// A folder's metadata and names are derived by our code, which is how they could drift.
#[test]
fn those_of_the_families_are_as_recorded() {
    let mut lines = BTreeSet::new();
    for entry in families().read_dir().unwrap().flatten().filter(|entry| entry.path().is_dir()) {
        let open = |quant: Option<Quantization>| {
            Checkpoint::open(&entry.path(), OpenOptions { mmap: true, quant }).unwrap()
        };
        let (mut stretched, mut rope) = (open(None), RopeOptions::default());
        rope.factor = Some(2.0);
        stretched.override_rope(&rope).unwrap();
        for (variant, checkpoint) in
            [("plain", open(None)), ("q8_0", open("q8_0".parse().ok())), ("stretched", stretched)]
        {
            lines.insert(format!(
                "{} {variant} {:016x}\n",
                entry.file_name().display(),
                checkpoint.fingerprint().unwrap()
            ));
        }
    }
    snapshot::check("fingerprints", &String::from_iter(lines));
}
