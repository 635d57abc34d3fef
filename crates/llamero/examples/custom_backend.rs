//! A back end with single copies only and one kernel of its own, checked by the conformance suite.

use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use llamero::tensor::backend::{
    Bindings, Layout, Node, Op, Program, Reference, SingleCopies, batched, conformance, try_vec,
};
use llamero::tensor::{Backend, Binary, Buffer, BufferType, DType, Device, DeviceKind, Result};

/// Stands in for an allocation that a driver would make.
struct Allocation(Mutex<Vec<u8>>);

impl Allocation {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct ToyMemory;

impl SingleCopies for ToyMemory {
    type Memory = Allocation;

    fn name(&self) -> &str {
        "Toy"
    }

    fn alignment(&self) -> usize {
        16
    }

    fn allocate(&self, size: usize) -> Result<Allocation> {
        Ok(Allocation(Mutex::new(try_vec(size)?)))
    }

    fn write(&self, memory: &Allocation, offset: usize, data: &[u8]) -> Result<()> {
        memory.bytes()[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn read(&self, memory: &Allocation, offset: usize, data: &mut [u8]) -> Result<()> {
        data.copy_from_slice(&memory.bytes()[offset..][..data.len()]);
        Ok(())
    }
}

struct Toy {
    device: Device,
    memory: Arc<dyn BufferType>,
}

impl Backend for Toy {
    fn device(&self) -> &Device {
        &self.device
    }

    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.memory.clone()
    }

    fn supports(&self, _: &Node) -> bool {
        true
    }

    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        let compile = |step: &&[Node]| -> Result<Box<dyn Program>> {
            match step {
                [node] if Add::fits(node) => Ok(Box::new(Add::new(node, bindings)?)),
                // The reference runs the ops that have no kernel yet, through `read` and `write`.
                _ => Reference::interpret(&[step], bindings),
            }
        };
        Ok(Box::new(InOrder(steps.iter().map(compile).collect::<Result<_>>()?)))
    }
}

struct InOrder(Vec<Box<dyn Program>>);

impl Program for InOrder {
    fn run(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|program| program.run())
    }
}

/// The sum of two contiguous `f32` tensors of one shape.
struct Add {
    left: (Buffer, Layout),
    right: (Buffer, Layout),
    sum: (Buffer, Layout),
}

impl Add {
    fn fits(node: &Node) -> bool {
        let shape = node.output.layout.shape;
        let plain =
            |layout: Layout| layout.dtype == DType::F32 && layout.is_contiguous() && layout.shape == shape;
        node.op == Op::Binary(Binary::Add) && node.operands().all(|operand| plain(operand.layout))
    }

    fn new(node: &Node, bindings: &Bindings) -> Result<Self> {
        let bind = |operand| bindings.locate(operand).map(|(buffer, layout)| (buffer.clone(), layout));
        Ok(Self { left: bind(&node.inputs[0])?, right: bind(&node.inputs[1])?, sum: bind(&node.output)? })
    }
}

impl Program for Add {
    fn run(&mut self) -> Result<()> {
        // Operands can share a buffer, so only one is locked at a time.
        let load = |(buffer, layout): &(Buffer, Layout)| -> Result<Vec<f32>> {
            let bytes = buffer.memory::<Allocation>()?.bytes();
            Ok(bytes[layout.extent()].as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
        };
        let pairs = load(&self.left)?.into_iter().zip(load(&self.right)?);
        let sums: Vec<u8> = pairs.flat_map(|(left, right)| (left + right).to_le_bytes()).collect();
        let (buffer, layout) = &self.sum;
        ToyMemory.write(buffer.memory()?, layout.offset, &sums)
    }
}

fn main() -> ExitCode {
    let device = Device::new("Toy", "an example device", DeviceKind::Gpu);
    let report = conformance::run(Arc::new(Toy { device, memory: batched(ToyMemory) }));
    println!("{report}");
    if report.failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
