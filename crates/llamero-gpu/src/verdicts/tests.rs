//! The choice between variants, on a device that is the reference with a fault.

use std::cell::Cell;
use std::sync::Mutex;

use llamero_tensor::backend::{Bindings, Program};
use llamero_tensor::{BufferType, DType, Device, Op};

use super::*;

const FAST: Features =
    Features { subgroups: false, integer_dot: true, cooperative_matrix: None, tensor_cores: false };

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    /// A matmul leaves out its last 32 products.
    Wrong,
    Refused,
}

struct Flawed {
    reference: Reference,
    flaw: Flaw,
    seen: Mutex<Vec<Node>>,
}

impl Backend for Flawed {
    fn device(&self) -> &Device {
        self.reference.device()
    }
    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.reference.buffer_type()
    }
    fn supports(&self, node: &Node) -> bool {
        self.reference.supports(node)
    }
    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        let mut nodes = steps.concat();
        self.seen.lock().unwrap().extend(nodes.clone());
        match self.flaw {
            Flaw::None => {}
            Flaw::Wrong => nodes.iter_mut().filter(|node| node.op == Op::MatMul).for_each(|node| {
                node.inputs[..2].iter_mut().for_each(|input| input.layout.shape[0] -= 32);
            }),
            Flaw::Refused => return Err(Error::new(ErrorKind::Device, "the kernel does not compile")),
        }
        self.reference.compile(&Vec::from_iter(nodes.chunks(1)), bindings)
    }
}

fn flawed(flaw: Flaw) -> Arc<Flawed> {
    Arc::new(Flawed { reference: Reference::new(), flaw, seen: Mutex::default() })
}

fn matmul_step(dtype: DType) -> Vec<Node> {
    let product =
        Tensor::new(dtype, &[4096, 8]).unwrap().matmul(&Tensor::new(DType::F32, &[4096]).unwrap()).unwrap();
    let recorder = flawed(Flaw::None);
    Scheduler::new([recorder.clone() as _]).plan(&Graph::new([&product]).unwrap()).unwrap();
    recorder.seen.lock().unwrap().clone()
}

/// The features that a new process would choose, and how many probes it would run.
fn choose(folder: &Path, driver: &str, dtype: DType, [fast, plain]: [Flaw; 2]) -> (Result<Features>, usize) {
    let (mut verdicts, runs) = (Verdicts::new("GPU0", driver, FAST, &[], Some(folder)), Cell::new(0));
    let unchecked = |features| {
        runs.set(runs.get() + 1);
        flawed(if features == FAST { fast } else { plain }) as _
    };
    (verdicts.features_for(&matmul_step(dtype), &unchecked), runs.get())
}

#[test]
fn a_variant_is_checked_once_for_a_driver_and_a_wrong_one_gives_way() {
    let (folder, plain) = (tempfile::tempdir().unwrap(), Features::default());
    let choose = |driver, dtype, flaws| {
        let (features, runs) = choose(folder.path(), driver, dtype, flaws);
        (features.unwrap(), runs)
    };
    assert_eq!(choose("1", DType::Q4_0, [Flaw::None; 2]), (FAST, 1));
    assert_eq!(choose("1", DType::Q4_0, [Flaw::Wrong; 2]), (FAST, 0));
    assert_eq!(choose("1", DType::Q8_0, [Flaw::Wrong, Flaw::None]), (plain, 2));
    assert_eq!(choose("1", DType::Q8_0, [Flaw::None; 2]), (plain, 0));
    assert_eq!(choose("1", DType::F16, [Flaw::Refused, Flaw::None]), (plain, 2));
    assert_eq!(choose("2", DType::Q8_0, [Flaw::None; 2]), (FAST, 1));
}

#[test]
fn a_step_with_no_right_variant_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for expected_runs in [2, 0] {
        let (outcome, runs) = choose(folder.path(), "1", DType::Q4_0, [Flaw::Wrong; 2]);
        let message = outcome.unwrap_err().to_string();
        assert!(message.starts_with("GPU0 computes a q4_0 matmul") && runs == expected_runs, "{message}");
    }
}

#[test]
fn damaged_verdicts_are_made_again() {
    let folder = tempfile::tempdir().unwrap();
    choose(folder.path(), "1", DType::Q4_0, [Flaw::Wrong, Flaw::None]).0.unwrap();
    let file = std::fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    let bytes = std::fs::read(&file).unwrap();
    let forged = String::from_utf8_lossy(&bytes[8..]).replace("failed", "passed");
    std::fs::write(&file, [&bytes[..8], forged.as_bytes()].concat()).unwrap();
    let (features, runs) = choose(folder.path(), "1", DType::Q4_0, [Flaw::Wrong, Flaw::None]);
    assert_eq!((features.unwrap(), runs), (Features::default(), 2));
}
