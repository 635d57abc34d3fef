//! A recurrent pair reads a version of its state and then replaces it, wherever the two ops run.

use llamero_tensor::backend::host_buffer_type;
use llamero_tensor::mock::{Mock, MockOptions};
use llamero_tensor::{
    Backend, Buffer, DType, ErrorKind, Graph, Result, Scheduler, SlotTable, Tensor, fusion,
};

use crate::support::{filled, kind, mock, on_host, reference, values};

/// Two tokens of one channel, in slot 1. Each output spells its three inputs as decimal digits.
fn convolve(x: [f32; 2], history: &Tensor) -> Result<(Tensor, Tensor)> {
    let slots = Tensor::in_buffer(&Buffer::from_vec(vec![1, 1]), 0, DType::I32, &[2])?;
    let (x, kernel) = (on_host(&x).reshape(&[1, 2])?, on_host(&[100.0, 10.0, 1.0]).reshape(&[1, 3])?);
    x.causal_conv(
        &kernel,
        &history.reshape(&[1, 2, 2])?,
        &SlotTable { sources: slots.clone(), targets: slots },
    )
}

#[test]
fn the_outputs_see_the_old_state_wherever_it_and_each_op_are() -> Result<()> {
    let (a, b) = (mock("A"), Mock::with_options(MockOptions::default().name("B").fused_nodes(2)));
    for memory in [a.buffer_type(), b.buffer_type(), host_buffer_type()] {
        for places in 0..81usize {
            let history = filled(&memory, &[9.0, 9.0, 1.0, 2.0]);
            let (first, between) = convolve([3.0, 4.0], &history)?;
            let (second, last) = convolve([5.0, 6.0], &between)?;
            let mut scheduler = Scheduler::new([a.clone() as _, b.clone() as _, reference()]);
            for (digit, op) in [&first, &between, &second, &last].into_iter().enumerate() {
                scheduler.pin(op, places / 3usize.pow(digit as u32) % 3)?;
            }
            let mut plan = scheduler.plan(&Graph::new([&first, &second, &last])?)?;
            for expected in [[123.0, 234.0], [563.0, 634.0]] {
                plan.run()?;
                assert_eq!(
                    (values(&first), values(&second)),
                    (expected.into(), vec![345.0, 456.0]),
                    "{plan}"
                );
                assert_eq!(values(&history), [9.0, 9.0, 5.0, 6.0], "{plan}");
            }
        }
    }
    Ok(())
}

#[test]
fn state_that_the_planner_owns_lives_until_it_is_replaced() -> Result<()> {
    for fused in 1..4 {
        let device = Mock::with_options(MockOptions::default().fused_nodes(fused));
        let history = on_host(&[4.5, 4.5, 0.5, 1.0]).scale(2.0)?;
        let (outputs, kept) = convolve([3.0, 4.0], &history)?;
        let sum = kept.reshape(&[2, 2])?.add(&outputs.reshape(&[2])?)?;
        Scheduler::new([device as _]).compute(&Graph::new([&sum])?)?;
        assert_eq!(values(&sum), [132.0, 243.0, 126.0, 238.0]);
    }
    Ok(())
}

#[test]
fn the_old_state_cannot_be_used_after_the_pair() -> Result<()> {
    let history = on_host(&[0.0; 4]);
    let ((_, kept), (late, _)) = (convolve([1.0, 2.0], &history)?, convolve([3.0, 4.0], &history)?);
    assert_eq!(kind(Graph::new([&kept, &late])), ErrorKind::Superseded);
    Ok(())
}

#[test]
fn only_the_two_halves_of_one_pair_fuse() -> Result<()> {
    let history = on_host(&[0.0; 4]);
    let ((outputs, kept), (_, other)) = (convolve([1.0, 2.0], &history)?, convolve([3.0, 4.0], &history)?);
    let halves = |results: &[&Tensor]| -> Result<_> {
        let graph = Graph::new(results.iter().copied())?;
        Ok(fusion::scan(graph.nodes()).map(|scan| (scan.outputs.is_some(), scan.keep.is_some())))
    };
    assert_eq!(halves(&[&outputs, &kept])?, Some((true, true)));
    assert_eq!(halves(&[&outputs, &other])?, Some((true, false)));
    assert_eq!(halves(&[&kept])?, Some((false, true)));
    Ok(())
}
