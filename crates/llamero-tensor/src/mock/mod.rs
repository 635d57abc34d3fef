//! A device for tests. It has memory of its own, counts what it is asked to do, and misbehaves on demand.
//!
//! It computes with the [`Reference`], and it refuses any call that breaks a promise made to back ends.

mod memory;
mod state;

use std::collections::HashMap;
use std::sync::Arc;

use crate::backend::{Bindings, Node, Program, host_buffer_type};
use crate::error::ensure;
use crate::{Backend, Buffer, BufferType, Device, DeviceKind, Location, Reference, Result};
use memory::{MockBufferType, backing};
use state::State;
pub use state::{Call, Counts, Tally};

/// The fixed properties of a [`Mock`].
#[derive(Clone, Debug)]
#[must_use]
pub struct MockOptions {
    name: String,
    alignment: usize,
    max_size: usize,
    capacity: usize,
    fused_nodes: usize,
}

impl Default for MockOptions {
    fn default() -> Self {
        let unlimited = isize::MAX as usize;
        Self { name: "Mock".into(), alignment: 32, max_size: unlimited, capacity: unlimited, fused_nodes: 1 }
    }
}

impl MockOptions {
    /// The name of the device and of its buffer type. The default is `Mock`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Tensors start at multiples of this many bytes. The default is 32.
    pub fn alignment(self, bytes: usize) -> Self {
        Self { alignment: bytes.clamp(1, isize::MAX as usize), ..self }
    }

    /// The size of the largest buffer. By default there is no limit.
    pub fn max_size(self, bytes: usize) -> Self {
        Self { max_size: bytes, ..self }
    }

    /// The bytes that all live buffers may take together. By default there is no limit.
    pub fn capacity(self, bytes: usize) -> Self {
        Self { capacity: bytes, ..self }
    }

    /// How many consecutive nodes run as one step. The default is 1, which fuses nothing.
    pub fn fused_nodes(self, count: usize) -> Self {
        Self { fused_nodes: count, ..self }
    }
}

/// The mock device.
pub struct Mock {
    device: Device,
    buffer_type: Arc<dyn BufferType>,
    state: Arc<State>,
}

impl Mock {
    /// A mock with the default options.
    pub fn new() -> Arc<Self> {
        Self::with_options(MockOptions::default())
    }

    /// A mock with these options.
    pub fn with_options(options: MockOptions) -> Arc<Self> {
        let device = Device::new(&options.name, "mock device", DeviceKind::Gpu);
        let state = Arc::new(State::new(options));
        Arc::new(Self { device, buffer_type: Arc::new(MockBufferType(state.clone())), state })
    }

    /// The calls since the counts were last taken, which starts them again from zero.
    pub fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.state.lock().counts)
    }

    /// The bytes that its live buffers take.
    pub fn allocated(&self) -> usize {
        self.state.lock().allocated
    }

    /// Chooses whether to decline every device copy. If not, it copies from its own memory and the host's.
    pub fn decline_copies(&self, decline: bool) {
        self.state.lock().declines_copies = decline;
    }

    /// Stops supporting the nodes that `refused` picks, in place of any earlier choice.
    pub fn refuse(&self, refused: impl Fn(&Node) -> bool + Send + Sync + 'static) {
        self.state.lock().refused = Some(Arc::new(refused));
    }

    /// Lets `after` more calls of this kind succeed, then fails one. The failed call changes nothing.
    pub fn fail(&self, call: Call, after: usize) {
        self.state.lock().failures.insert(call, after);
    }

    /// Cancels the failures that have not happened yet.
    pub fn cancel_failures(&self) {
        self.state.lock().failures.clear();
    }

    /// The host memory behind the operands of `steps`. Computing there keeps its traffic out of the counts.
    fn backing_bindings(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Bindings> {
        let mut backed = vec![None; bindings.0.len()];
        for step in steps {
            // Results that are never stored live here, and only for their step.
            let mut registers = HashMap::new();
            for node in *step {
                if bindings.0[node.output.storage].is_none() && node.readers.is_some() {
                    let buffer = Buffer::new(&host_buffer_type(), node.output.layout.extent().end)?;
                    registers.insert(node.output.storage, Location { buffer, offset: 0 });
                }
            }
            for operand in step.iter().flat_map(Node::operands) {
                backed[operand.storage] = Some(match registers.get(&operand.storage) {
                    Some(register) => register.clone(),
                    None => {
                        let (buffer, layout) = bindings.locate(operand)?;
                        let (name, offset) = (&self.device.name, layout.offset - operand.layout.offset);
                        ensure!(buffer.is_of(&self.buffer_type), Invalid, "{name} cannot reach {buffer:?}");
                        let aligned = offset.is_multiple_of(self.buffer_type.alignment());
                        ensure!(aligned, Invalid, "{name} cannot use a tensor at byte {offset}");
                        Location { buffer: backing(buffer)?.clone(), offset }
                    }
                });
            }
        }
        Ok(Bindings(backed))
    }
}

impl Backend for Mock {
    fn device(&self) -> &Device {
        &self.device
    }

    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.buffer_type.clone()
    }

    fn supports(&self, node: &Node) -> bool {
        let refused = self.state.lock().refused.clone();
        refused.is_none_or(|refused| !refused(node))
    }

    fn fuse(&self, nodes: &[Node]) -> usize {
        self.state.options.fused_nodes.min(nodes.len())
    }

    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        self.state.begin(Call::Compile, |counts| counts.compiles += 1)?;
        for node in steps.iter().copied().flatten() {
            ensure!(
                self.supports(node),
                Invalid,
                "{} was given {:?}, which it refused",
                self.device.name,
                node.op
            );
        }
        let program = Reference::interpret(steps, &self.backing_bindings(steps, bindings)?)?;
        let operands = steps.iter().copied().flatten().flat_map(Node::operands);
        let _buffers =
            operands.filter_map(|operand| Some(bindings.locate(operand).ok()?.0.clone())).collect();
        Ok(Box::new(MockProgram { program, state: self.state.clone(), _buffers }))
    }
}

impl std::fmt::Debug for Mock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Mock").field(&self.state.options).finish()
    }
}

struct MockProgram {
    program: Box<dyn Program>,
    state: Arc<State>,
    /// Held so that they count as allocated while the program can use them.
    _buffers: Vec<Buffer>,
}

impl Program for MockProgram {
    fn run(&mut self) -> Result<()> {
        self.state.begin(Call::Run, |counts| counts.runs += 1)?;
        self.program.run()
    }
}
