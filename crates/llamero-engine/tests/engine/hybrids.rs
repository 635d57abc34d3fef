//! Sliding windows and recurrent layers: their memory, their checkpoints, and their part of a state file.

use std::sync::Arc;

use llamero_engine::{CHECKPOINT_SPREAD, Chunk, Engine, Logits, Options, SavedState, SequenceId};
use llamero_models::StateShape;
use llamero_tensor::Reference;
use llamero_tensor::mock::{Call, Mock};

use crate::common::toy::{FULL, HYBRID, RECURRENT, SLIDING, Toy, WINDOWED, attention};
use crate::common::{TINY, feed, start};
use crate::support::*;

fn toy(layers: &[StateShape], options: Options) -> Engine {
    Toy::engine(layers, Arc::new(Reference::new()), options)
}

/// A sequence of `tokens` with a checkpoint at each of `stops`.
fn start_with(engine: &mut Engine, tokens: &[u32], stops: &[usize]) -> SequenceId {
    let (sequence, mut held) = (engine.add_sequence().unwrap(), 0);
    for &stop in stops {
        feed(engine, sequence, &tokens[std::mem::replace(&mut held, stop)..stop], Logits::None);
        engine.checkpoint(sequence).unwrap();
    }
    feed(engine, sequence, &tokens[held..], Logits::None);
    sequence
}

#[test]
fn a_long_context_costs_only_the_full_layers_more() {
    let bytes = |layer, options: Options| {
        let model = Toy::new(&[layer], &Reference::new());
        options.state_bytes(&model.spec, |_| true).unwrap()
    };
    let (long, window) = (Options::new(1 << 17), attention(Some(512)));
    assert_eq!(bytes(FULL, long), (1 << 17) * 2 * ROW as u64);
    assert_eq!(bytes(window, long), bytes(window, Options::new(8192)));
    assert!(bytes(window, long) <= 5 * 512 * 2 * ROW as u64);
    assert_eq!(bytes(window, Options::new(1024)), bytes(FULL, Options::new(1024)));
    // Four checkpoints, the end, and the slot that a step writes.
    assert_eq!(bytes(RECURRENT, long), 6 * (32 * 3 + 16 * 16 * 2) * 4);
}

#[test]
fn recurrent_state_goes_back_to_the_latest_checkpoints() {
    let mut engine = toy(HYBRID, Options { checkpoints: 2, ..options(200, 1) });
    let sequence = start_with(&mut engine, &TINY.prompt(0, 100), &[10, 50, 70]);
    let reached = [200, 100, 99, 70, 69, 49].map(|len| engine.reachable(sequence, len).unwrap());
    assert_eq!(reached, [100, 100, 70, 70, 50, 0]);
}

#[test]
fn a_window_goes_back_a_little_way_or_to_a_checkpoint_however_old() {
    let (mut engine, tokens) = (toy(SLIDING, options(1000, 1)), TINY.prompt(0, 1000));
    let stops = [100, 100 + CHECKPOINT_SPREAD];
    let sequence = start_with(&mut engine, &tokens, &stops);
    let reached = [999, 968, stops[1], stops[0], 30].map(|len| engine.reachable(sequence, len).unwrap());
    assert_eq!(reached, [999, 968, stops[1], stops[0], 0]);
    assert!((stops[1]..500).contains(&engine.reachable(sequence, 600).unwrap()));
}

#[test]
fn released_pages_and_rewinds_change_no_bit() {
    for layers in [SLIDING, HYBRID] {
        // One pass over a context that holds every page is the naive way.
        let (mut whole, tokens) =
            (toy(layers, Options { max_batch: 900, ..Options::new(900) }), TINY.prompt(1, 900));
        let sequence = whole.add_sequence().unwrap();
        let expected = feed(&mut whole, sequence, &tokens, Logits::All);

        let mut engine = toy(layers, options(900, 1));
        let sequence = start_with(&mut engine, &[&tokens[..300], &TINY.prompt(2, 600)].concat(), &[290]);
        assert_eq!(engine.rewind(sequence, 290).unwrap(), 290);
        assert!(
            feed(&mut engine, sequence, &tokens[290..], Logits::All) == expected[290 * TINY.vocabulary..]
        );
    }
}

#[test]
fn a_failure_in_any_pass_leaves_every_byte() {
    let (mock, added) = (Mock::new(), TINY.prompt(3, 260));
    let mut engine = Toy::engine(HYBRID, mock.clone(), Options { checkpoints: 1, ..options(1000, 2) });
    let parent = start_with(&mut engine, &TINY.prompt(2, 45), &[37]);
    let fork = engine.fork(parent).unwrap();
    engine.rewind(fork, 37).unwrap();
    let before = everything(&engine);
    let chunks = [(fork, &added[..2]), (parent, &added[..])].map(|(sequence, tokens)| Chunk {
        sequence,
        tokens,
        logits: Logits::Last,
    });
    for (call, after) in
        [(Call::Copy, 0), (Call::Download, 1), (Call::Run, 0), (Call::Run, 1), (Call::Run, 4)]
    {
        mock.fail(call, after);
        assert!(engine.evaluate(&chunks, |_, _| ()).is_err(), "{call:?} after {after}");
        assert!(everything(&engine) == before, "{call:?} after {after}");
    }
}

#[test]
fn a_restore_that_fails_late_gives_back_the_slots_and_windows_it_took() {
    let (mut engine, folder) =
        (toy(HYBRID, Options { checkpoints: 1, ..options(64, 1) }), tempfile::tempdir().unwrap());
    let other = start_with(&mut engine, &TINY.prompt(0, 64), &[20]);
    let mut file = file_of(&engine, &[other]);
    engine.remove(other).unwrap();
    let sequence = start_with(&mut engine, &TINY.prompt(1, 60), &[30]);
    let before = everything(&engine);
    *file.last_mut().unwrap() ^= 1;
    let state = open(&folder.path().join("state"), &file).unwrap();
    assert!(engine.restore(FINGERPRINT, &state, 0, None, sequence).is_err());
    assert!(everything(&engine) == before);
}

#[test]
fn saved_checkpoints_serve_sessions_of_other_sizes() {
    let (mut source, tokens) = (toy(HYBRID, options(800, 1)), TINY.prompt(0, 700));
    let saved = start_with(&mut source, &tokens, &[90, 150, 200]);
    for medium in MEDIA {
        let (folder, mut state) = (tempfile::tempdir().unwrap(), SavedState::default());
        medium.save(&source, &[saved], folder.path(), &mut state);
        let mut engine = toy(HYBRID, Options { checkpoints: 0, ..options(200, 1) });
        let fresh = start(&mut engine, &tokens[..150]);
        let expected = feed(&mut engine, fresh, &[1], Logits::Last);
        assert_eq!(engine.restore(FINGERPRINT, &state, 0, Some(199), fresh).unwrap(), 150);
        assert_eq!(feed(&mut engine, fresh, &[1], Logits::Last), expected);
    }
}

/// A file for a windowed and a recurrent layer. Each row is filled with its position, or the length that it ends.
fn marked_file(len: u64, checkpoints: &[u64], groups: &[u64]) -> Vec<u8> {
    let kept = [&[checkpoints.len() as u64], checkpoints, &[groups.len() as u64], groups].concat();
    let header = [
        section(b"MODL", &[FINGERPRINT], &[]),
        section(b"SEQN", &[0, 0], &vec![1; len as usize]),
        section(b"KEPT", &kept, &[]),
        section(b"WIND", &[1, 1, 32, 1, 32, 40], &[]),
        section(b"RECR", &[32, 3, 16, 16, 2], &[]),
    ];
    let positions = Vec::from_iter((0..len).filter(|position| groups.contains(&(position / 32))));
    let stops = Vec::from_iter((1..=len).filter(|stop| *stop == len || checkpoints.contains(stop)));
    let sheets = [(&positions, ROW), (&positions, ROW), (&stops, 32 * 3 * 4), (&stops, 16 * 16 * 2 * 4)];
    let rows = sheets
        .into_iter()
        .flat_map(|(marks, size)| marks.iter().flat_map(move |&mark| vec![mark as u8; size]));
    seal(&header.concat(), &Vec::from_iter(rows))
}

#[test]
fn files_follow_the_format() {
    let (mut engine, folder) = (toy(&[WINDOWED, RECURRENT], options(256, 1)), tempfile::tempdir().unwrap());
    let (path, file) = (folder.path().join("state"), marked_file(230, &[40, 80], &[0, 1, 2, 5, 6, 7]));
    let sequence = start_from(&mut engine, &file);
    assert!(file_of(&engine, &[sequence]) == file);
    assert_eq!(
        engine.restore(FINGERPRINT, &open(&path, &file).unwrap(), 0, Some(229), sequence).unwrap(),
        80
    );
    assert!(file_of(&engine, &[sequence]) == marked_file(80, &[40, 80], &[0, 1, 2]));

    let wrong: [(&[u64], &[u64]); 6] =
        [(&[], &[2]), (&[50], &[1, 2]), (&[81], &[1, 2]), (&[0], &[1, 2]), (&[], &[2, 1]), (&[], &[1, 2, 3])];
    for (checkpoints, groups) in wrong {
        let error = open(&path, &marked_file(80, checkpoints, groups)).unwrap_err();
        assert!(error.to_string().ends_with("its header is malformed"), "{error}");
    }
}
