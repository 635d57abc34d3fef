//! The file format, against files that the engine did not write.

use std::path::Path;
use std::sync::Arc;

use llamero_engine::{Error, FileProblem, Logits, Options, SavedState};
use llamero_tensor::{DType, Reference};

use crate::common::{TINY, feed, start};
use crate::support::*;

/// Every release must open this file. NumPy computed its state: see `scripts/fixtures/state_file.py`.
#[test]
fn the_golden_file_of_version_1() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-1.state");
    let options = Options { key_type: DType::Q8_0, ..options(200, 4) };
    let mut engine = TINY.engine(Arc::new(Reference::new()), options);
    let restored = engine.restore_all(FINGERPRINT, &SavedState::open(&path).unwrap()).unwrap();
    assert!(file_of(&engine, &restored) == std::fs::read(path).unwrap());

    let trunk: Vec<u32> = (0..38).map(|i| i * 7 % 50).collect();
    let expected = [trunk[..35].to_vec(), trunk.clone(), [&trunk[..32], &[3, 1, 4]].concat()];
    assert_eq!(restored.len(), expected.len());
    for (sequence, tokens) in restored.into_iter().zip(expected) {
        assert_eq!(engine.tokens(sequence).unwrap(), tokens);
        let computed = start(&mut engine, &tokens);
        let [ours, theirs] = [computed, sequence].map(|id| feed(&mut engine, id, &[9], Logits::Last));
        let gaps = ours.into_iter().zip(theirs).map(|(a, b)| (f32::from_bits(a) - f32::from_bits(b)).abs());
        let gap = gaps.fold(0.0, f32::max);
        // The two sides may round a few stored values to different neighbours.
        assert!(gap < 0.01, "logits differ by {gap}");
        engine.remove(computed).unwrap();
    }
}

/// A writer with pages of another size shares prefixes that end inside ours.
#[test]
fn shared_prefixes_may_end_anywhere() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut noise = |rows: usize| -> Vec<Vec<u8>> {
        (0..HEADS).map(|_| (0..rows * ROW).map(|_| rng.u8(..)).collect()).collect()
    };
    let (tokens, own) = (TINY.prompt(0, 90), [noise(90), noise(70), noise(16)]);
    let sequence = |shared, parent, len| section(b"SEQN", &[shared, parent], &tokens[..len]);
    let sections =
        [sequence(0, 0, 90), sequence(10, 0, 80), section(b"note", &[7], &[]), sequence(48, 1, 64)];
    let by_head = |parts: &[(usize, usize)]| -> Vec<u8> {
        let head =
            |head: usize| parts.iter().map(|&(of, rows)| &own[of][head][..rows * ROW]).collect::<Vec<_>>();
        (0..HEADS).flat_map(head).flatten().copied().collect()
    };
    let folder = tempfile::tempdir().unwrap();
    let file = seal(&header(&sections), &by_head(&[(0, 90), (1, 70), (2, 16)]));
    let state = open(&folder.path().join("state"), &file).unwrap();

    let mut engine = reference(200, 3);
    let restored = engine.restore_all(FINGERPRINT, &state).unwrap();
    let parts: [&[_]; 3] = [&[(0, 90)], &[(0, 10), (1, 70)], &[(0, 10), (1, 38), (2, 16)]];
    for ((id, parts), len) in restored.into_iter().zip(parts).zip([90, 80, 64]) {
        assert!(file_of(&engine, &[id]) == seal(&header(&[sequence(0, 0, len)]), &by_head(parts)));
    }
}

#[test]
fn every_changed_byte_and_every_wrong_length_is_noticed() {
    let (folder, mut engine, file) = (tempfile::tempdir().unwrap(), reference(32, 1), noise_file(0, 2));
    let sequence = start(&mut engine, &[1, 2, 3]);
    let (before, path) = (everything(&engine), folder.path().join("state"));
    let changed =
        (0..file.len()).map(|at| [&file[..at], &[file[at] ^ (1 << (at % 8))], &file[at + 1..]].concat());
    let cut = (0..file.len()).map(|len| file[..len].to_vec());
    for damaged in changed.chain(cut).chain([[&file[..], &[0]].concat()]) {
        let result =
            open(&path, &damaged).and_then(|state| engine.restore(FINGERPRINT, &state, 0, None, sequence));
        assert!(matches!(result, Err(Error::File { .. })), "{result:?}");
    }
    assert!(everything(&engine) == before);
}

#[test]
fn headers_that_make_no_sense_are_refused() {
    let (folder, mut engine) = (tempfile::tempdir().unwrap(), reference(32, 2));
    let path = folder.path().join("state");
    let sequence = |shared, parent, tokens: &[u32]| section(b"SEQN", &[shared, parent], tokens);
    let root = sequence(0, 0, &[1, 2]);
    let cases = [
        (vec![root.clone(), sequence(1, 1, &[1])], "malformed"),
        (vec![root.clone(), sequence(1, 9, &[1])], "malformed"),
        (vec![root.clone(), sequence(2, 0, &[1])], "malformed"),
        (vec![root.clone(), sequence(1, 0, &[3])], "malformed"),
        (vec![sequence(1, 1, &[1, 2]), sequence(1, 0, &[1, 2])], "malformed"),
        (vec![root.clone(), section(b"MODL", &[0], &[])], "malformed"),
        (vec![root.clone(), section(b"ATTN", &[2, 1, 32], &[])], "malformed"),
        (vec![root.clone(), b"SEQN\xff\xff\xff\xff\xff\xff\xff\xff".to_vec()], "malformed"),
        (vec![root.clone(), section(b"ATTN", &[u64::MAX >> 1, 1, 32, 1, 32], &[])], "damaged"),
        (vec![root.clone(), section(b"ATTN", &[2, 999, 32, 1, 32], &[])], "uses cache type number 999"),
        (vec![root.clone(), section(b"NEXT", &[], &[])], "uses a section of type NEXT"),
        (vec![sequence(0, 0, &[1, 50])], "token 50 is outside the vocabulary"),
    ];
    for (sections, message) in cases {
        let file = seal(&header(&sections), &[0; 2 * HEADS * ROW]);
        let error = open(&path, &file).and_then(|state| engine.restore_all(FINGERPRINT, &state)).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }

    let mut later = noise_file(0, 1);
    later[8] = 2;
    assert!(matches!(open(&path, &later), Err(Error::File { problem: FileProblem::Unsupported(_), .. })));
}
