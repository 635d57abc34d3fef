//! Choosing by speed. The planner learns about scripted devices only by measuring them, and is judged against running
//! every number of layers on them.

use std::sync::Arc;

use llamero_engine::placement::{Clock, Factor, Gpu, Proposal, Rates, Request, Site};
use llamero_engine::{Chunk, Engine, Logits, Options};
use llamero_models::checkpoint::Checkpoint;
use llamero_tensor::{Backend, DType};

use super::scripted::{CARD, CPU, Paging, Script, Scripted, Stopwatch, seven_b};
use super::{MIB, gpu, open};

const CONTEXT: usize = 512;
const LIMIT: u64 = 3434 * MIB;

fn request<'a>(checkpoint: &'a Checkpoint, cards: &[Script], clock: &Stopwatch) -> Request<'a> {
    let dtype = checkpoint.info("blk.0.ffn_up.weight").unwrap().dtype;
    let measured = |script| {
        let backend: Arc<dyn Backend> = Scripted::new("card", script, clock);
        (Some(Rates::measure(&backend, dtype, 32 * MIB, clock).unwrap()), backend)
    };
    let card = |&script: &Script| {
        let (rates, backend) = measured(script);
        Gpu { rates, limit: Some(script.capacity), ..gpu(backend, script.capacity) }
    };
    let (host_rates, host) = measured(CPU);
    Request {
        host_rates,
        gpus: cards.iter().map(card).collect(),
        ..Request::new(checkpoint, host, Options::new(CONTEXT))
    }
}

fn seconds(engine: &mut Engine, tokens: usize, clock: &Stopwatch) -> f64 {
    let (sequence, start) = (engine.add_sequence().unwrap(), clock.now());
    engine.step(&[Chunk { sequence, tokens: &vec![0; tokens], logits: Logits::Last }]).unwrap();
    engine.remove(sequence).unwrap();
    (clock.now() - start).as_secs_f64()
}

/// Checks that the automatic choice generates within 5% of the best number of layers. Returns both.
fn compare(weights: &str, card: Script) -> (Proposal, usize) {
    let (checkpoint, clock) = (seven_b(weights), Stopwatch::default());
    let request = request(&checkpoint, &[Script { capacity: card.capacity.min(LIMIT), ..card }], &clock);
    compare_with_hand(&request, &clock)
}

fn compare_with_hand(request: &Request<'_>, clock: &Stopwatch) -> (Proposal, usize) {
    let run = |request: &Request<'_>| {
        let (proposal, mut engine) = open(request, clock).ok()?;
        Some((seconds(&mut engine, 1, clock), proposal))
    };
    let (time, proposal) = run(request).unwrap();
    let fixed =
        Request { options: proposal.options, context_may_shrink: false, is_mapped: false, ..request.clone() };
    let by_hand = (0..=33)
        .map_while(|layers| Some((run(&Request { layers: Some(layers), ..fixed.clone() })?.0, layers)));
    let (best_time, best) = by_hand.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    assert!(time <= 1.05 * best_time, "{time} s, against {best_time} s with {best} layers: {proposal:?}");
    (proposal, best)
}

#[test]
fn the_probe_finds_the_scripted_rates() {
    let clock = Stopwatch::default();
    let card: Arc<dyn Backend> = Scripted::new("card", CARD, &clock);
    let rates = Rates::measure(&card, DType::F16, 32 * MIB, &clock).unwrap();
    // The script adds the time to read a weight's two bytes to that of multiplying it, here by 1 and by 256 tokens.
    let per_weight = |tokens: f64| 2.0 / CARD.read + tokens / CARD.multiply;
    for (found, scripted) in [
        (rates.read_bytes, 2.0 / per_weight(1.0)),
        (rates.multiplications, 256.0 / per_weight(256.0)),
        (rates.transfer_bytes, CARD.bus),
        (rates.round_trip_seconds, 2.0 * CARD.latency),
    ] {
        assert!((found / scripted - 1.0).abs() < 0.03, "{rates:?}");
    }
}

#[test]
fn a_fast_card_is_filled() {
    for weights in ["q4_0", "f16"] {
        let (proposal, best) = compare(weights, CARD);
        assert!(best > 5 && proposal.warnings.is_empty(), "{best}: {proposal:?}");
    }
}

#[test]
fn with_no_flags_the_margin_costs_little() {
    for (weights, budget) in [("q4_0", 3434), ("q4_0", 4096), ("f16", 4096)] {
        let (checkpoint, clock) = (seven_b(weights), Stopwatch::default());
        let mut request = request(&checkpoint, &[Script { capacity: budget * MIB, ..CARD }], &clock);
        (request.gpus[0].limit, request.options.context, request.context_may_shrink) = (None, 4096, true);
        assert_eq!(compare_with_hand(&request, &clock).0.decided_by, Some(Factor::Memory));
    }
}

#[test]
fn a_slow_kernel_for_the_head_is_not_taken_for_paging() {
    let (proposal, best) = compare("q4_0", Script { q6_k_penalty: 5.0, ..CARD });
    assert!(best > 5 && proposal.warnings.is_empty(), "{best}: {proposal:?}");
}

#[test]
fn a_slow_card_is_left_alone() {
    let (proposal, best) = compare("q4_0", Script { read: 8e9, ..CARD });
    assert_eq!((proposal.assignment.gpu_layers(), best), (0, 0));
    assert_eq!(proposal.decided_by, Some(Factor::Speed));
}

#[test]
fn a_card_with_slow_launches_gets_only_the_head() {
    let (proposal, best) = compare("q4_0", Script { launch: 1.2e-3, ..CARD });
    assert_eq!((proposal.assignment.gpu_layers(), best), (1, 1));
}

#[test]
fn a_card_that_pages_is_backed_off_from() {
    for threshold in [300, 1500, 3200] {
        for paging in
            [Paging::Spills, Paging::EvictsOldest, Paging::Thrashes].map(|kind| kind(threshold * MIB))
        {
            let (proposal, _) = compare("q4_0", Script { paging, ..CARD });
            assert!(
                matches!(&proposal.warnings[..], [only] if only.contains("pages")),
                "{paging:?}: {proposal:?}"
            );
        }
    }
}

#[test]
fn prompts_borrow_the_card_only_where_that_is_faster() {
    let checkpoint = seven_b("q4_0");
    let prompt = |card, is_mapped| {
        let clock = Stopwatch::default();
        let request = Request { layers: Some(4), is_mapped, ..request(&checkpoint, &[card], &clock) };
        let (proposal, mut engine) = open(&request, &clock).unwrap();
        (proposal.assignment.borrowing, [1, 512].map(|tokens| seconds(&mut engine, tokens, &clock)))
    };
    let ((borrowing, [token, batch]), (_, [plain_token, plain_batch])) =
        (prompt(CARD, true), prompt(CARD, false));
    assert!(borrowing.is_some() && batch < plain_batch / 4.0, "{batch} against {plain_batch}");
    assert!((token / plain_token - 1.0).abs() < 1e-6);
    assert_eq!(prompt(Script { bus: 1e8, ..CARD }, true).0, None);
}

#[test]
fn nothing_is_borrowed_from_a_file_that_cannot_stay_cached() {
    let checkpoint = seven_b("q4_0");
    let request = Request { layers: Some(4), ..request(&checkpoint, &[CARD], &Stopwatch::default()) };
    let borrows = |mebibytes: u64| {
        Request { host_memory: Some(mebibytes * MIB), ..request.clone() }
            .plan()
            .unwrap()
            .assignment
            .borrowing
            .is_some()
    };
    // The host has 3,219 MiB of weights. With the least memory they are not packed, and the file is all there is.
    assert_eq!([3000, 5000, 7000].map(borrows), [true, false, true]);
}

#[test]
fn a_slow_second_card_stays_idle() {
    let (checkpoint, clock) = (seven_b("q4_0"), Stopwatch::default());
    let cards = [Script { capacity: 8192 * MIB, ..CARD }, Script { read: 40e9, ..CARD }];
    let assignment = request(&checkpoint, &cards, &clock).plan().unwrap().assignment;
    assert_eq!([0, 1].map(|gpu| assignment.layers_at(Site::Gpu(gpu))), [33, 0]);
}
