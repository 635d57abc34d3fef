//! Builders refuse what does not fit, and whatever they accept runs.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use llamero_tensor::{
    Backend, DType, ErrorKind, Graph, Pooling, Reduction, Reference, Result, RopeStyle, Scheduler, Sliding,
    SortOrder, Tensor, Unary,
};

fn floats(shape: &[usize]) -> Tensor {
    Tensor::new(DType::F32, shape).unwrap()
}

#[test]
fn misfits_are_refused_with_a_message() {
    let (x, huge) = (floats(&[6, 4, 2]), floats(&[1 << 59]));
    let (integers, blocks) =
        (Tensor::new(DType::I32, &[2]).unwrap(), Tensor::new(DType::Q8_0, &[32]).unwrap());
    let sliding = |stride, padding, dilation| Sliding { stride, padding, dilation };
    let pool = |size, sliding| x.pool_1d(Pooling::Max, size, sliding);
    for (result, message) in [
        (integers.unary(Unary::Abs), "must be f32, f16 or bf16"),
        (x.clamp(1.0, 0.0), "cannot clamp"),
        (x.gated(Unary::Clamp { min: f32::NAN, max: 0.0 }, &x), "cannot clamp"),
        (floats(&[5]).gated_halves(Unary::Silu, false), "cannot be halved"),
        (x.in_place(|x| x.reduce_rows(Reduction::Sum)), "cannot replace"),
        (x.layer_norm(f32::NAN), "epsilon"),
        (x.l2_norm(-1.0), "epsilon"),
        (x.group_norm(0, 0.0), "0 groups"),
        (x.softmax(1.0, Some(&floats(&[6, 3]))), "no mask"),
        (x.softmax(1.0, Some(&floats(&[3, 4]))), "no mask"),
        (x.outer_product(&floats(&[6, 3, 2])), "no outer product"),
        (x.concat(&x, 4), "cannot join"),
        (x.concat(&floats(&[6, 4]), 0), "cannot join"),
        (floats(&[2]).concat(&integers, 0), "cannot join"),
        (huge.concat(&huge, 0), "too large"),
        (x.repeat(&[9, 4, 2]), "does not repeat"),
        (x.repeat(&[6, 0]), "empty dimension"),
        (x.pad([usize::MAX, 0, 0, 0], [0; 4]), "too large"),
        (blocks.pad([0; 4], [0; 4]), "quantized"),
        (x.top_k(0), "no top 0"),
        (x.top_k(7), "no top 7"),
        (huge.argmax(), "too long for i32"),
        (x.rope_at(&integers, 3, RopeStyle::Halves, 1e4), "cannot rotate"),
        (x.rope_at(&integers, 8, RopeStyle::Halves, 1e4), "cannot rotate"),
        (x.rope_at(&integers, 4, RopeStyle::Halves, 0.0), "base"),
        (x.attention(&floats(&[6, 5, 3]), &floats(&[6, 5, 3]), None, 1.0), "cannot attend"),
        (x.attention(&floats(&[6, 5]), &floats(&[6, 4]), None, 1.0), "cannot attend"),
        (x.conv_1d(&floats(&[2, 3]), Sliding::default()), "no 1-D kernel"),
        (x.conv_2d(&floats(&[2, 2, 3]), Default::default()), "no kernel"),
        (pool(0, Sliding::default()), "does not fit"),
        (pool(7, Sliding::default()), "does not fit"),
        (pool(2, sliding(0, 0, 1)), "does not fit"),
        (pool(2, sliding(1, 0, 0)), "does not fit"),
        (pool(2, sliding(1, usize::MAX / 2, 1)), "does not fit"),
        (pool(3, sliding(1, 0, usize::MAX)), "does not fit"),
    ] {
        let error = result.expect_err(message);
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.to_string().contains(message), "{error:?} lacks {message:?}");
    }
}

/// A count that is usually small, and sometimes near an overflow.
fn count(rng: &mut fastrand::Rng) -> usize {
    [rng.usize(..4), 1, 2, usize::MAX >> rng.usize(..6)][rng.usize(..7) / 2]
}

fn operand(rng: &mut fastrand::Rng) -> Result<Tensor> {
    let dtype =
        [DType::F32, DType::F32, DType::F16, DType::ALL[rng.usize(..DType::ALL.len())]][rng.usize(..4)];
    let mut shape = [(); 4].map(|()| [1, 1, 1, 2, 2, 4][rng.usize(..6)]);
    shape[0] *= dtype.block_len();
    if rng.u8(..16) == 0 {
        shape[rng.usize(..4)] <<= 45;
    }
    let tensor = Tensor::new(dtype, &shape)?;
    if rng.bool() { Ok(tensor) } else { tensor.permute([[1, 0, 2, 3], [0, 3, 1, 2]][rng.usize(..2)]) }
}

const OPS: usize = 17;

fn build(op: usize, rng: &mut fastrand::Rng) -> Result<Tensor> {
    let (x, y) = (operand(rng)?, operand(rng)?);
    let [a, b] = [(); 2].map(|()| [(); 4].map(|()| count(rng)));
    let sliding = [a, b].map(|[stride, padding, dilation, _]| Sliding { stride, padding, dilation });
    let number = [0.0, 1.0, -1.0, f32::NAN, f32::INFINITY][rng.usize(..5)];
    match op {
        0 => x.in_place(|x| x.causal_mask(a[0], number)),
        1 => x.in_place(|x| x.add(&y)),
        2 => x.gated_halves(Unary::Clamp { min: number, max: 1.0 }, true),
        3 => x.group_norm(a[0], number),
        4 => x.softmax(number, Some(&y)),
        5 => x.outer_product(&y),
        6 => x.concat(&x, a[0]),
        7 => x.repeat(&y.shape()),
        8 => x.pad(a, b),
        9 => x.reduce(Reduction::Max),
        10 => x.top_k(a[0]),
        11 => x.argsort(SortOrder::Ascending),
        12 => x.rope_at(&Tensor::new(DType::I32, &[x.shape()[2]])?, a[0], RopeStyle::Halves, number),
        13 => x.attention(&y, &y, None, number),
        14 => x.conv_2d(&y, sliding),
        15 => x.pool_2d(Pooling::Mean, [a[3], b[3]], sliding),
        _ => x.cast(y.dtype()),
    }
}

#[test]
fn whatever_is_accepted_runs() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut scheduler = Scheduler::new([Arc::new(Reference::new()) as Arc<dyn Backend>]);
    for op in 0..OPS {
        let mut ran = 0;
        for result in (0..1000).filter_map(|_| build(op, &mut rng).ok()) {
            let graph = Graph::new([&result]).unwrap();
            let operands = || graph.nodes().iter().flat_map(|node| node.operands());
            if operands().all(|operand| operand.layout.elements() < 1 << 16) {
                scheduler.compute(&graph).unwrap();
                ran += 1;
            }
        }
        assert!(ran > 5, "op {op} ran {ran} times");
    }
}
