//! The graph allocator.

use llamero_tensor::mock::{Call, Mock, MockOptions};
use llamero_tensor::{Backend, Context, DType, ErrorKind, Graph, GraphAllocator, Scheduler, Tensor, Usage};

use crate::support::{filled, graph, kind, on_host, reference, values};

/// `count` ops that cannot work in place, each of which transposes the one before.
fn flips(mock: &Mock, side: usize, count: usize) -> Tensor {
    let values: Vec<_> = (0..side * side).map(|value| value as f32).collect();
    let start = filled(&mock.buffer_type(), &values).reshape(&[side, side]).unwrap();
    (0..count).fold(start, |x, _| x.transpose().unwrap().contiguous().unwrap())
}

#[test]
fn an_allocator_starts_empty_then_reserves_and_allocates() {
    let mut context = Context::with_capacity(16 << 20).unwrap();
    let [a, b] = [(); 2].map(|()| context.tensor(DType::F32, &[1000]).unwrap());
    a.set(&[1.0f32; 1000]).unwrap();
    b.set(&[2.0f32; 1000]).unwrap();
    let sum = a.add(&b).unwrap();

    let mut allocator = GraphAllocator::new(reference());
    assert_eq!(allocator.buffer_size(), 0);
    allocator.reserve(&graph(&sum)).unwrap();
    assert_eq!(allocator.buffer_size(), 4000);
    allocator.allocate(&graph(&sum)).unwrap().run().unwrap();
    drop(allocator);
    assert_eq!((values(&sum), sum.location().unwrap().buffer.usage()), (vec![3.0; 1000], Usage::Compute));
}

#[test]
fn inputs_without_memory_get_their_own_and_keep_their_values() {
    let x = Tensor::new(DType::F32, &[2]).unwrap();
    let cube = x.mul(&x).unwrap().mul(&x).unwrap();
    let mut plan = GraphAllocator::new(Mock::new()).allocate(&graph(&cube)).unwrap();
    for (input, expected) in [([1.0, 2.0], [1.0, 8.0]), ([3.0, -1.0], [27.0, -1.0])] {
        x.set::<f32>(&input).unwrap();
        plan.run().unwrap();
        assert_eq!((values(&x), values(&cube)), (input.to_vec(), expected.to_vec()));
    }
}

#[test]
fn dead_memory_is_reused() {
    let mock = Mock::new();
    let (output, mut allocator) = (flips(&mock, 8, 51), GraphAllocator::new(mock));
    allocator.allocate(&graph(&output)).unwrap().run().unwrap();
    assert_eq!(allocator.buffer_size(), 2 * 256);
    assert_eq!(values(&output)[..3], [0.0, 8.0, 16.0]);
}

#[test]
fn elementwise_ops_work_in_place_unless_the_input_is_still_needed() {
    let x = on_host(&[2.0; 64]);
    let first = x.add(&x).unwrap();
    let last = (0..20).fold(first.clone(), |sum, _| sum.add(&x).unwrap());
    let reads_first = last.sub(&first).unwrap();
    for (outputs, size, expected) in [
        (vec![&last], 256, vec![44.0]),
        (vec![&last, &first], 512, vec![44.0, 4.0]),
        (vec![&reads_first], 512, vec![40.0]),
    ] {
        let mut allocator = GraphAllocator::new(reference());
        allocator.allocate(&Graph::new(outputs.clone()).unwrap()).unwrap().run().unwrap();
        let results: Vec<_> = outputs.iter().map(|output| values(output)[63]).collect();
        assert_eq!((allocator.buffer_size(), results), (size, expected));
    }
}

#[test]
fn results_inside_a_fused_step_get_no_memory() {
    let mock = Mock::with_options(MockOptions::default().fused_nodes(3));
    let (output, mut allocator) = (flips(&mock, 8, 3), GraphAllocator::new(mock));
    allocator.allocate(&graph(&output)).unwrap().run().unwrap();
    assert_eq!((allocator.buffer_size(), values(&output)[1]), (256, 8.0));
}

#[test]
fn memory_is_reallocated_only_to_grow() {
    let mock = Mock::new();
    let graphs = [16, 4, 16, 32, 8].map(|side| graph(&flips(&mock, side, 1)));
    let mut allocator = GraphAllocator::new(mock.clone());
    mock.take_counts();
    let history = graphs.each_ref().map(|graph| {
        allocator.allocate(graph).unwrap().run().unwrap();
        (mock.take_counts().allocations, allocator.buffer_size())
    });
    assert_eq!(history, [(1, 1024), (0, 1024), (0, 1024), (1, 4096), (0, 4096)]);
}

#[test]
fn measuring_allocates_nothing_and_agrees_with_reserving() {
    let mock = Mock::with_options(MockOptions::default().max_size(300));
    let output = flips(&mock, 8, 2);
    let mut scheduler = Scheduler::new([mock.clone() as _]);
    mock.take_counts();
    assert_eq!((scheduler.measure(&graph(&output)).unwrap(), mock.take_counts().allocations), (vec![512], 0));
    scheduler.reserve(&graph(&output)).unwrap();
    assert_eq!((scheduler.buffer_size(0), mock.take_counts().allocations), (512, 2));
    scheduler.compute(&graph(&output)).unwrap();
    assert_eq!((values(&output)[1], mock.take_counts().allocations), (1.0, 0));
}

#[test]
fn failing_to_grow_leaves_the_allocator_and_its_plans_usable() {
    let mock = Mock::new();
    let (small, large) = (flips(&mock, 4, 1), flips(&mock, 16, 1));
    let mut allocator = GraphAllocator::new(mock.clone());
    let mut plan = allocator.allocate(&graph(&small)).unwrap();
    mock.fail(Call::Allocate, 0);
    assert_eq!(
        (kind(allocator.allocate(&graph(&large))), allocator.buffer_size()),
        (ErrorKind::OutOfMemory, 64)
    );

    allocator.reserve(&graph(&large)).unwrap();
    plan.run().unwrap();
    assert_eq!(values(&small)[1], 4.0);
}

#[test]
fn only_the_outputs_of_the_last_run_can_be_read() {
    let x = on_host(&[3.0]);
    let inner = x.add(&x).unwrap();
    let (outer, other) = (inner.add(&x).unwrap(), x.mul(&x).unwrap());
    let mut allocator = GraphAllocator::new(reference());
    let mut plan = allocator.allocate(&graph(&outer)).unwrap();
    assert_eq!(kind(outer.to_f32()), ErrorKind::Unallocated);
    plan.run().unwrap();
    assert_eq!((values(&outer), kind(inner.to_f32())), (vec![9.0], ErrorKind::Unallocated));

    allocator.allocate(&graph(&other)).unwrap().run().unwrap();
    assert_eq!(kind(outer.to_f32()), ErrorKind::Unallocated);

    // An output that another allocator has computed since stays.
    GraphAllocator::new(reference()).allocate(&graph(&other)).unwrap().run().unwrap();
    x.set(&[1.0f32]).unwrap();
    plan.run().unwrap();
    assert_eq!((values(&outer), values(&other)), (vec![3.0], vec![9.0]));
}

#[test]
fn a_result_that_a_context_adopts_outlasts_later_runs() {
    let x = on_host(&[3.0]);
    let (kept, other) = (x.add(&x).unwrap(), x.mul(&x).unwrap());
    let mut allocator = GraphAllocator::new(reference());
    let mut too_early = allocator.allocate(&graph(&kept)).unwrap();
    Context::with_capacity(4).unwrap().adopt(kept.clone()).unwrap();
    assert_eq!(kind(too_early.run()), ErrorKind::Invalid);

    for output in [&kept, &other] {
        allocator.allocate(&graph(output)).unwrap().run().unwrap();
    }
    assert_eq!((values(&kept), values(&other)), (vec![6.0], vec![9.0]));
}

#[test]
fn thousands_of_results_can_be_alive_at_once() {
    let x = on_host(&[1.0; 16]);
    let terms: Vec<_> = (0..3000).map(|_| x.add(&x).unwrap()).collect();
    let sum = terms.into_iter().reduce(|sum, term| sum.add(&term).unwrap()).unwrap();
    let mut allocator = GraphAllocator::new(reference());
    allocator.allocate(&graph(&sum)).unwrap().run().unwrap();
    assert_eq!((allocator.buffer_size(), values(&sum)), (3000 * 64, vec![6000.0; 16]));
}
