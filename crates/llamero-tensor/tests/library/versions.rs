//! In-place ops, the versions that they make, and graphs of great depth.

use llamero_tensor::{Binary, Buffer, DType, ErrorKind, Graph, Scheduler, Tensor};

use crate::support::{compute, counting, graph, kind, mock, on_host, reference, values};

fn bump(tensor: &Tensor) -> Tensor {
    tensor.binary_in_place(Binary::Add, &on_host(&[10.0])).unwrap()
}

#[test]
fn an_in_place_op_returns_a_new_version_of_the_same_storage() {
    let x = on_host(&[1.0, 2.0]);
    let twice = bump(&bump(&x));
    assert_eq!((twice.location(), values(&x)), (x.location(), vec![1.0, 2.0]));
    assert_eq!(compute(&twice), [21.0, 22.0]);
}

#[test]
fn a_read_made_before_the_write_sees_the_old_values() {
    let x = on_host(&[1.0, 2.0]);
    let before = x.add(&x).unwrap();
    assert_eq!(compute(&bump(&x).sub(&before).unwrap()), [9.0, 8.0]);
}

#[test]
fn a_superseded_version_cannot_be_used() {
    let x = on_host(&[1.0, 2.0]).named("x");
    let view = x.slice(0, 0..1).unwrap();
    let new = bump(&x);
    for stale in [x.clone(), x.add(&new).unwrap(), view.add(&view).unwrap(), bump(&x)] {
        assert_eq!(kind(Graph::new([&new, &stale])), ErrorKind::Superseded);
    }
    let message = Graph::new([&new, &x]).unwrap_err().to_string();
    assert!(message.starts_with("tensor \"x\" f32[2] is used after"), "{message}");
    // A graph without the write is unaffected by it.
    assert_eq!(compute(&x.add(&x).unwrap()), [2.0, 4.0]);
}

#[test]
fn copies_into_views_chain_through_the_base() {
    let state = on_host(&[0.0; 5]);
    let first = on_host(&[1.0, 2.0]).copy_into(&state.slice(0, 0..2).unwrap()).unwrap().base();
    let second = on_host(&[3.0]).copy_into(&first.slice(0, 3..4).unwrap()).unwrap().base();
    assert_eq!(compute(&second), [1.0, 2.0, 0.0, 3.0, 0.0]);
}

#[test]
fn an_input_that_overlaps_the_target_is_read_first() {
    let x = counting(&[2, 2]);
    assert_eq!(
        compute(&x.binary_in_place(Binary::Sub, &x.transpose().unwrap()).unwrap()),
        [0.0, -1.0, 1.0, 0.0]
    );
    let y = counting(&[4]);
    let shifted = y.slice(0, 0..3).unwrap().copy_into(&y.slice(0, 1..4).unwrap()).unwrap();
    // The reference would be right either way; other back ends rely on the extra copy.
    assert_eq!(graph(&shifted).nodes().len(), 2);
    assert_eq!(compute(&shifted.base()), [0.0, 0.0, 1.0, 2.0]);
}

#[test]
fn writes_that_cannot_be_made_are_refused_before_a_run() {
    let repeated = on_host(&[1.0]).view(&[1, 2], &[0], 0).unwrap();
    assert_eq!(kind(repeated.binary_in_place(Binary::Add, &repeated)), ErrorKind::Overlap);

    let constant =
        Tensor::in_buffer(&Buffer::from_shared(vec![0; 4].into()).unwrap(), 0, DType::F32, &[1]).unwrap();
    for backend in [reference(), mock("A")] {
        assert_eq!(kind(Scheduler::new([backend]).plan(&graph(&bump(&constant)))), ErrorKind::ReadOnly);
    }

    let buffer = Buffer::from_vec(vec![0.0f32; 48]);
    let [a, b] = [0, 64].map(|offset| Tensor::in_buffer(&buffer, offset, DType::F32, &[32]).unwrap());
    assert_eq!(
        kind(Scheduler::new([reference()]).plan(&graph(&a.copy_into(&b).unwrap()))),
        ErrorKind::Overlap
    );
}

#[test]
fn a_graph_holds_only_the_ops_that_its_outputs_need_and_each_once() {
    let x = on_host(&[3.0]);
    let shared = x.add(&x).unwrap().named("shared");
    let _unused = shared.sub(&x).unwrap();
    let output = shared.mul(&shared).unwrap().named("output");
    let names: Vec<_> = Graph::new([&output, &shared]).unwrap().results().iter().map(Tensor::name).collect();
    assert_eq!(names, ["shared", "output"]);
}

#[test]
fn a_long_chain_builds_runs_and_drops_on_a_small_stack() {
    let chain = || {
        let one = on_host(&[1.0]);
        let step = |sum: Tensor, index: usize| match index % 3 {
            0 => sum.add(&one),
            1 => sum.binary_in_place(Binary::Add, &one),
            _ => sum.transpose(),
        };
        compute(&(0..60_000).try_fold(on_host(&[0.0]), step).unwrap())
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(chain).unwrap();
    assert_eq!(thread.join().unwrap(), [40_000.0]);
}
