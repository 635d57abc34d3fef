//! Prefixes from slots, from the store in memory, and from files that a client names.

use std::fs;

use llamero_engine::sampling::SamplingParams;
use llamero_engine::serving::SlotAction::{Erase, Restore, Save};

use super::client::{Request, reply};
use super::rig::{DENSE, KINDS, Rig, TOKEN_BYTES, cpu, in_memory};
use crate::common::TINY;
use crate::common::toy::Toy;
use crate::support::options;

/// The windows of the toys have long left the start of such a prompt behind.
const LONG: usize = 700;

#[test]
fn a_second_turn_computes_only_its_tail() {
    for layers in KINDS {
        let mut rig = Rig::new(layers, 1024, 2);
        let first = rig.run(reply(&TINY.prompt(0, LONG), 20));
        // The last token of a reply is never evaluated.
        assert_eq!(rig.cached(reply(&first.next_turn(&[4, 5, 6]), 5)), LONG + 19);
        assert_eq!(rig.cached(Request { reuse: false, ..first.request }), 0);
    }
}

#[test]
fn a_turn_that_rewrites_the_end_of_the_last_prompt_goes_back_only_that_far() {
    for layers in KINDS {
        let (mut rig, prompt) = (Rig::new(layers, 2048, 1), TINY.prompt(0, LONG));
        rig.run(reply(&prompt, 600));
        let rewritten = [&prompt[..LONG - 5], &[(prompt[LONG - 5] + 1) % 50; 9]].concat();
        let least = if layers == DENSE { LONG - 5 } else { LONG - 16 };
        assert!((least..=LONG - 5).contains(&rig.cached(reply(&rewritten, 5))));
    }
}

#[test]
fn after_save_and_restore_only_the_tail_is_computed() {
    for layers in KINDS {
        let (mut rig, folder) = (Rig::new(layers, 1024, 2), tempfile::tempdir().unwrap());
        let (path, first) =
            (folder.path().join("slot"), rig.submit(reply(&TINY.prompt(0, LONG), 20).in_slot(1)));
        rig.tick(1);
        // It waits for the reply.
        assert_eq!(rig.command(1, Save(path.clone())).unwrap(), LONG + 19);
        assert_eq!(rig.command(1, Erase).unwrap(), LONG + 19);
        assert_eq!(rig.status().used_pages, 0);

        for mut rig in [rig, Rig::new(layers, 800, 3)] {
            // This must make way.
            rig.run(reply(&TINY.prompt(1, 500), 1).in_slot(1));
            assert_eq!(rig.command(0, Restore(path.clone())).unwrap(), LONG + 19);
            assert_eq!(rig.cached(reply(&first.next_turn(&[4, 5]), 5)), LONG + 19);
            rig.command(0, Restore(path.clone())).unwrap();
            assert!(rig.cached(first.request.clone()) >= LONG - 16);
        }
    }
}

#[test]
fn a_damaged_or_foreign_file_is_an_error_that_leaves_the_slot() {
    for layers in KINDS {
        let (folder, backend) = (tempfile::tempdir().unwrap(), cpu());
        let path = folder.path().join("slot");
        let saved = |mut rig: Rig| {
            rig.run(reply(&TINY.prompt(1, 100), 1));
            rig.command(0, Save(path.clone())).unwrap();
            fs::read(&path).unwrap()
        };
        let foreign = saved(Rig::of(Toy::new(layers, &*backend), backend, options(128, 1), 7, &in_memory(0)));
        let whole = saved(Rig::new(layers, 128, 1));
        let mut flipped = whole.clone();
        flipped[whole.len() - 100] ^= 1;

        let mut rig = Rig::new(layers, 128, 1);
        let first = rig.run(reply(&TINY.prompt(0, 90), 10));
        for (bytes, cause) in [
            (&flipped[..], "a checksum is wrong"),
            (&whole[..whole.len() / 2], "is damaged"),
            (b"some notes", "not a llamero state file"),
            (&foreign, "from another model"),
        ] {
            fs::write(&path, bytes).unwrap();
            let error = rig.command(0, Restore(path.clone())).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
        assert_eq!(rig.cached(reply(&first.next_turn(&[4]), 5)), 99);
    }
}

#[test]
fn eight_equal_requests_at_once_compute_their_prompt_once() {
    for (layers, slots) in KINDS.into_iter().flat_map(|layers| [(layers, 8), (layers, 3)]) {
        // There is no room for a second copy.
        let mut rig = Rig::new(layers, 1024, slots);
        let greedy = SamplingParams { temperature: 0.0, ..Default::default() };
        let request = Request { sampling: greedy, ..reply(&TINY.prompt(0, LONG), 10) };
        let clients = rig.run_all([(); 8].map(|()| request.clone()));
        assert!(clients.iter().all(|client| client.transcript() == clients[0].transcript()));
        // Each needs the logits of the last token.
        assert_eq!((rig.status().prompt_tokens, rig.status().preemptions), (LONG as u64 + 7, 0));
        rig.check_no_page_leaks();
    }
}

#[test]
fn questions_that_arrive_together_share_the_text_before_them() {
    for layers in KINDS {
        let (mut rig, text) = (Rig::new(layers, 2048, 4), TINY.prompt(0, 333));
        let clients = rig.run_all([4, 5, 6, 7].map(|token| reply(&[&text[..], &[token; 300]].concat(), 3)));
        assert_eq!(clients.map(|client| client.usage().cached_tokens), [0, 333, 333, 333]);
    }
}

#[test]
fn a_conversation_comes_back_from_the_store() {
    // It leaves because its slot is needed, or because its pages are.
    for (layers, slots) in KINDS.into_iter().flat_map(|layers| [(layers, 1), (layers, 2)]) {
        let mut rig = Rig::with_store(layers, 1024, slots, &in_memory(u64::MAX));
        let firsts = [1, 2].map(|seed| rig.run(reply(&TINY.prompt(seed, LONG), 20)));
        for first in firsts {
            assert!(rig.status().memory_bytes > 0);
            assert_eq!(rig.cached(reply(&first.next_turn(&[4]), 5)), LONG + 19);
        }
    }
}

#[test]
fn a_hit_with_no_room_is_a_miss() {
    for (context, cached) in [(1024, 224), (320, 128)] {
        let mut rig = Rig::with_store(DENSE, context, 2, &in_memory(u64::MAX));
        let stored = [TINY.prompt(0, 128), vec![4; 96]].concat();
        rig.run(reply(&stored, 1).in_slot(0));
        let neighbour = rig.submit(reply(&[&stored[..128], &[5; 40]].concat(), 20).in_slot(0));
        rig.tick(2);
        assert_eq!(rig.status().memory_bytes, 224 * TOKEN_BYTES);
        // It fits if it shares its first pages with the neighbour, which a restored copy would not.
        assert_eq!(rig.cached(reply(&[&stored[..], &[6]].concat(), 5)), cached);
        rig.check(&neighbour);
    }
}

#[test]
fn an_entry_above_the_cap_is_not_stored_and_costs_no_other_its_place() {
    let mut rig = Rig::with_store(DENSE, 256, 1, &in_memory(199 * TOKEN_BYTES));
    for (len, cached) in [(70, 0), (200, 0), (70, 69), (200, 0), (70, 69)] {
        assert_eq!(rig.cached(reply(&vec![len as u32 / 10; len], 1)), cached);
        assert!(rig.status().memory_bytes <= 70 * TOKEN_BYTES);
    }
}

#[test]
fn the_store_drops_what_was_used_longest_ago() {
    let mut rig = Rig::with_store(DENSE, 256, 1, &in_memory(300 * TOKEN_BYTES));
    for (token, cached) in [(4, 0), (5, 0), (6, 0), (4, 99), (7, 0), (8, 0), (4, 99), (5, 0)] {
        assert_eq!(rig.cached(reply(&[token; 100], 1)), cached, "{token}");
        assert!(rig.status().memory_bytes <= 300 * TOKEN_BYTES);
    }
}

#[test]
fn a_longer_turn_takes_the_place_of_its_prefix_in_the_store() {
    let mut rig = Rig::with_store(DENSE, 256, 1, &in_memory(u64::MAX));
    for len in [100, 150] {
        rig.run(reply(&vec![4; len], 1));
        rig.run(reply(&[5], 1));
        assert_eq!(rig.status().memory_bytes, len as u64 * TOKEN_BYTES);
    }
}
