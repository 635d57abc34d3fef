//! What the conformance suite cannot see: the accuracy of single values, and bits that depend on the thread count.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use llamero_cpu::{Cpu, CpuOptions, Isa};
use llamero_tensor::{
    Backend, Buffer, DType, Graph, Pooling, Reduction, Reference, Result, Scheduler, Sliding, SortOrder,
    Tensor, Unary,
};

fn cpu(isa: Isa, threads: usize) -> Arc<dyn Backend> {
    Arc::new(Cpu::new(CpuOptions { threads, isa: Some(isa), keep_packed: true }).unwrap())
}

fn tensor(values: Vec<f32>, shape: &[usize]) -> Tensor {
    Tensor::in_buffer(&Buffer::from_vec(values), 0, DType::F32, shape).unwrap()
}

fn compute(backend: Arc<dyn Backend>, result: &Tensor) -> Vec<f32> {
    Scheduler::new([backend]).compute(&Graph::new([result]).unwrap()).unwrap();
    result.to_f32().unwrap()
}

fn agree(actual: f32, expected: f32, relative: f32) -> bool {
    let error = (actual - expected).abs();
    // The exponential flushes results near the subnormal range to zero.
    let flushed = relative > 0.0 && error < 1e-35;
    let close = expected.is_finite() && error <= relative * expected.abs();
    actual == expected || close || flushed || (actual.is_nan() && expected.is_nan())
}

#[test]
fn functions_are_accurate_over_the_whole_range() {
    // Every exponent of both signs, then more densely where the functions bend and where the sine is zero.
    let mut points: Vec<_> = (0..=u32::MAX).step_by(65_521).map(f32::from_bits).collect();
    points.extend((-20_000..20_000).map(|n| n as f32 * 1e-3));
    points.extend((0..6000).map(|n| (f64::from(n) * std::f64::consts::FRAC_PI_2) as f32));
    let x = tensor(points.clone(), &[points.len()]);

    let exact =
        [Unary::Sign, Unary::Step, Unary::Sqrt, Unary::Floor, Unary::Ceil, Unary::Round, Unary::Trunc];
    let close = [Unary::Exp, Unary::Log, Unary::Sin, Unary::Cos, Unary::Tanh, Unary::Sigmoid, Unary::Silu];
    let close = close.into_iter().chain([Unary::Elu, Unary::Softplus]);
    // These round an exponent of up to 88 in magnitude a few times, and the result inherits that error.
    let steep = [Unary::Gelu, Unary::GeluErf, Unary::GeluQuick];
    let bounds = exact.map(|op| (op, 0.0)).into_iter().chain(close.map(|op| (op, 5e-7)));
    let mut faults = Vec::new();
    for (op, bound) in bounds.chain(steep.map(|op| (op, 2e-5))) {
        let result = x.unary(op).unwrap();
        let expected = compute(Arc::new(Reference::new()), &result);
        for isa in Isa::available() {
            let mut values = compute(cpu(isa, 1), &result).into_iter().zip(&expected).zip(&points);
            let wrong = values.find(|&((a, &e), _)| !agree(a, e, bound));
            faults.extend(wrong.map(|((a, e), x)| format!("{op:?}({x:e}) on {isa} is {a:e}, not {e:e}")));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn results_do_not_depend_on_the_thread_count() -> Result<()> {
    let noise = |n: usize| (n as f32 * 0.7).sin() * 3.0;
    let x = tensor((0..1301 * 23 * 6).map(noise).collect(), &[1301, 23, 3, 2]);
    let sliding = [Sliding { stride: 2, padding: 1, dilation: 2 }; 2];
    let (kernel, heads) = (tensor((0..72).map(noise).collect(), &[3, 2, 3, 4]), x.slice(0, 0..70)?);
    let results = [
        x.unary(Unary::GeluErf)?,
        x.gated(Unary::Sin, &x)?,
        x.causal_mask(1020, 0.0)?,
        x.transpose()?.cast(DType::F16)?,
        x.concat(&x, 0)?.pad([1; 4], [1; 4])?,
        x.layer_norm(1e-5)?,
        x.l2_norm(1e-5)?,
        x.group_norm(2, 1e-5)?,
        x.softmax(0.5, Some(&x))?,
        x.reduce_rows(Reduction::Mean)?,
        x.reduce(Reduction::Sum)?,
        x.argsort(SortOrder::Ascending)?,
        x.top_k(9)?,
        x.conv_2d(&kernel, sliding)?,
        x.pool_2d(Pooling::Mean, [3, 3], sliding)?,
        heads.outer_product(&heads)?,
        heads.attention(&heads, &heads, None, 0.1)?,
    ];
    for isa in Isa::available() {
        let backends = [1, 2, 5].map(|threads| cpu(isa, threads));
        for (index, result) in results.iter().enumerate() {
            let bits = |backend| compute(backend, result).into_iter().map(f32::to_bits).collect::<Vec<_>>();
            let [one, two, five] = backends.clone().map(bits);
            assert!(one == two && one == five, "result {index} on {isa}");
        }
    }
    Ok(())
}
