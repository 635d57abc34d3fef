//! Random graphs with views, in-place ops and shared inputs, on one back end and split over several.

mod overlap;
mod program;

use std::sync::Arc;

use fastrand::Rng;
use llamero_tensor::mock::{Mock, MockOptions};
use llamero_tensor::{Backend, Binary, Graph, Op, Scheduler};

use crate::support::{reference, values};
use overlap::{Sharing, Trace, Traced};
use program::Program;

const SEEDS: u64 = 1000;

fn random_mock(rng: &mut Rng) -> Arc<Mock> {
    let options = MockOptions::default()
        .alignment(4 << rng.u8(..7))
        .max_size(if rng.bool() { rng.usize(256..1000) } else { usize::MAX })
        .fused_nodes(if rng.bool() { 1 } else { rng.usize(2..6) });
    let mock = Mock::with_options(options);
    mock.decline_copies(rng.bool());
    mock
}

/// Runs program number `seed` twice on `backends`, and checks its memory and values. Returns the number of splits.
fn check(seed: u64, backends: Vec<Arc<dyn Backend>>, pin_share: f32, sharing: &mut Sharing) -> usize {
    println!("seed {seed}");
    let program = Program::new(seed, backends.iter().map(|backend| backend.buffer_type()).collect());
    let graph = Graph::new(program.outputs.iter().map(|output| &output.tensor)).unwrap();

    let (trace, mut rng) = (Trace::default(), Rng::with_seed(seed));
    let mut scheduler =
        Scheduler::new(backends.iter().map(|b| Arc::new(Traced(b.clone(), trace.clone())) as _));
    for (node, result) in graph.nodes().iter().zip(graph.results()) {
        let backend = rng.usize(..backends.len());
        if rng.f32() < pin_share && backends[backend].supports(node) {
            scheduler.pin(result, backend).unwrap();
        }
    }
    let mut plan = scheduler.plan(&graph).unwrap();
    trace.check(sharing);

    // The second run finds the first one's leftovers in the scheduler's memory.
    for _ in 0..2 {
        for (input, initial) in program.inputs.iter().filter(|(input, _)| input.location().is_some()) {
            input.set(initial).unwrap();
        }
        plan.run().unwrap();
        for output in &program.outputs {
            let (actual, expected) = (values(&output.tensor), program.expected(output));
            let same = |(a, e): (&f32, &f32)| a == e || (a.is_nan() && e.is_nan());
            assert!(
                actual.len() == expected.len() && actual.iter().zip(&expected).all(same),
                "{actual:?}\n{expected:?}\n{plan}"
            );
        }
    }
    plan.splits().len()
}

#[test]
fn on_the_reference() {
    let mut sharing = Sharing::default();
    for seed in 0..SEEDS {
        check(seed, vec![reference()], 0.0, &mut sharing);
    }
    assert!(sharing.after_death > 1000 && sharing.in_place > 1000, "{sharing:?}");
}

#[test]
fn on_one_device_that_may_fuse_and_limit_its_buffers() {
    let (mut rng, mut sharing) = (Rng::with_seed(1), Sharing::default());
    for seed in 0..SEEDS {
        check(seed, vec![random_mock(&mut rng)], 0.0, &mut sharing);
    }
    assert!(sharing.after_death > 500 && sharing.in_place > 500, "{sharing:?}");
}

#[test]
fn split_over_several_devices() {
    let (mut rng, mut sharing, mut splits) = (Rng::with_seed(2), Sharing::default(), 0);
    for seed in 0..SEEDS {
        let mut backends: Vec<Arc<dyn Backend>> = (0..rng.usize(1..3)).map(|_| reference()).collect();
        for _ in 0..rng.usize(1..4) {
            let mock = random_mock(&mut rng);
            let refused = [Op::Copy, Op::MatMul, Op::Binary(Binary::Mul), Op::GetRows][rng.usize(..4)];
            mock.refuse(move |node| node.op == refused);
            backends.push(mock);
        }
        rng.shuffle(&mut backends);
        splits += check(seed, backends, [0.0, 0.2, 1.0][rng.usize(..3)], &mut sharing);
    }
    assert!(splits > 4000 && sharing.after_death > 1000, "{splits} splits, {sharing:?}");
}
