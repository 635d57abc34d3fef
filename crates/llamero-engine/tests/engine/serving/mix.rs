//! Everything at once, at random, in a cache that is too small for it.

use std::path::Path;

use fastrand::Rng;
use llamero_engine::serving::{Sink, SlotAction, Status, StoreOptions};
use llamero_engine::{Error, Options};
use llamero_models::{Pooling, StateShape};

use super::client::{Client, Request, Wish, reply};
use super::rig::{DENSE, Rig, cpu};
use crate::common::TINY;
use crate::common::toy::{HYBRID, SLIDING, Toy};
use crate::support::FINGERPRINT;

const SEEDS: u64 = 10;
const STEPS: usize = 60;

/// Most continue, repeat or part from an earlier one.
fn request(rng: &mut Rng, earlier: &[Client], options: &Options) -> Request {
    let mut prompt =
        rng.choice(earlier).filter(|_| rng.u8(..5) > 0).map_or(Vec::new(), |old| match rng.u8(..3) {
            0 => old.next_turn(&[]),
            1 => old.request.prompt.clone(),
            _ => old.request.prompt[..rng.usize(..old.request.prompt.len())].to_vec(),
        });
    let added = [0, rng.usize(..20), rng.usize(..options.context * 2 / 3)][rng.usize(..3)];
    prompt.extend(TINY.prompt(rng.u64(..), added + usize::from(prompt.is_empty())));
    prompt.truncate(options.context);
    let wish = match rng.usize(..16) {
        at @ ..4 => {
            Wish::Embedding([None, Some(Pooling::Mean), Some(Pooling::First), Some(Pooling::Last)][at])
        }
        at => Wish::Reply {
            tokens: rng.usize(..if at < 10 { 8 } else { 120 }),
            scores_prompt: rng.u8(..8) == 0,
        },
    };
    Request {
        wish,
        slot: (rng.u8(..6) == 0).then(|| rng.usize(..options.max_sequences)),
        reuse: rng.u8(..8) > 0,
        regex: (rng.u8(..10) == 0).then_some("[A-F]{1,9}"),
        ..reply(&prompt, 0)
    }
}

fn action(rng: &mut Rng, folder: &Path) -> SlotAction {
    let path = folder.join(rng.u8(..2).to_string());
    match rng.u8(..3) {
        0 => SlotAction::Erase,
        1 if path.exists() => SlotAction::Restore(path),
        _ => SlotAction::Save(path),
    }
}

fn run(layers: &[StateShape], seed: u64) -> Status {
    let (mut rng, folder, backend) = (Rng::with_seed(seed), tempfile::tempdir().unwrap(), cpu());
    let options = Options {
        max_sequences: rng.usize(1..7),
        max_batch: [3, 20, 64, 200][rng.usize(..4)],
        checkpoints: rng.usize(..5),
        ..Options::new(rng.usize(100..700))
    };
    let disk_cap = rng.u64(..400_000);
    let store = StoreOptions {
        memory: [0, 100_000, u64::MAX][rng.usize(..3)],
        disk: rng.bool().then(|| (folder.path().join("store"), disk_cap)),
    };
    println!("seed {seed}: {options:?}, {store:?}");
    let mut rig = Rig::of(Toy::new(layers, &*backend), backend, options, FINGERPRINT, &store);
    let (mut clients, mut commands) = (Vec::new(), Vec::new());
    for _ in 0..STEPS {
        match rng.u8(..12) {
            0 => {
                commands.push(rig.order(rng.usize(..options.max_sequences), action(&mut rng, folder.path())))
            }
            1 => rng.choice(&clients[clients.len().saturating_sub(8)..]).into_iter().for_each(Client::leave),
            2 => assert!(rig.submit(reply(&[4, 50], 1)).failure().contains("outside the vocabulary")),
            3..6 => rig.tick(rng.usize(..80)),
            _ => clients.push(rig.submit(request(&mut rng, &clients, &options))),
        }
        let status = rig.status();
        assert!(status.memory_bytes <= store.memory && status.disk_bytes <= disk_cap, "{status:?}");
    }
    rig.settle();
    clients.iter().for_each(|client| rig.check(client));
    assert!(clients.iter().any(|client| !client.is_closed()));
    for outcome in commands.iter().map(|outcome| outcome.try_recv().unwrap()) {
        assert!(matches!(outcome, Ok(_) | Err(Error::CacheFull { .. })), "{outcome:?}");
    }
    rig.check_no_page_leaks();
    rig.status()
}

fn run_seeds(layers: &[StateShape]) {
    let runs = Vec::from_iter((0..SEEDS).map(|seed| run(layers, seed)));
    let reached: [fn(&Status) -> u64; 4] =
        [|run| run.preemptions, |run| run.cached_tokens, |run| run.memory_bytes, |run| run.disk_bytes];
    assert_eq!(reached.map(|count| runs.iter().any(|run| count(run) > 0)), [true; 4]);
}

#[test]
fn dense() {
    run_seeds(DENSE);
}

#[test]
fn sliding() {
    run_seeds(SLIDING);
}

#[test]
fn recurrent() {
    run_seeds(HYBRID);
}
