//! One suite for every back end: each op against the [`Reference`], and each transfer against a byte array.

mod attention;
mod experts;
mod fixture;
mod general_ops;
mod model_ops;
mod recurrent;
mod transfers;

use std::fmt;
use std::sync::Arc;

use crate::{Backend, DType, ErrorKind, Graph, Reference, Result, Scheduler, Tensor};
use fixture::Fixture;
pub use fixture::random_blocks;

/// The error allowed in an `f32` result, as a share of the root mean square of the expected values.
const F32_TOLERANCE: f32 = 2e-5;

/// The error allowed where a back end declares a matmul in `f16`. Rounding both sides to 11 bits makes a product err by
/// up to 2^-10, and a gate multiplies two. That error grows with a value, so it is a share of the value itself where
/// that is above the root mean square.
const F16_TOLERANCE: f32 = 1.0 / 512.0;

/// How a back end did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The number of cases that gave the right result.
    pub passed: usize,
    /// The cases with an op that the back end does not claim to support.
    pub unsupported: Vec<String>,
    /// The cases that went wrong, each with how.
    pub failed: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} passed, {} unsupported, {} failed",
            self.passed,
            self.unsupported.len(),
            self.failed.len()
        )?;
        self.failed.iter().try_for_each(|failure| write!(f, "\n  {failure}"))
    }
}

/// Runs the whole suite on `backend`.
pub fn run(backend: Arc<dyn Backend>) -> Report {
    let mut suite = Suite { backend, report: Report::default() };
    transfers::run(&mut suite);
    model_ops::run(&mut suite);
    attention::run(&mut suite);
    experts::run(&mut suite);
    recurrent::run(&mut suite);
    general_ops::run(&mut suite);
    suite.report
}

fn weight_types() -> impl Iterator<Item = DType> {
    let is_weight =
        |dtype: &DType| dtype.is_quantized() || matches!(dtype, DType::F32 | DType::F16 | DType::BF16);
    DType::ALL.iter().copied().filter(is_weight)
}

struct Suite {
    backend: Arc<dyn Backend>,
    report: Report,
}

impl Suite {
    /// Checks the result that `build` describes, to `f32` accuracy.
    fn check(&mut self, name: impl fmt::Display, build: impl Fn(&mut Fixture) -> Result<Tensor>) {
        self.check_within(name, F32_TOLERANCE, build);
    }

    /// Checks that no value is further from the reference than `tolerance` times the root mean square.
    fn check_within(
        &mut self,
        name: impl fmt::Display,
        tolerance: f32,
        build: impl Fn(&mut Fixture) -> Result<Tensor>,
    ) {
        self.record(name, self.compare(tolerance, |f| Ok([build(f)?])));
    }

    /// [`Suite::check`] for several results of one graph.
    fn check_each<const N: usize>(
        &mut self,
        name: impl fmt::Display,
        build: impl Fn(&mut Fixture) -> Result<[Tensor; N]>,
    ) {
        self.record(name, self.compare(F32_TOLERANCE, build));
    }

    fn compare<const N: usize>(
        &self,
        tolerance: f32,
        build: impl Fn(&mut Fixture) -> Result<[Tensor; N]>,
    ) -> Result<Option<String>> {
        let actual = compute_each(self.backend.clone(), &build)?;
        let in_halves = Graph::new(&actual)?.nodes().iter().any(|node| self.backend.rounds_to_half(node));
        let relative = if in_halves { F16_TOLERANCE } else { 0.0 };
        let expected = compute_each(Arc::new(Reference::new()), &build)?;
        for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            let fault = mismatch(&actual.to_f32()?, &expected.to_f32()?, tolerance.max(relative), relative);
            if let Some(fault) = fault {
                return Ok(Some(if N > 1 { format!("in result {index}, {fault}") } else { fault }));
            }
        }
        Ok(None)
    }

    /// Checks that the result has the reference's bytes, except that any NaN stands for any other.
    fn check_exactly(&mut self, name: impl fmt::Display, build: impl Fn(&mut Fixture) -> Result<Tensor>) {
        let outcome = compute(self.backend.clone(), &build)
            .and_then(|actual| differing_block(&actual, &compute(Arc::new(Reference::new()), &build)?));
        self.record(name, outcome);
    }

    /// Checks that running what `build` describes is refused with an error of `kind`.
    fn check_refused(
        &mut self,
        name: impl fmt::Display,
        kind: ErrorKind,
        build: impl Fn(&mut Fixture) -> Result<Tensor>,
    ) {
        let outcome = match compute(self.backend.clone(), &build) {
            Ok(_) => Ok(Some(format!("ran, where an error of kind {kind:?} was due"))),
            Err(error) if error.kind() == kind => Ok(None),
            Err(error) => Err(error),
        };
        self.record(name, outcome);
    }

    /// Records a case whose outcome is a description of what was wrong, if anything.
    fn record(&mut self, name: impl fmt::Display, outcome: Result<Option<String>>) {
        match outcome {
            Ok(None) => self.report.passed += 1,
            Ok(Some(fault)) => self.report.failed.push(format!("{name}: {fault}")),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.report.unsupported.push(name.to_string())
            }
            Err(error) => self.report.failed.push(format!("{name}: {error}")),
        }
    }
}

fn compute(backend: Arc<dyn Backend>, build: impl Fn(&mut Fixture) -> Result<Tensor>) -> Result<Tensor> {
    compute_each(backend, |f| Ok([build(f)?])).map(|[result]| result)
}

fn compute_each<const N: usize>(
    backend: Arc<dyn Backend>,
    build: impl Fn(&mut Fixture) -> Result<[Tensor; N]>,
) -> Result<[Tensor; N]> {
    let results = build(&mut Fixture::new(backend.clone()))?;
    Scheduler::new([backend]).compute(&Graph::new(&results)?)?;
    Ok(results)
}

fn differing_block(actual: &Tensor, expected: &Tensor) -> Result<Option<String>> {
    let blocks = |tensor: &Tensor| -> Result<Vec<Option<Vec<u8>>>> {
        let (dtype, mut bytes) = (tensor.dtype(), vec![0; tensor.byte_len()]);
        tensor.get_bytes(0, &mut bytes)?;
        let firsts = tensor.to_f32()?.into_iter().step_by(dtype.block_len());
        let blocks = bytes.chunks(dtype.block_bytes()).zip(firsts);
        Ok(blocks.map(|(block, first)| (!first.is_nan()).then(|| block.to_vec())).collect())
    };
    let mut pairs = blocks(actual)?.into_iter().zip(blocks(expected)?).enumerate();
    Ok(pairs.find(|(_, (a, e))| a != e).map(|(at, (a, e))| format!("block {at} is {a:02x?}, not {e:02x?}")))
}

fn mismatch(actual: &[f32], expected: &[f32], tolerance: f32, relative: f32) -> Option<String> {
    let squares = expected.iter().filter(|value| value.is_finite()).map(|&value| f64::from(value).powi(2));
    let bound = tolerance * (squares.sum::<f64>() / expected.len() as f64).sqrt() as f32;
    let agree = |a: f32, e: f32| {
        a == e || (a - e).abs() <= bound.max(relative * e.abs()) || (a.is_nan() && e.is_nan())
    };
    let at = actual.iter().zip(expected).position(|(&a, &e)| !agree(a, e))?;
    Some(format!("value {at} is {}, not {} within {bound:e}", actual[at], expected[at]))
}
