//! From a graph to a plan: place, cut, fuse, plan memory, bind.

mod draft;
mod memory;
mod place;
mod plan;
mod split;

use std::collections::HashMap;
use std::sync::Arc;

use crate::backend::Bindings;
use crate::context::allocate_together;
use crate::error::ensure;
use crate::tensor::Origin;
use crate::{Backend, Buffer, Graph, Location, Result, Tensor, Usage};
use draft::Draft;
use plan::Residents;
pub use plan::{Plan, Split};
use split::Cut;

/// Runs graphs over one or more back ends, and owns the memory for their results.
///
/// That memory is reused as soon as a result is dead, and reallocated only to grow.
#[derive(Debug)]
pub struct Scheduler {
    backends: Vec<Arc<dyn Backend>>,
    arenas: Vec<Vec<Buffer>>,
    residents: Residents,
    pins: HashMap<u64, usize>,
}

impl Scheduler {
    /// A scheduler over `backends`, most preferred first. The CPU, which runs every op, usually comes last.
    pub fn new(backends: impl IntoIterator<Item = Arc<dyn Backend>>) -> Self {
        let backends: Vec<_> = backends.into_iter().collect();
        let arenas = vec![Vec::new(); backends.len()];
        Self { backends, arenas, residents: Residents::default(), pins: HashMap::new() }
    }

    /// The back ends, in the order given.
    pub fn backends(&self) -> &[Arc<dyn Backend>] {
        &self.backends
    }

    /// Runs the op behind `tensor` on back end number `backend`.
    ///
    /// Other ops run where they write in place, or else where their weights are, or else where their largest
    /// input is. An input has no op to pin: it is placed by allocating it.
    pub fn pin(&mut self, tensor: &Tensor, backend: usize) -> Result<()> {
        ensure!(backend < self.backends.len(), OutOfRange, "the scheduler has no back end number {backend}");
        let is_input = matches!(tensor.viewed().0.origin, Origin::Leaf);
        ensure!(!is_input, Invalid, "{tensor} is an input, which is placed by allocating it, not by a pin");
        self.pins.insert(tensor.0.version, backend);
        Ok(())
    }

    /// Forgets all pins.
    pub fn unpin_all(&mut self) {
        self.pins.clear();
    }

    /// The bytes that the results of `graph` need on each back end. Nothing is allocated.
    pub fn measure(&self, graph: &Graph) -> Result<Vec<usize>> {
        let total = |sizes: &[usize]| sizes.iter().fold(0usize, |sum, &size| sum.saturating_add(size));
        Ok(self.draft(graph)?.packings.iter().map(|packing| total(&packing.sizes)).collect())
    }

    /// Allocates the memory that the results of `graph` need, so that smaller graphs allocate nothing.
    pub fn reserve(&mut self, graph: &Graph) -> Result<()> {
        self.grow(&self.draft(graph)?)
    }

    /// The bytes held for results on back end number `backend`.
    pub fn buffer_size(&self, backend: usize) -> usize {
        self.arenas.get(backend).into_iter().flatten().map(Buffer::size).sum()
    }

    /// Prepares `graph` to run. Inputs that have no memory get their own, which they keep.
    pub fn plan(&mut self, graph: &Graph) -> Result<Plan> {
        let draft = self.draft(graph)?;
        self.grow(&draft)?;
        let slots = || graph.storages.iter().zip(&draft.cut.slots);
        for (index, backend) in self.backends.iter().enumerate() {
            let leaves = slots().filter(|(_, slot)| slot.is_leaf && slot.home == index);
            allocate_together(leaves.map(|(entry, _)| &entry.storage), &backend.buffer_type())?;
        }
        let locate = |(index, slot): (usize, &split::Slot)| match draft.requests[index] {
            Some(request) => {
                let (buffer, offset) = draft.packings[slot.home].places[request];
                Some(Location { buffer: self.arenas[slot.home][buffer].clone(), offset })
            }
            None => graph.storages.get(index)?.storage.fixed.get().cloned(),
        };
        let bindings = Bindings(draft.cut.slots.iter().enumerate().map(locate).collect());
        Plan::new(graph, &draft, &self.backends, &bindings, self.residents.clone())
    }

    /// Plans `graph` and runs it once.
    pub fn compute(&mut self, graph: &Graph) -> Result<()> {
        self.plan(graph)?.run()
    }

    fn draft(&self, graph: &Graph) -> Result<Draft> {
        ensure!(!self.backends.is_empty(), Invalid, "a scheduler needs at least one back end");
        let placement = place::place(graph, &self.backends, &self.pins)?;
        Ok(Draft::new(Cut::new(graph, &self.backends, &placement), &self.backends))
    }

    fn grow(&mut self, draft: &Draft) -> Result<()> {
        for ((arena, packing), backend) in self.arenas.iter_mut().zip(&draft.packings).zip(&self.backends) {
            for (index, &size) in packing.sizes.iter().enumerate() {
                if arena.get(index).is_none_or(|buffer| buffer.size() < size) {
                    let buffer = Buffer::new(&backend.buffer_type(), size)?;
                    buffer.set_usage(Usage::Compute);
                    match arena.get_mut(index) {
                        Some(smaller) => *smaller = buffer,
                        None => arena.push(buffer),
                    }
                }
            }
        }
        Ok(())
    }
}

/// A [`Scheduler`] for one back end.
#[derive(Debug)]
pub struct GraphAllocator(Scheduler);

impl GraphAllocator {
    /// An allocator that holds no memory yet.
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self(Scheduler::new([backend]))
    }

    /// Allocates the memory that the results of `graph` need, so that smaller graphs allocate nothing.
    pub fn reserve(&mut self, graph: &Graph) -> Result<()> {
        self.0.reserve(graph)
    }

    /// Prepares `graph` to run. Inputs that have no memory get their own, which they keep.
    pub fn allocate(&mut self, graph: &Graph) -> Result<Plan> {
        self.0.plan(graph)
    }

    /// The bytes held for results.
    pub fn buffer_size(&self) -> usize {
        self.0.buffer_size(0)
    }
}
