//! Planning a 7B model by memory.

use llamero_engine::Options;
use llamero_engine::placement::{Gpu, Offload, Request, Site};
use llamero_models::checkpoint::Checkpoint;

use super::scripted::{CARD, CPU, Script, Scripted, Stopwatch, seven_b};
use super::{MIB, gpu, open};

const LIMIT: u64 = 3434 * MIB;

fn request<'a>(checkpoint: &'a Checkpoint, context: usize, budgets: &[u64]) -> Request<'a> {
    let clock = Stopwatch::default();
    let card =
        |&budget: &u64| gpu(Scripted::new("card", Script { capacity: budget, ..CARD }, &clock), budget);
    let host = Scripted::new("CPU", CPU, &clock);
    Request {
        gpus: budgets.iter().map(card).collect(),
        ..Request::new(checkpoint, host, Options::new(context))
    }
}

#[test]
fn a_small_card_is_filled_to_its_limit_and_no_further() {
    // By hand: a block has 202,375,168 weights and two norms, and the head 131,072,000 and one norm, in Q6_K when the
    // blocks are Q4_0. Each block keeps 16 KiB for a token.
    let cases = [("f16", 404_783_104, 262_160_384, 8), ("q4_0", 113_868_800, 107_536_384, 24)];
    for (weights, block_bytes, head_bytes, expected) in cases {
        let (checkpoint, clock) = (seven_b(weights), Stopwatch::default());
        let card = Scripted::new("card", Script { capacity: LIMIT, ..CARD }, &clock);
        let mut request = request(&checkpoint, 2048, &[]);
        request.gpus = vec![Gpu { limit: Some(LIMIT), ..gpu(card.clone(), 4096 * MIB) }];

        let (proposal, engine) = open(&request, &clock).unwrap();
        let (footprint, blocks) = (proposal.footprints[&Site::Gpu(0)], expected as u64 - 1);
        assert_eq!(proposal.assignment.gpu_layers(), expected, "{proposal:?}");
        assert_eq!(proposal.warnings, [""; 0]);
        assert_eq!(
            (footprint.weights, footprint.state),
            (head_bytes + blocks * block_bytes, blocks * 32 * MIB)
        );
        assert_eq!(footprint.total(), card.allocated());
        drop(engine);

        // The planner refuses one more, and so does the card when the planner does not know its limit.
        request.layers = Some(expected + 1);
        let refusal = open(&request, &clock).err().unwrap().to_string();
        assert!(refusal.contains("its limit is 3434 MiB"), "{refusal}");
        request.gpus[0].limit = None;
        let refusal = open(&request, &clock).err().unwrap().to_string();
        assert!(refusal.contains("cannot allocate"), "{refusal}");
    }
}

#[test]
fn the_margin_scales_with_the_card() {
    let room = |budget| gpu(Scripted::new("card", CARD, &Stopwatch::default()), budget * MIB).room() / MIB;
    assert_eq!([512, 4096, 81_920].map(room), [480, 3840, 80_896]);
}

#[test]
fn only_a_context_that_was_not_set_gives_way_to_layers() {
    let checkpoint = seven_b("q4_0");
    let plan = |budget, context_may_shrink| {
        let proposal =
            Request { context_may_shrink, ..request(&checkpoint, 32_768, &[budget * MIB]) }.plan().unwrap();
        (proposal.assignment.gpu_layers(), proposal.options.context)
    };
    assert_eq!(plan(24_576, true), (33, 32_768));
    // 7,680 MiB, less 3,648 of weights and about 60 of scratch, at half a MiB for a token.
    assert_eq!(plan(8192, true), (33, 7936));
    assert_eq!(plan(8192, false), (13, 32_768));
    assert_eq!(plan(4096, true), (22, 4096));
}

#[test]
fn a_context_that_was_not_set_makes_room_for_the_layers_that_were() {
    let checkpoint = seven_b("q4_0");
    let context = |budget, layers, remembered: Option<usize>| {
        let remembered = remembered.map(|layers| Offload { layers, host_experts: 0 });
        let request = request(&checkpoint, 32_768, &[budget * MIB]);
        let proposal = Request { context_may_shrink: true, layers, remembered, ..request }.plan().unwrap();
        assert_eq!(proposal.assignment.gpu_layers(), 33);
        proposal.options.context
    };
    // 4,800 MiB, less 3,648 of weights and about 60 of scratch, at half a MiB for a token.
    assert_eq!([context(5120, Some(33), None), context(5120, None, Some(33))], [2048; 2]);
    assert_eq!(context(3072, Some(33), None), 4096);
}

#[test]
fn weights_stay_in_their_file_if_a_copy_would_leave_no_room_for_state() {
    let checkpoint = seven_b("q4_0");
    let plan = |available: u64, is_mapped| {
        let (host_memory, request) = (Some(available * MIB), request(&checkpoint, 4096, &[]));
        let proposal =
            Request { context_may_shrink: true, host_memory, is_mapped, ..request }.plan().unwrap();
        (proposal.is_resident, proposal.options.context)
    };
    // The weights take 3,648 MiB. Three quarters of the room, less 256 MiB, go to state at half a MiB for a token.
    assert_eq!(plan(4000, true), (false, 2304));
    assert_eq!(plan(4000, false), (true, 256));
    assert_eq!(plan(5500, true), (true, 2048));
}

#[test]
fn a_failed_allocation_is_retried_with_the_most_layers_that_work() {
    let (checkpoint, clock) = (seven_b("q4_0"), Stopwatch::default());
    let honest = request(&checkpoint, 2048, &[2000 * MIB]);
    let mut most = honest.clone();
    most.gpus[0].limit = Some(2000 * MIB);
    let mut boastful = honest.clone();
    boastful.gpus[0].budget = 4096 * MIB;

    let (proposal, _) = open(&boastful, &clock).unwrap();
    assert_eq!(proposal.assignment, most.plan().unwrap().assignment);
    assert!(
        matches!(&proposal.warnings[..], [only] if only.contains("an allocation failed")),
        "{proposal:?}"
    );
}

#[test]
fn several_cards_share_the_layers() {
    let checkpoint = seven_b("q4_0");
    let counts = |request: &Request<'_>| {
        let (proposal, _) = open(request, &Stopwatch::default()).unwrap();
        assert!(proposal.assignment.layers().is_sorted_by_key(|&site| (site != Site::Host, site)));
        [0, 1].map(|gpu| proposal.assignment.layers_at(Site::Gpu(gpu)))
    };
    let roomy = request(&checkpoint, 512, &[8192 * MIB, 4096 * MIB]);
    assert_eq!(counts(&roomy), [22, 11]);
    assert_eq!(counts(&Request { split: Some(vec![1.0, 3.0]), ..roomy.clone() }), [9, 24]);
    assert_eq!(counts(&Request { split: Some(vec![0.0, 1.0]), layers: Some(5), ..roomy }), [0, 5]);
    // In proportion the small card would get three layers of 117 MiB. Beside the embedding and its scratch it has
    // room for one.
    assert_eq!(counts(&request(&checkpoint, 512, &[300 * MIB, 4200 * MIB])), [1, 32]);
}

#[test]
fn memory_that_is_shared_with_the_host_counts_once() {
    let checkpoint = seven_b("q4_0");
    let layers = |shares_host_memory, host_memory: u64| {
        let mut request = request(&checkpoint, 512, &[8192 * MIB]);
        request.gpus[0].shares_host_memory = shares_host_memory;
        request.host_memory = Some(host_memory * MIB);
        let proposal = request.plan().unwrap();
        (proposal.assignment.gpu_layers(), proposal.host_weights / MIB)
    };
    assert_eq!(layers(false, 3000), (33, 0));
    assert_eq!(layers(true, 4500), (33, 3647));
    assert_eq!(layers(true, 3000), (0, 3647));
}

#[test]
fn a_remembered_number_is_taken_while_it_fits() {
    let checkpoint = seven_b("q4_0");
    let layers = |remembered: Option<usize>| {
        let remembered = remembered.map(|layers| Offload { layers, host_experts: 0 });
        Request { remembered, ..request(&checkpoint, 2048, &[4096 * MIB]) }
            .plan()
            .unwrap()
            .assignment
            .gpu_layers()
    };
    // With the margin 27 fit, and without it 28.
    assert_eq!([None, Some(0), Some(3), Some(28), Some(29), Some(999)].map(layers), [27, 0, 3, 28, 27, 27]);
}
