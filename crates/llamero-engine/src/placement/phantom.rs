//! A stand-in for a back end. It decides as the real one does, but only counts the bytes that it would allocate and
//! the time that it would take.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use llamero_tensor::backend::{Bindings, CopyRegion, Node, Operand, Program, Region, Span};
use llamero_tensor::{Backend, Buffer, BufferType, DType, Device, Op, Result, Tensor, Usage};

use super::Rates;

/// The tokens that a sequence is taken to hold, for the cost of attention.
const TYPICAL_DEPTH: usize = 512;

/// What a phantom has been asked for.
#[derive(Default)]
pub(super) struct Tally {
    pub bytes: u64,
    pub seconds: f64,
    /// The ops that it has no kernel for.
    pub refused: BTreeSet<String>,
}

pub(super) struct Phantom {
    real: Arc<dyn Backend>,
    memory: Arc<Memory>,
}

struct Memory {
    real: Arc<dyn BufferType>,
    rates: Option<Rates>,
    tally: Mutex<Tally>,
}

impl Phantom {
    pub fn new(real: &Arc<dyn Backend>, rates: Option<Rates>) -> Arc<Self> {
        let memory = Arc::new(Memory { real: real.buffer_type(), rates, tally: Mutex::default() });
        Arc::new(Self { real: real.clone(), memory })
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.memory.tally()
    }

    /// A weight, which takes its own length on every back end.
    pub fn weight(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let size = Tensor::new(dtype, shape)?.byte_len();
        let buffer = Buffer::from_memory(self.buffer_type(), self.memory.allocate(size)?, size, false);
        buffer.set_usage(Usage::Weights);
        Tensor::in_buffer(&buffer, 0, dtype, shape)
    }
}

impl Backend for Phantom {
    fn device(&self) -> &Device {
        self.real.device()
    }

    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.memory.clone()
    }

    fn supports(&self, node: &Node) -> bool {
        let supported = self.real.supports(node);
        if let (false, Some(input)) = (supported, node.inputs.first()) {
            self.tally().refused.insert(format!("{:?} of {}", node.op, input.layout.dtype));
        }
        supported
    }

    fn fuse(&self, nodes: &[Node]) -> usize {
        self.real.fuse(nodes)
    }

    fn compile(&self, steps: &[&[Node]], _: &Bindings) -> Result<Box<dyn Program>> {
        let seconds = self.memory.rates.map_or(0.0, |rates| {
            let work = steps.iter().copied().flatten().map(|node| node_seconds(node, &rates));
            rates.round_trip_seconds + work.sum::<f64>()
        });
        Ok(Box::new(Delay { memory: self.memory.clone(), seconds }))
    }
}

/// An op is bound by reading its matrix or its state, or by arithmetic. The small ones cost only their launch.
fn node_seconds(node: &Node, rates: &Rates) -> f64 {
    let results = node.output.layout.elements() as f64;
    let (bytes, multiplications) = match (node.op, &node.inputs[..]) {
        (Op::MatMul, [matrix, _]) => {
            (matrix.layout.byte_len() as f64, results * matrix.layout.shape[0] as f64)
        }
        (Op::RoutedMatMul, [experts, _, choices]) => {
            // Tokens are taken to choose at random, and an expert that several of them choose is read once.
            let ([inputs, _, count, _], [used, tokens, ..]) = (experts.layout.shape, choices.layout.shape);
            let unused = (1.0 - used as f64 / count as f64).max(0.0).powf(tokens as f64);
            (experts.layout.byte_len() as f64 * (1.0 - unused), results * inputs as f64)
        }
        // One slot is read, and later written. Each value of it decays, recalls, learns and answers.
        (Op::DeltaRule, [.., memory]) => (slot_bytes(memory), 4.0 * results * memory.layout.shape[1] as f64),
        (Op::KeepMemory, _) => (slot_bytes(&node.output), 0.0),
        (Op::PagedAttention { window, .. }, [_, keys, values, ..]) => {
            let cells = keys.layout.shape[1];
            let depth = cells.min(TYPICAL_DEPTH).min(window.unwrap_or(cells)) as f64;
            let state = keys.layout.byte_len() as f64 + values.layout.byte_len() as f64;
            (state * depth / cells as f64, 2.0 * results * depth)
        }
        _ => (0.0, 0.0),
    };
    rates.op_seconds + (bytes / rates.read_bytes).max(multiplications / rates.multiplications)
}

fn slot_bytes(memory: &Operand) -> f64 {
    (memory.layout.byte_len() / memory.layout.shape[3]) as f64
}

struct Delay {
    memory: Arc<Memory>,
    seconds: f64,
}

impl Program for Delay {
    fn run(&mut self) -> Result<()> {
        self.memory.tally().seconds += self.seconds;
        Ok(())
    }
}

impl Memory {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Charges for bytes that enter or leave `buffer`. The wait for them is part of a program's round trip.
    fn transfer(&self, buffer: &Buffer, span: Span) -> Result<()> {
        if let Bus(Some(bytes_per_second)) = buffer.memory()? {
            self.tally().seconds += (span.len * span.rows) as f64 / bytes_per_second;
        }
        Ok(())
    }
}

/// All that a phantom buffer holds: the speed of the bus between it and the host, if there is one.
struct Bus(Option<f64>);

impl BufferType for Memory {
    fn name(&self) -> &str {
        self.real.name()
    }

    fn alignment(&self) -> usize {
        self.real.alignment()
    }

    fn max_size(&self) -> usize {
        self.real.max_size()
    }

    fn is_host(&self) -> bool {
        self.real.is_host()
    }

    fn allocate(&self, size: usize) -> Result<Box<dyn Any + Send + Sync>> {
        let mut tally = self.tally();
        tally.bytes = tally.bytes.saturating_add(size as u64);
        Ok(Box::new(Bus(self.rates.filter(|_| !self.is_host()).map(|rates| rates.transfer_bytes))))
    }

    fn upload(&self, regions: &[Region<'_>], _: &[u8]) -> Result<()> {
        regions.iter().try_for_each(|region| self.transfer(region.buffer, region.span))
    }

    fn download(&self, regions: &[Region<'_>], _: &mut [u8]) -> Result<()> {
        regions.iter().try_for_each(|region| self.transfer(region.buffer, region.span))
    }

    fn copy(&self, regions: &[CopyRegion<'_>]) -> Result<bool> {
        for region in regions {
            self.transfer(region.source, region.span)?;
            self.transfer(region.target, region.span)?;
        }
        Ok(true)
    }
}
