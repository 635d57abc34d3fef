//! Graphs over several back ends.

use std::sync::Arc;

use llamero_tensor::mock::{Call, Mock};
use llamero_tensor::{Backend, Binary, DType, ErrorKind, Op, Plan, Scheduler, Tensor};

use crate::support::{filled, graph, kind, mock, on_host, reference, values};

/// Two mock devices, then the reference.
fn three_back_ends() -> (Arc<Mock>, Arc<Mock>, Scheduler) {
    let (a, b) = (mock("A"), mock("B"));
    (a.clone(), b.clone(), Scheduler::new([a as _, b as _, reference()]))
}

fn run(scheduler: &mut Scheduler, output: &Tensor) -> Plan {
    let mut plan = scheduler.plan(&graph(output)).unwrap();
    plan.run().unwrap();
    plan
}

/// The back end of each node.
fn placement(plan: &Plan) -> Vec<usize> {
    plan.splits().iter().flat_map(|split| split.nodes.clone().map(|_| split.backend)).collect()
}

#[test]
fn an_op_runs_where_its_weights_are_even_if_another_input_is_larger() {
    let (a, b, mut scheduler) = three_back_ends();
    let weight = |mock: &Mock, value: f32| {
        Tensor::weight(mock, DType::F32, &[1], value.to_le_bytes().to_vec()).unwrap()
    };
    let x = on_host(&[1.0, 2.0]);
    let output = x.mul(&weight(&b, 2.0)).unwrap().add(&weight(&a, 1.0)).unwrap();
    assert_eq!(placement(&run(&mut scheduler, &output)), [1, 0]);
    assert_eq!(values(&output), [3.0, 5.0]);
}

#[test]
fn without_weights_an_op_follows_its_largest_input_or_takes_the_first_back_end() {
    let (a, b, mut scheduler) = three_back_ends();
    let (small, large) = (filled(&a.buffer_type(), &[1.0]), filled(&b.buffer_type(), &[2.0, 3.0]));
    let output = small.add(&large).unwrap().add(&small).unwrap();
    assert_eq!((placement(&run(&mut scheduler, &output)), values(&output)), (vec![1, 1], vec![4.0, 5.0]));

    let homeless = Tensor::new(DType::F32, &[2]).unwrap();
    assert_eq!(placement(&run(&mut scheduler, &homeless.add(&homeless).unwrap())), [0]);
    assert_eq!(homeless.location().unwrap().buffer.name(), "A");
}

#[test]
fn an_in_place_op_runs_where_it_writes_or_has_its_result_copied_back() {
    let (a, b, mut scheduler) = three_back_ends();
    let state = filled(&b.buffer_type(), &[1.0, 2.0, 3.0]);
    let output = filled(&a.buffer_type(), &[9.0]).copy_into(&state.slice(0, 1..2).unwrap()).unwrap();
    assert_eq!((placement(&run(&mut scheduler, &output)), values(&state)), (vec![1], vec![1.0, 9.0, 3.0]));

    state.set(&[4.0f32, 5.0, 6.0]).unwrap();
    scheduler.pin(&output, 0).unwrap();
    assert_eq!((placement(&run(&mut scheduler, &output)), values(&state)), (vec![0], vec![4.0, 9.0, 6.0]));
}

#[test]
fn a_refused_op_goes_to_a_back_end_that_has_it() {
    let (a, b, mut scheduler) = three_back_ends();
    for mock in [&a, &b] {
        mock.refuse(|node| node.op == Op::Binary(Binary::Div));
    }
    let x = filled(&a.buffer_type(), &[2.0, 4.0]);
    let output = x.mul(&x).unwrap().div(&x).unwrap().named("quotient");
    assert_eq!((placement(&run(&mut scheduler, &output)), values(&output)), (vec![0, 2], vec![2.0, 4.0]));

    let error = Scheduler::new([a as _]).plan(&graph(&output)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_eq!(error.to_string(), "no back end can run Binary(Div) for tensor \"quotient\" f32[2]");
    scheduler.pin(&output, 1).unwrap();
    assert_eq!(kind(scheduler.plan(&graph(&output))), ErrorKind::Unsupported);
}

#[test]
fn pins_override_placement_until_they_are_removed() {
    let (a, _, mut scheduler) = three_back_ends();
    let x = filled(&a.buffer_type(), &[1.0, 2.0]);
    let first = x.add(&x).unwrap();
    let second = first.mul(&x).unwrap();
    scheduler.pin(&first.transpose().unwrap(), 2).unwrap();
    scheduler.pin(&second, 1).unwrap();
    assert_eq!((placement(&run(&mut scheduler, &second)), values(&second)), (vec![2, 1], vec![2.0, 8.0]));
    scheduler.unpin_all();
    assert_eq!(placement(&run(&mut scheduler, &second)), [0, 0]);

    assert_eq!(kind(scheduler.pin(&second, 3)), ErrorKind::OutOfRange);
    assert_eq!(kind(scheduler.pin(&x.transpose().unwrap(), 1)), ErrorKind::Invalid);
    assert_eq!(kind(Scheduler::new([]).plan(&graph(&second))), ErrorKind::Invalid);
}

#[test]
fn a_boundary_costs_one_batch_however_many_tensors_cross_it() {
    for crossing in [2, 30] {
        let (a, b, mut scheduler) = three_back_ends();
        let x = filled(&a.buffer_type(), &[1.0; 4]);
        let terms: Vec<_> = (0..crossing).map(|_| x.add(&x).unwrap()).collect();
        let sum = terms.into_iter().reduce(|sum, term| {
            let sum = sum.add(&term).unwrap();
            scheduler.pin(&sum, 1).unwrap();
            sum
        });
        let mut plan = scheduler.plan(&graph(sum.as_ref().unwrap())).unwrap();
        let _ = (a.take_counts(), b.take_counts());

        plan.run().unwrap();
        let (a, b) = (a.take_counts(), b.take_counts());
        assert_eq!(
            (a.transfers(), a.downloads.bytes, b.transfers(), b.uploads.bytes),
            (1, crossing * 16, 1, crossing * 16)
        );
        assert_eq!([a, b].map(|counts| (counts.runs, counts.compiles, counts.allocations)), [(1, 0, 0); 2]);
        assert_eq!(values(&sum.unwrap()), [2.0 * crossing as f32; 4]);
    }
}

#[test]
fn back_ends_that_share_memory_copy_nothing() {
    let mut scheduler = Scheduler::new([reference(), reference()]);
    let x = on_host(&[3.0]);
    let output = x.add(&x).unwrap().mul(&x).unwrap();
    scheduler.pin(&output, 1).unwrap();
    let moved: Vec<_> =
        run(&mut scheduler, &output).splits().iter().map(|s| s.bytes_in + s.bytes_out).collect();
    assert_eq!((moved, values(&output)), (vec![0, 0], vec![18.0]));
}

#[test]
fn only_the_viewed_part_of_a_large_tensor_crosses() {
    let (_, _, mut scheduler) = three_back_ends();
    let row = crate::support::counting(&[64, 100]).slice(1, 50..51).unwrap();
    let output = row.add(&row).unwrap();
    scheduler.pin(&output, 0).unwrap();
    assert_eq!((run(&mut scheduler, &output).splits()[0].bytes_in, values(&output)[1]), (256, 6402.0));
}

#[test]
fn a_plan_gives_an_account_of_its_splits() {
    let (a, _, mut scheduler) = three_back_ends();
    let (x, total) = (filled(&a.buffer_type(), &[1.0; 4]).named("x"), on_host(&[0.0; 4]).named("total"));
    let hidden = x.add(&x).unwrap().mul(&x).unwrap().named("hidden");
    let output = total.binary_in_place(Binary::Add, &hidden).unwrap();
    scheduler.pin(&output, 1).unwrap();
    let expected = [
        "split 0 on A: nodes 0..2, 0 bytes in, 0 bytes out",
        "split 1 on B: nodes 2..3, 32 bytes in, 16 bytes out",
        "  in:  tensor \"total\" f32[4]",
        "  in:  tensor \"hidden\" f32[4]",
        "  out: tensor \"total\" f32[4]",
    ];
    assert_eq!(run(&mut scheduler, &output).to_string().lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_failed_run_leaves_no_output_to_read_and_can_be_repeated() {
    let (a, b, mut scheduler) = three_back_ends();
    let x = filled(&a.buffer_type(), &[3.0]);
    let output = x.add(&x).unwrap().mul(&x).unwrap();
    scheduler.pin(&output, 1).unwrap();
    b.fail(Call::Compile, 0);
    assert_eq!(kind(scheduler.plan(&graph(&output))), ErrorKind::Device);

    let mut plan = run(&mut scheduler, &output);
    for (mock, call) in [(&a, Call::Run), (&a, Call::Download), (&b, Call::Upload), (&b, Call::Run)] {
        mock.fail(call, 0);
        assert_eq!((kind(plan.run()), kind(output.to_f32())), (ErrorKind::Device, ErrorKind::Unallocated));
        plan.run().unwrap();
        assert_eq!(values(&output), [18.0]);
    }
}
