//! What saving and restoring cost in calls, memory and pages.

use std::sync::Arc;

use llamero_engine::{Batching, Engine, Logits, SavedState, SequenceId};
use llamero_tensor::mock::{Counts, Mock};

use crate::common::{TINY, feed, start};
use crate::support::*;

/// An engine whose free pages lie in short runs of uneven length, and a sequence of `len` tokens in them.
fn fragmented(mock: &Arc<Mock>, len: usize) -> (Engine, SequenceId) {
    let (mut engine, mut rng) = (TINY.engine(mock.clone(), options(8192, 200)), fastrand::Rng::with_seed(0));
    let (source, mut filler) = (start_from(&mut engine, &noise_file(0, 96)), SavedState::default());
    engine.save(FINGERPRINT, &[source], &mut filler).unwrap();
    let fillers: Vec<_> = (0..150).map(|_| engine.add_sequence().unwrap()).collect();
    for &sequence in &fillers {
        engine.restore(FINGERPRINT, &filler, 0, Some(rng.usize(1..=96)), sequence).unwrap();
    }
    fillers.into_iter().step_by(2).for_each(|sequence| engine.remove(sequence).unwrap());
    let sequence = start_from(&mut engine, &noise_file(1, len));
    (engine, sequence)
}

/// The calls that it takes to save a sequence, and to restore it.
fn round_trip(medium: Medium, batching: Batching, len: usize) -> [Counts; 2] {
    let (mock, folder, mut state) = (Mock::new(), tempfile::tempdir().unwrap(), SavedState::default());
    let (mut engine, sequence) = fragmented(&mock, len);
    engine.set_batching(batching);
    mock.take_counts();
    medium.save(&engine, &[sequence], folder.path(), &mut state);
    let save = mock.take_counts();
    assert_eq!(state.bytes(), HEADS * len * ROW);

    engine.remove(sequence).unwrap();
    let sequence = start_from(&mut engine, &noise_file(2, len));
    engine.rewind(sequence, 0).unwrap();
    mock.take_counts();
    engine.restore(FINGERPRINT, &state, 0, None, sequence).unwrap();
    let restore = mock.take_counts();
    assert!(file_of(&engine, &[sequence]) == noise_file(1, len));
    [save, restore]
}

#[test]
fn calls_do_not_grow_with_tokens_or_fragments() {
    for medium in MEDIA {
        let [short, long] = [32, 4096].map(|len| round_trip(medium, Batching::Whole, len));
        for (short, long) in short.into_iter().zip(long) {
            assert_eq!((short.transfers(), long.transfers()), (1, 1), "{medium:?}");
            assert_eq!(short.allocations, long.allocations);
            assert_eq!(long.copies.calls == 1, medium == Medium::Device);
            let regions = long.uploads.regions + long.downloads.regions + long.copies.regions;
            assert!(regions > 200, "{regions} regions are not a fragmented cache");
        }
    }
}

#[test]
fn a_call_for_each_region_moves_the_same_bytes() {
    for medium in MEDIA {
        let counts = round_trip(medium, Batching::PerRegion, 1000);
        assert!(counts.iter().all(|counts| counts.transfers() > 8 * HEADS), "{counts:?}");
    }
}

#[test]
fn a_snapshot_reuses_its_memory_and_gives_it_back() {
    let (mock, mut state) = (Mock::new(), SavedState::default());
    let mut engine = TINY.engine(mock.clone(), options(200, 1));
    let (sequence, idle) = (start_from(&mut engine, &noise_file(0, 100)), mock.allocated());
    engine.snapshot(FINGERPRINT, &[sequence], &mut state).unwrap();
    assert_eq!(mock.allocated() - idle, HEADS * 100 * ROW);

    engine.rewind(sequence, 70).unwrap();
    mock.take_counts();
    engine.snapshot(FINGERPRINT, &[sequence], &mut state).unwrap();
    assert_eq!(mock.take_counts().allocations, 0);
    drop(state);
    assert_eq!(mock.allocated(), idle);
}

#[test]
fn state_moves_between_devices_and_page_layouts() {
    for medium in MEDIA {
        let (folder, mut state) = (tempfile::tempdir().unwrap(), SavedState::default());
        let (engine, sequence) = fragmented(&Mock::new(), 500);
        medium.save(&engine, &[sequence], folder.path(), &mut state);
        drop(engine);
        for mut other in [reference(500, 1), TINY.engine(Mock::new(), options(700, 2))] {
            let restored = other.restore_all(FINGERPRINT, &state).unwrap();
            assert!(file_of(&other, &restored) == noise_file(1, 500), "{medium:?}");
        }
    }
}

#[test]
fn sequences_that_shared_pages_fit_again() {
    for medium in MEDIA {
        let (folder, mut state) = (tempfile::tempdir().unwrap(), SavedState::default());
        // Seven pages hold what would take fourteen with nothing shared.
        let mut engine = reference(128, 4);
        let short = start(&mut engine, &TINY.prompt(0, 110));
        let [long, branch, twig] = [(); 3].map(|()| engine.fork(short).unwrap());
        engine.rewind(short, 100).unwrap();
        engine.rewind(branch, 40).unwrap();
        feed(&mut engine, branch, &TINY.prompt(1, 70), Logits::None);
        engine.remove(twig).unwrap();
        let twig = engine.fork(branch).unwrap();
        engine.rewind(twig, 64).unwrap();
        assert_eq!(engine.free_pages(), 0);

        let saved = [short, twig, long, branch];
        let each = saved.map(|sequence| file_of(&engine, &[sequence]));
        medium.save(&engine, &saved, folder.path(), &mut state);
        assert_eq!(state.bytes(), HEADS * (110 + 78) * ROW);
        for mut engine in [engine, reference(128, 4)] {
            let restored = engine.restore_all(FINGERPRINT, &state).unwrap();
            assert_eq!((engine.sequences(), engine.free_pages()), (restored.clone(), 0));
            assert!(restored.iter().map(|&sequence| file_of(&engine, &[sequence])).eq(each.clone()));
        }
    }
}
