//! Devices that compute nothing, hold nothing, and advance a clock by what a script says that work costs.
//!
//! Their costs have another form than the planner's model: they add up where it takes a maximum, only large ops have
//! a launch cost, and each transfer has a latency.

use std::any::Any;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use llamero_engine::placement::Clock;
use llamero_models::checkpoint::Checkpoint;
use llamero_tensor::backend::{Bindings, CopyRegion, Layout, Node, Program, Region, Span};
use llamero_tensor::{
    Backend, Buffer, BufferType, DType, Device, DeviceKind, Error, Op, Result, SharedBytes,
};

#[derive(Clone, Default)]
pub struct Stopwatch(Arc<AtomicU64>);

impl Stopwatch {
    fn advance(&self, seconds: f64) {
        self.0.fetch_add((seconds * 1e9) as u64, Relaxed);
    }
}

impl Clock for Stopwatch {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed))
    }
}

/// Rates are per second, and costs in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Script {
    pub read: f64,
    /// How many times longer `Q6_K` weights take to read.
    pub q6_k_penalty: f64,
    pub multiply: f64,
    pub launch: f64,
    pub bus: f64,
    pub latency: f64,
    pub capacity: u64,
    pub paging: Paging,
}

#[derive(Clone, Copy, Debug)]
pub enum Paging {
    Never,
    /// What is allocated beyond this many bytes is read over the bus.
    Spills(u64),
    /// As much is, but of the oldest memory.
    EvictsOldest(u64),
    /// With more than this many bytes allocated, everything is.
    Thrashes(u64),
}

pub const CPU: Script = Script {
    read: 25e9,
    q6_k_penalty: 1.0,
    multiply: 2e11,
    launch: 2e-6,
    bus: f64::INFINITY,
    latency: 0.0,
    capacity: u64::MAX,
    paging: Paging::Never,
};

/// Roughly a Radeon RX 6500 XT.
pub const CARD: Script = Script {
    read: 120e9,
    q6_k_penalty: 1.0,
    multiply: 4e12,
    launch: 8e-6,
    bus: 6e9,
    latency: 60e-6,
    capacity: 4096 << 20,
    paging: Paging::Never,
};

pub struct Scripted {
    device: Device,
    memory: Arc<Memory>,
}

struct Memory {
    script: Script,
    clock: Stopwatch,
    allocated: Arc<AtomicU64>,
}

struct Block {
    /// The bytes that were allocated before it.
    start: u64,
    size: u64,
    /// The part of it that did not fit on the card.
    spilled: f64,
    bus: f64,
    allocated: Arc<AtomicU64>,
}

impl Drop for Block {
    fn drop(&mut self) {
        self.allocated.fetch_sub(self.size, Relaxed);
    }
}

impl Scripted {
    pub fn new(name: &str, script: Script, clock: &Stopwatch) -> Arc<Self> {
        let memory = Arc::new(Memory { script, clock: clock.clone(), allocated: Arc::default() });
        let kind = if memory.is_host() { DeviceKind::Cpu } else { DeviceKind::Gpu };
        Arc::new(Self { device: Device::new(name, "scripted", kind), memory })
    }

    pub fn allocated(&self) -> u64 {
        self.memory.allocated.load(Relaxed)
    }
}

impl Backend for Scripted {
    fn device(&self) -> &Device {
        &self.device
    }

    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.memory.clone()
    }

    fn supports(&self, _: &Node) -> bool {
        true
    }

    fn load_weight(&self, _: &Layout, bytes: SharedBytes) -> Result<Buffer> {
        Buffer::new(&self.buffer_type(), bytes.len())
    }

    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        let mut work = Work { memory: self.memory.clone(), seconds: 0.0, reads: Vec::new() };
        for node in steps.iter().copied().flatten() {
            // Attention is charged for a full context.
            let (streamed, depth) = match node.op {
                Op::MatMul => (&node.inputs[..1], node.inputs[0].layout.shape[0]),
                Op::PagedAttention { .. } => (&node.inputs[1..3], 2 * node.inputs[1].layout.shape[1]),
                _ => continue,
            };
            let script = self.memory.script;
            work.seconds += script.launch + (node.output.layout.elements() * depth) as f64 / script.multiply;
            for operand in streamed {
                let penalty = if operand.layout.dtype == DType::Q6K { script.q6_k_penalty } else { 1.0 };
                work.reads
                    .push((bindings.locate(operand)?.0.clone(), operand.layout.byte_len() as f64 * penalty));
            }
        }
        Ok(Box::new(work))
    }
}

struct Work {
    memory: Arc<Memory>,
    seconds: f64,
    reads: Vec<(Buffer, f64)>,
}

impl Program for Work {
    fn run(&mut self) -> Result<()> {
        let Memory { script, clock, allocated } = &*self.memory;
        let beyond = |limit: u64| allocated.load(Relaxed).saturating_sub(limit);
        clock.advance(self.seconds);
        for (buffer, bytes) in &self.reads {
            let block = buffer.memory::<Block>()?;
            let far = match script.paging {
                Paging::Thrashes(limit) if beyond(limit) > 0 => 1.0,
                Paging::EvictsOldest(limit) => {
                    (beyond(limit + block.start) as f64 / block.size as f64).min(1.0)
                }
                _ => block.spilled,
            };
            clock.advance(bytes * (far / script.bus + (1.0 - far) / script.read));
        }
        Ok(())
    }
}

impl Memory {
    fn transfer(&self, moves: impl Iterator<Item = (Span, f64)>) -> Result<()> {
        let seconds = moves.map(|(span, rate)| (span.len * span.rows) as f64 / rate).sum::<f64>();
        self.clock.advance(self.script.latency + seconds);
        Ok(())
    }
}

impl BufferType for Memory {
    fn name(&self) -> &str {
        "scripted"
    }

    fn alignment(&self) -> usize {
        256
    }

    fn max_size(&self) -> usize {
        1 << 30
    }

    fn is_host(&self) -> bool {
        self.script.bus.is_infinite()
    }

    fn allocate(&self, size: usize) -> Result<Box<dyn Any + Send + Sync>> {
        let total = self.allocated.load(Relaxed) + size as u64;
        if total > self.script.capacity {
            return Err(Error::out_of_memory(size, self.name()));
        }
        self.allocated.store(total, Relaxed);
        let spilled = match self.script.paging {
            Paging::Spills(limit) => (total.saturating_sub(limit) as f64 / size as f64).min(1.0),
            _ => 0.0,
        };
        Ok(Box::new(Block {
            start: total - size as u64,
            size: size as u64,
            spilled,
            bus: self.script.bus,
            allocated: self.allocated.clone(),
        }))
    }

    fn upload(&self, regions: &[Region<'_>], _: &[u8]) -> Result<()> {
        self.transfer(regions.iter().map(|region| (region.span, self.script.bus)))
    }

    fn download(&self, regions: &[Region<'_>], _: &mut [u8]) -> Result<()> {
        self.transfer(regions.iter().map(|region| (region.span, self.script.bus)))
    }

    fn copy(&self, regions: &[CopyRegion<'_>]) -> Result<bool> {
        let rate = |source: &Buffer| source.memory::<Block>().unwrap().bus.min(self.script.bus);
        self.transfer(regions.iter().map(|region| (region.span, rate(region.source)))).map(|()| true)
    }
}

/// Llama 2 7B with weights of this type, over zero pages that nothing reads.
pub fn seven_b(weights: &str) -> Checkpoint {
    static ZEROS: LazyLock<SharedBytes> = LazyLock::new(|| vec![0; 4096 * 32_000 * 2].into());
    let shapes = Checkpoint::synthetic(&format!("7b:{weights}")).unwrap();
    let tensors = shapes.tensors().map(|info| (info.clone(), ZEROS.slice(0..info.byte_len()).unwrap()));
    Checkpoint::from_parts(shapes.metadata().clone(), tensors.collect())
}
