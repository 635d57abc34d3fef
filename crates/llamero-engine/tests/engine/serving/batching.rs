//! What shares a batch, and who waits or gives way.

use llamero_engine::{End, Options};
use llamero_models::Pooling;

use super::client::{Request, Wish, embedding, reply};
use super::rig::{DENSE, KINDS, Rig, cpu, in_memory};
use crate::common::TINY;
use crate::common::toy::Toy;
use crate::support::{FINGERPRINT, options};

const POOLINGS: [Option<Pooling>; 4] = [None, Some(Pooling::Mean), Some(Pooling::First), Some(Pooling::Last)];

#[test]
fn different_requests_share_batches_and_keep_their_bits() {
    for layers in KINDS {
        let mut rig = Rig::new(layers, 2048, 16);
        rig.run_all::<16>(std::array::from_fn(|at| reply(&TINY.prompt(at as u64, 1 + 7 * at), 30)));
        let status = rig.status();
        assert_eq!(status.generated_tokens, 16 * 30);
        assert!(status.batches < 16 * 30 / 4, "{status:?}");
        rig.check_no_page_leaks();
    }
}

#[test]
fn of_two_requests_that_fit_only_one_at_a_time_one_waits() {
    for layers in KINDS {
        let mut rig = Rig::new(layers, 256, 2);
        let [first, second] = [1, 2].map(|seed| rig.submit(reply(&TINY.prompt(seed, 200), 20)));
        // This one would fit, but may not keep the second waiting.
        let third = rig.submit(reply(&[5], 1));
        rig.tick(10);
        assert_eq!((rig.status().running(), rig.status().queued), (1, 2));
        rig.settle();
        [first, second, third].iter().for_each(|client| rig.check(client));
        assert_eq!((rig.status().preemptions, rig.status().prompt_tokens), (0, 401));
    }
}

#[test]
fn replies_that_outgrow_the_cache_go_on_later_with_the_same_bits() {
    for (layers, memory) in KINDS.into_iter().flat_map(|layers| [(layers, 0), (layers, u64::MAX)]) {
        let mut rig = Rig::with_store(layers, 256, 3, &in_memory(memory));
        rig.run_all([1, 2, 3].map(|seed| reply(&TINY.prompt(seed, 70), 150)));
        let status = rig.status();
        assert!(status.preemptions >= 2, "{status:?}");
        // With a store, nothing is computed twice.
        assert_eq!(status.prompt_tokens == 3 * 70, memory > 0, "{status:?}");
        assert_eq!((status.generated_tokens, status.cached_tokens), (3 * 150, 0));
        rig.check_no_page_leaks();
    }
}

#[test]
fn a_job_that_is_set_aside_in_its_prompt_reports_no_row_twice() {
    for layers in KINDS {
        for wish in [Wish::Reply { tokens: 2, scores_prompt: true }, Wish::Embedding(None)] {
            // The stream has 3 of 9 pages, and takes a fourth before the prompt has its sixth.
            let mut rig = Rig::new(layers, 256, 2);
            let stream = rig.submit(reply(&TINY.prompt(1, 94), 40));
            while stream.tokens().is_empty() {
                rig.tick(1);
            }
            rig.run_all([Request { wish, ..reply(&TINY.prompt(2, 190), 0) }]);
            rig.check(&stream);
            assert_eq!(rig.status().preemptions, 1);
        }
    }
}

#[test]
fn one_request_may_use_the_whole_cache() {
    for layers in KINDS {
        let mut rig = Rig::new(layers, 128, 4);
        rig.run_all([1, 2, 3].map(|seed| reply(&TINY.prompt(seed, 40), 5)));
        for (len, generated) in [(100, 29), (128, 1)] {
            let client = rig.run(reply(&TINY.prompt(len, len as usize), usize::MAX));
            assert_eq!((client.transcript().end, client.tokens().len()), (Some(End::ContextFull), generated));
        }
    }
}

#[test]
fn streams_get_a_token_in_every_batch_while_a_long_prompt_is_read() {
    for layers in KINDS {
        let mut rig = Rig::new(layers, 1024, 3);
        // The long prompt is older than one of the streams.
        let early = rig.submit(reply(&[4, 5], 40));
        let long = rig.submit(reply(&TINY.prompt(0, 600), 1));
        let late = rig.submit(reply(&[6], 40));
        while early.tokens().is_empty() {
            rig.tick(1);
        }
        let counts = |rig: &Rig| [early.tokens().len(), late.tokens().len(), rig.status().batches as usize];
        while long.conclusion().is_none() {
            let before = counts(&rig);
            rig.tick(1);
            assert_eq!(counts(&rig), before.map(|count| count + 1));
        }
        assert!(early.tokens().len() >= 600 / 64);
        rig.settle();
        [early, long, late].iter().for_each(|client| rig.check(client));
    }
}

#[test]
fn a_client_that_leaves_costs_no_further_batch() {
    for ticks in [1, 12] {
        let mut rig = Rig::new(DENSE, 1024, 1);
        let [running, queued] = [1, 2].map(|seed| rig.submit(reply(&TINY.prompt(seed, 500), 100)));
        rig.tick(ticks);
        let before = rig.status();
        assert_eq!((before.running(), before.queued, running.tokens().is_empty()), (1, 1, ticks == 1));
        running.leave();
        queued.leave();
        rig.tick(1);
        assert!(!rig.scheduler.has_work());
        assert_eq!((rig.status().batches, rig.status().queued), (before.batches, 0));
        // A client that tries again finds what was computed for it.
        assert_eq!(rig.cached(running.request), (64 * ticks).min(499));
        rig.check_no_page_leaks();
    }
}

#[test]
fn a_job_for_a_busy_slot_waits_and_lets_others_pass() {
    let mut rig = Rig::new(DENSE, 256, 2);
    let requests = [reply(&[4], 20).in_slot(1), reply(&[5], 1).in_slot(1), reply(&[6], 1)];
    let clients = requests.map(|request| rig.submit(request));
    rig.tick(2);
    assert_eq!(clients.each_ref().map(|client| client.conclusion().is_some()), [false, false, true]);
    rig.settle();
    assert_eq!(clients.map(|client| client.usage().slot), [1, 1, 0]);
}

#[test]
fn a_prompt_is_scored_whole_even_if_it_is_cached() {
    for layers in KINDS {
        let (mut rig, prompt) = (Rig::new(layers, 256, 2), TINY.prompt(0, 200));
        for tokens in [0, 3] {
            let client =
                rig.run(Request { wish: Wish::Reply { tokens, scores_prompt: true }, ..reply(&prompt, 0) });
            assert_eq!((client.transcript().scores.len(), client.tokens().len()), (199, tokens));
        }
    }
}

#[test]
fn prompts_that_are_scored_together_share_a_few_rows_of_logits() {
    let (backend, wish) = (cpu(), Wish::Reply { tokens: 0, scores_prompt: true });
    let roomy = Options { max_batch: 512, ..options(1024, 4) };
    let mut rig = Rig::of(Toy::new(DENSE, &*backend), backend, roomy, FINGERPRINT, &in_memory(0));
    let clients = [1, 2, 3, 4].map(|seed| rig.submit(Request { wish, ..reply(&TINY.prompt(seed, 200), 0) }));
    rig.tick(1);
    assert_eq!(clients.each_ref().map(|client| client.transcript().scores.len()), [64, 1, 1, 1]);
    rig.settle();
    clients.iter().for_each(|client| rig.check(client));
}

#[test]
fn texts_longer_than_a_batch_are_embedded_beside_a_stream() {
    for layers in KINDS {
        let (mut rig, text) = (Rig::new(layers, 1024, 3), TINY.prompt(0, 300));
        let stream = rig.submit(reply(&text[..100], 40));
        rig.run_all(POOLINGS.map(|pooling| embedding(&text, pooling)));
        rig.check(&stream);
    }
}

#[test]
fn an_encoder_reads_each_text_whole_and_reuses_nothing() {
    let backend = cpu();
    let mut toy = Toy::new(DENSE, &*backend);
    (toy.spec.is_causal, toy.spec.has_fixed_context) = (false, true);
    let mut rig = Rig::of(toy, backend, options(1000, 3), FINGERPRINT, &in_memory(u64::MAX));
    let text = TINY.prompt(0, 101);
    for pooling in POOLINGS {
        rig.run_all([100, 70, 1, 100, 20, 90].map(|len| embedding(&text[..len], pooling)));
    }
    assert_eq!((rig.status().cached_tokens, rig.status().memory_bytes), (0, 0));
    assert_eq!(
        rig.submit(embedding(&text, None)).failure(),
        "the prompt has 101 tokens, but the context holds only 100"
    );
    assert!(rig.submit(reply(&[4], 1)).failure().contains("cannot generate text"));
    rig.check_no_page_leaks();
}
