//! One model over several devices. Mocks compute with the reference, so every placement must give its bits.

use std::sync::Arc;

use llamero_engine::placement::{Assignment, Backends, Borrowing, Request, Site, WallClock};
use llamero_engine::{Engine, Logits, Options, SavedState};
use llamero_tensor::mock::{Mock, MockOptions};
use llamero_tensor::{Backend, Op, Reference};

use super::{gpu, open};
use crate::common::{TINY, Tiny, feed, start};
use crate::support::{FINGERPRINT, MEDIA};

/// Its embedding is tied to its head, and a row of logits is larger than any other result.
const MODEL: Tiny = Tiny { layers: 3, vocabulary: 600, ..TINY };
const OPTIONS: Options = Options {
    context: 128,
    max_batch: 24,
    max_sequences: 2,
    checkpoints: 1,
    key_type: llamero_tensor::DType::F16,
    value_type: llamero_tensor::DType::F16,
};

fn spread(assignment: &Assignment, options: Options) -> (Engine, [Arc<Mock>; 2]) {
    let mocks = [Mock::new(), Mock::new()];
    let gpus = mocks.iter().enumerate().map(|(gpu, mock)| (Site::Gpu(gpu), mock.clone() as Arc<dyn Backend>));
    let mut backends: Backends = gpus.filter(|(site, _)| assignment.uses(*site)).collect();
    backends.insert(Site::Host, Arc::new(Reference::new()));
    let model = assignment.load(&MODEL.checkpoint(), &backends).unwrap();
    (Engine::spread(model, backends, assignment, options).unwrap(), mocks)
}

fn assignments() -> Vec<Assignment> {
    let on = |counts: &[usize]| Assignment::new(MODEL.layers, counts);
    let mut all = Vec::from([&[1][..], &[2], &[3], &[4], &[1, 2], &[3, 1]].map(on));
    all.extend([1, 3].map(|layers| on(&[layers]).with_borrowing(Some(Borrowing { min_tokens: 8 }))));
    let (mut host_state, mut overridden) = (on(&[4]), on(&[3]));
    host_state.offload_state = false;
    overridden.overrides.insert("blk.2.ffn_up.weight".to_owned(), Site::Host);
    overridden.overrides.insert("blk.0.attn_k.weight".to_owned(), Site::Gpu(1));
    all.extend([host_state, overridden]);
    all
}

/// Logits of a prompt, of single tokens, and of a fork that shares a partly filled page.
fn exercise(engine: &mut Engine) -> Vec<u32> {
    let (tokens, sequence) = (MODEL.prompt(1, 50), engine.add_sequence().unwrap());
    let mut bits = feed(engine, sequence, &tokens[..45], Logits::All);
    let fork = engine.fork(sequence).unwrap();
    bits.extend(tokens[45..].iter().flat_map(|&token| feed(engine, sequence, &[token], Logits::Last)));
    bits.extend(feed(engine, fork, &tokens[..30], Logits::Last));
    bits
}

fn operations(engine: &Engine) -> Vec<u64> {
    engine.operations().map(|(_, count)| count).collect()
}

#[test]
fn every_placement_gives_the_same_bits_in_the_memory_it_reserved() {
    let expected = exercise(&mut MODEL.engine(Arc::new(Reference::new()), OPTIONS));
    for assignment in assignments() {
        let (mut engine, mocks) = spread(&assignment, OPTIONS);
        mocks.iter().for_each(|mock| _ = mock.take_counts());
        assert!(exercise(&mut engine) == expected, "{assignment:?}");
        assert_eq!(mocks.map(|mock| mock.take_counts().allocations), [0, 0], "{assignment:?}");
    }
}

#[test]
fn planned_bytes_are_the_allocated_bytes() {
    let checkpoint = MODEL.checkpoint();
    for (layers, offload_state) in [(1, true), (3, true), (4, true), (4, false)] {
        let mock = Mock::with_options(MockOptions::default().alignment(256).fused_nodes(2));
        let mut request = Request::new(&checkpoint, Arc::new(Reference::new()), OPTIONS);
        (request.gpus, request.layers, request.offload_state) =
            (vec![gpu(mock.clone(), 1 << 30)], Some(layers), offload_state);
        let (proposal, mut engine) = open(&request, &WallClock).unwrap();
        exercise(&mut engine);
        let footprint = proposal.footprints[&Site::Gpu(0)];
        assert_eq!(footprint.total(), mock.allocated() as u64);
        assert_eq!(footprint.state > 0, layers > 1 && offload_state);
    }
}

#[test]
fn with_all_layers_offloaded_the_host_runs_nothing() {
    let (mut engine, _) = spread(&Assignment::new(MODEL.layers, &[4]), OPTIONS);
    exercise(&mut engine);
    assert!(matches!(operations(&engine)[..], [on_gpu, 0] if on_gpu > 0));
}

#[test]
fn a_token_sends_neither_the_tied_embedding_nor_the_whole_page_table() {
    // Five numbers and one page. With layers on the host, also 32 activations and a rotary table of 32.
    for (layers, bytes_in) in [(1, 128), (3, 24 + 256), (4, 24)] {
        let (mut engine, [mock, _]) = spread(&Assignment::new(MODEL.layers, &[layers]), Options::new(8192));
        let sequence = start(&mut engine, &[1, 2, 3]);
        mock.take_counts();
        feed(&mut engine, sequence, &[4], Logits::Last);
        let counts = mock.take_counts();
        let traffic = (counts.uploads.bytes + counts.copies.bytes, counts.downloads.bytes, counts.runs);
        assert_eq!(traffic, (bytes_in, 4 * MODEL.vocabulary, 1), "{layers} layers");
    }
}

#[test]
fn borrowing_moves_large_batches_only_and_one_layer_at_a_time() {
    let head_only = Assignment::new(MODEL.layers, &[1]);
    let (mut engine, [mock, _]) =
        spread(&head_only.with_borrowing(Some(Borrowing { min_tokens: 8 })), OPTIONS);
    let sequence = engine.add_sequence().unwrap();
    let mut runs = |tokens| {
        mock.take_counts();
        feed(&mut engine, sequence, &MODEL.prompt(1, tokens), Logits::Last);
        mock.take_counts().runs
    };
    // Before each attention, after the last one, and for the head.
    assert_eq!([runs(7), runs(8)], [1, MODEL.layers + 2]);
}

#[test]
fn state_on_the_host_keeps_attention_there() {
    let mut assignment = Assignment::new(MODEL.layers, &[4]);
    assignment.offload_state = false;
    // These queries are larger than the keys, which would otherwise be brought to them.
    let (mut engine, _) = spread(&assignment, Options::new(32));
    let sequence = engine.add_sequence().unwrap();
    feed(&mut engine, sequence, &MODEL.prompt(1, 2), Logits::Last);
    engine.rewind(sequence, 0).unwrap();
    feed(&mut engine, sequence, &MODEL.prompt(1, 32), Logits::Last);
    assert_eq!(operations(&engine)[1], 2 * 3 * MODEL.layers as u64);
}

#[test]
fn an_op_without_a_kernel_runs_on_the_host_with_a_warning() {
    let (checkpoint, mock) = (MODEL.checkpoint(), Mock::new());
    mock.refuse(|node| matches!(node.op, Op::PagedAttention { .. }));
    let gpus = vec![gpu(mock, 1 << 30)];
    let request = Request { gpus, ..Request::new(&checkpoint, Arc::new(Reference::new()), OPTIONS) };
    let (proposal, mut engine) = open(&request, &WallClock).unwrap();
    assert!(matches!(&proposal.warnings[..], [only] if only.contains("PagedAttention")), "{proposal:?}");
    assert!(exercise(&mut engine) == exercise(&mut MODEL.engine(Arc::new(Reference::new()), OPTIONS)));
}

#[test]
fn saved_state_continues_under_any_other_placement() {
    let (tokens, folder) = (MODEL.prompt(2, 40), tempfile::tempdir().unwrap());
    let mut whole = MODEL.engine(Arc::new(Reference::new()), OPTIONS);
    let sequence = start(&mut whole, &tokens[..37]);
    let expected = feed(&mut whole, sequence, &tokens[37..], Logits::All);

    let (assignments, mut state) = (assignments(), SavedState::default());
    for (from, to) in assignments.iter().zip(assignments.iter().cycle().skip(3)) {
        let ((mut saver, _), (mut restorer, _)) = (spread(from, OPTIONS), spread(to, OPTIONS));
        let (saved, restored) = (start(&mut saver, &tokens[..37]), restorer.add_sequence().unwrap());
        for medium in MEDIA {
            medium.save(&saver, &[saved], folder.path(), &mut state);
            restorer.restore(FINGERPRINT, &state, 0, None, restored).unwrap();
            assert!(
                feed(&mut restorer, restored, &tokens[37..], Logits::All) == expected,
                "{medium:?} {from:?}"
            );
        }
    }
}
