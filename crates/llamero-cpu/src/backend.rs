//! The CPU as a [`Backend`].

use std::sync::{Arc, Mutex};

use llamero_tensor::backend::{Bindings, Layout, Node, Program, host_buffer_type};
use llamero_tensor::{
    Backend, Buffer, BufferType, Device, DeviceKind, Error, ErrorKind, Op, Result, SharedBytes, fusion,
};

use crate::Isa;
use crate::isa::with_simd;
use crate::matmul::Matrix;
use crate::program::{self, Workers};
use crate::simd::Simd;
use crate::{Limits, OpTime};

const MAX_THREADS: usize = 1024;

/// How the CPU back end runs.
#[derive(Clone, Copy, Debug)]
pub struct CpuOptions {
    /// Threads that compute, the caller's included.
    pub threads: usize,
    /// The instruction set. `None` means the one that `LLAMERO_ISA` names, or else the fastest.
    pub isa: Option<Isa>,
    /// Whether weights stay in memory in the kernels' layout. If not, each use packs them again from their file,
    /// which is slower, gives the same bits, and lets a model larger than memory run.
    pub keep_packed: bool,
}

/// The CPU back end. It runs one program at a time, on all its threads.
pub struct Cpu {
    device: Device,
    isa: Isa,
    keep_packed: bool,
    workers: Arc<Mutex<Workers>>,
}

impl Cpu {
    /// Starts the threads.
    pub fn new(CpuOptions { threads, isa, keep_packed }: CpuOptions) -> Result<Self> {
        if !(1..=MAX_THREADS).contains(&threads) {
            let message = format!("the number of threads must be between 1 and {MAX_THREADS}, not {threads}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let isa = Isa::choose(isa)?;
        let workers = Workers::new(threads)?;
        let device = Device::new("CPU", format!("{isa}, {threads} threads"), DeviceKind::Cpu);
        Ok(Self { device, isa, keep_packed, workers: Arc::new(Mutex::new(workers)) })
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// Starts or stops timing steps, and returns the totals since the last call.
    pub fn profile(&self, is_on: bool) -> Vec<OpTime> {
        std::mem::replace(&mut Workers::lock(&self.workers).profile, is_on.then(Vec::new)).unwrap_or_default()
    }

    /// Measures the machine, which takes about a second and 512 MiB.
    pub fn limits(&self) -> Result<Limits> {
        with_simd!(self.isa, |s| Limits::measure(s, &mut Workers::lock(&self.workers).pool))?
    }
}

impl Backend for Cpu {
    fn device(&self) -> &Device {
        &self.device
    }

    fn buffer_type(&self) -> Arc<dyn BufferType> {
        host_buffer_type()
    }

    fn supports(&self, _: &Node) -> bool {
        true
    }

    fn reads_in_place(&self, node: &Node, input: usize, buffer: &Buffer) -> bool {
        let as_matrix = |matrix: &Matrix| {
            matches!(node.op, Op::MatMul | Op::RoutedMatMul | Op::GetRows)
                && input == 0
                && matrix.serves(self.isa, &node.inputs[0].layout)
        };
        buffer.is_of(&host_buffer_type()) || buffer.memory().is_ok_and(as_matrix)
    }

    fn load_weight(&self, layout: &Layout, bytes: SharedBytes) -> Result<Buffer> {
        if !self.keep_packed || !Matrix::can_hold(layout) {
            return Buffer::from_shared(bytes);
        }
        with_simd!(self.isa, |s| Matrix::load(
            s.base(),
            self.isa,
            layout,
            bytes,
            &mut Workers::lock(&self.workers).pool
        ))?
    }

    fn fuse(&self, nodes: &[Node]) -> usize {
        let group = fusion::matmuls(nodes).or_else(|| fusion::routed(nodes)).map(|group| group.node_count());
        group.or_else(|| fusion::scan(nodes).map(|scan| scan.node_count())).unwrap_or(1)
    }

    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        with_simd!(self.isa, |s| program::compile(s, steps, bindings, self.workers.clone()))?
    }
}
