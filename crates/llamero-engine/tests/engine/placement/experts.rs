//! Placing the tiny models of real families: experts, windows and recurrent state, on mocks.

use std::path::Path;
use std::sync::Arc;

use llamero_engine::placement::{Gpu, Proposal, Request, Site, WallClock};
use llamero_engine::{Logits, Options};
use llamero_models::checkpoint::{Checkpoint, OpenOptions};
use llamero_tensor::Reference;
use llamero_tensor::mock::Mock;

use super::{gpu, open};
use crate::common::feed;

fn family(name: &str) -> Checkpoint {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../llamero-models/tests/fixtures/families");
    Checkpoint::open(&folder.join(name), OpenOptions::default()).unwrap()
}

/// The plan for a card that `change` describes, and the bits of a prompt's logits under it.
fn run(checkpoint: &Checkpoint, change: impl FnOnce(&mut Request<'_>)) -> (Proposal, Vec<u32>) {
    let (mock, options) = (Mock::new(), Options { max_batch: 24, ..Options::new(64) });
    let gpus = vec![gpu(mock.clone(), 1 << 30)];
    let mut request = Request { gpus, ..Request::new(checkpoint, Arc::new(Reference::new()), options) };
    change(&mut request);
    let (proposal, mut engine) = open(&request, &WallClock).unwrap();
    let (sequence, tokens) = (engine.add_sequence().unwrap(), Vec::from_iter((0..40).map(|i| i * 7 % 40)));
    let bits = feed(&mut engine, sequence, &tokens, Logits::All);
    assert_eq!(
        proposal.footprints.get(&Site::Gpu(0)).map_or(0, |used| used.total()),
        mock.allocated() as u64
    );
    (proposal, bits)
}

#[test]
fn every_placement_of_a_hybrid_gives_the_same_bits() {
    for name in ["qwen35moe", "gemma4", "gpt-oss"] {
        let checkpoint = family(name);
        let expected = run(&checkpoint, |request| request.layers = Some(0)).1;
        for (layers, host_experts, offload_state) in [(2, 0, true), (9, 0, true), (9, 1, true), (9, 9, false)]
        {
            let (_, bits) = run(&checkpoint, |request| {
                (request.layers, request.host_experts) = (Some(layers), Some(host_experts));
                request.offload_state = offload_state;
            });
            assert!(bits == expected, "{name}, {layers} layers, {host_experts} blocks of experts");
        }
    }
}

#[test]
fn experts_leave_a_small_card_before_anything_dense() {
    // By hand: in each of two blocks, four experts have three bf16 matrices of 32 by 32, with biases in f32.
    const BLOCK_BYTES: u64 = 4 * 3 * (32 * 32 * 2 + 32 * 4);
    let checkpoint = family("gpt-oss");
    let on_card =
        |blocks| run(&checkpoint, |request| request.host_experts = Some(blocks)).0.footprints[&Site::Gpu(0)];
    let needs = [0, 1, 2].map(on_card);
    assert_eq!(needs.map(|need| needs[0].weights - need.weights), [0, BLOCK_BYTES, 2 * BLOCK_BYTES]);

    for need in needs {
        let limited = |request: &mut Request<'_>| {
            let card = request.gpus.remove(0);
            request.gpus.push(Gpu { limit: Some(need.total()), ..card });
        };
        let (proposal, _) = run(&checkpoint, limited);
        assert_eq!(
            (proposal.assignment.gpu_layers(), proposal.footprints[&Site::Gpu(0)].weights),
            (3, need.weights)
        );
    }
}
