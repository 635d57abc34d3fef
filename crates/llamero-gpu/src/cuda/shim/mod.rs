//! Stand-ins for cards, which run the kernels' own source on the processor. `LLAMERO_CUDA_SHIM` turns them on.
//!
//! They are as awkward as CUDA allows. Work waits for the next synchronization, a graph's stage runs backward, fresh
//! memory is full of NaNs, and an access that is misaligned or outside the card's memory loses the device.
//!
//! `CUDA0` and `CUDA2` have compute capability 9.0, and `CUDA1` has 7.5. Only the first two can reach each other. With
//! `LLAMERO_CUDA_SHIM=faulty`, `dp4a` and the tensor cores give wrong sums.

mod compiler;

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use llamero_tensor::{Error, ErrorKind, Result};

use super::discover::Facts;
use super::driver::{Address, Card, Driver, Function, Graph, Launch, Piece};
use crate::device::{DeviceClass, DeviceInfo};
use compiler::HostCompiler;

const CARD_BYTES: usize = 8 << 30;

/// The size of each allocation, and the card that it is on unless it is pinned.
static MEMORY: Mutex<BTreeMap<Address, (Layout, Option<i32>)>> = Mutex::new(BTreeMap::new());

pub(super) fn devices(mode: &str) -> Result<Vec<DeviceInfo>> {
    let describe = |(ordinal, arch): (i32, i32)| {
        let open = Arc::new(move || Ok(Box::new(Shim { ordinal, state: Mutex::default() }) as _));
        let card = Card { open, compiler: Arc::new(HostCompiler { arch, is_faulty: mode == "faulty" }) };
        let (description, bytes) = ("the CUDA shim".to_owned(), CARD_BYTES as u64);
        let facts = Facts {
            description,
            class: DeviceClass::Software,
            uuid: [ordinal as u8; 16],
            total: bytes,
            free: bytes,
        };
        facts.into_info(ordinal, format!("shim {mode}, sm_{arch}"), card)
    };
    Ok((0..).zip([90, 75, 90]).map(describe).collect())
}

fn failed(reason: impl Display) -> Error {
    Error::new(ErrorKind::Device, format_args!("the CUDA shim failed: {reason}"))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

enum Work {
    Zero(Address, usize),
    Copy(Piece),
    Launch(Launch),
    Free(Address),
}

struct Shim {
    ordinal: i32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queue: Vec<Work>,
    graphs: Vec<Vec<Launch>>,
    pinned: Vec<Address>,
    peers: Vec<i32>,
    failure: Option<Error>,
}

fn allocate(size: usize, card: Option<i32>) -> Result<NonNull<u8>> {
    let full = || Error::out_of_memory(size, "shim");
    let layout =
        Layout::from_size_align(size.max(1), 256).ok().filter(|_| size <= CARD_BYTES).ok_or_else(full)?;
    // SAFETY: the size is not zero, and that many bytes are written.
    let start =
        unsafe { NonNull::new(std::alloc::alloc(layout)).inspect(|start| start.write_bytes(0xff, size)) };
    let start = start.ok_or_else(full)?;
    lock(&MEMORY).insert(start.as_ptr() as Address, (layout, card));
    Ok(start)
}

impl Shim {
    fn queue(&self, work: Work) -> Result<()> {
        let mut state = lock(&self.state);
        state.queue.push(work);
        state.failure.clone().map_or(Ok(()), Err)
    }

    fn perform(&self, work: &Work, peers: &[i32]) -> Result<()> {
        // Nothing is freed while this is held.
        let mut memory = lock(&MEMORY);
        let is_reached =
            |card: Option<i32>| card.is_none_or(|card| card == self.ordinal || peers.contains(&card));
        let reached = memory.iter().filter(|(_, (_, card))| is_reached(*card));
        let reached =
            Vec::from_iter(reached.map(|(&start, (layout, _))| [start, start + layout.size() as u64]));
        let checked = |start: Address, len: u64| {
            let found = reached.get(reached.partition_point(|[_, end]| *end <= start));
            let is_inside = found.is_some_and(|&[first, end]| first <= start && start + len <= end);
            is_inside.then_some(start as *mut u8).ok_or_else(|| failed("a copy outside the card's memory"))
        };
        // SAFETY: every access is checked against the live allocations, which the host has left to the card.
        unsafe {
            match *work {
                Work::Zero(start, len) => checked(start, len as u64)?.write_bytes(0, len),
                Work::Copy(Piece { source, target, source_stride, target_stride, len, rows }) => {
                    if rows > 1 && source_stride.min(target_stride) < len {
                        return Err(failed("a pitch below the width"));
                    }
                    for row in 0..rows {
                        let from = checked(source + row * source_stride, len)?;
                        checked(target + row * target_stride, len)?.copy_from(from, len as usize);
                    }
                }
                Work::Launch(ref launch) => compiler::run(launch, &reached)?,
                Work::Free(start) => {
                    let (layout, _) = memory.remove(&start).ok_or_else(|| failed("a second free"))?;
                    std::alloc::dealloc(start as *mut u8, layout);
                }
            }
        }
        Ok(())
    }
}

impl Driver for Shim {
    fn ordinal(&self) -> i32 {
        self.ordinal
    }

    fn reach(&self, ordinal: i32) -> bool {
        let is_possible = self.ordinal.max(ordinal) < 2;
        lock(&self.state).peers.extend(is_possible.then_some(ordinal));
        is_possible
    }

    fn allocate(&self, size: usize) -> Result<Address> {
        allocate(size, Some(self.ordinal)).map(|start| start.as_ptr() as Address)
    }

    unsafe fn free(&self, address: Address) {
        let _ = self.queue(Work::Free(address));
    }

    fn pin(&self, size: usize) -> Result<NonNull<u8>> {
        allocate(size, None).inspect(|start| lock(&self.state).pinned.push(start.as_ptr() as Address))
    }

    unsafe fn zero(&self, address: Address, len: usize) -> Result<()> {
        self.queue(Work::Zero(address, len))
    }

    unsafe fn copy(&self, piece: &Piece) -> Result<()> {
        self.queue(Work::Copy(*piece))
    }

    unsafe fn load(&self, image: &[u8]) -> Result<Function> {
        // SAFETY: the caller's promise.
        unsafe { compiler::load(image) }
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        self.queue(Work::Launch(launch.clone()))
    }

    unsafe fn build_graph(&self, stages: &[Vec<Launch>]) -> Result<Graph> {
        let graphs = &mut lock(&self.state).graphs;
        graphs.push(stages.iter().flat_map(|stage| stage.iter().rev().cloned()).collect());
        Ok(Graph(graphs.len() - 1))
    }

    unsafe fn replay(&self, graph: Graph) -> Result<()> {
        let launches = lock(&self.state).graphs[graph.0].clone();
        launches.into_iter().try_for_each(|launch| self.queue(Work::Launch(launch)))
    }

    unsafe fn destroy_graph(&self, graph: Graph) {
        lock(&self.state).graphs[graph.0] = Vec::new();
    }

    fn synchronize(&self) -> Result<()> {
        let state = &mut *lock(&self.state);
        for work in state.queue.drain(..) {
            if (state.failure.is_none() || matches!(work, Work::Free(_)))
                && let Err(error) = self.perform(&work, &state.peers)
            {
                state.failure = Some(error);
            }
        }
        state.failure.clone().map_or(Ok(()), Err)
    }
}

impl Drop for Shim {
    fn drop(&mut self) {
        let pinned = std::mem::take(&mut lock(&self.state).pinned);
        lock(&self.state).queue.extend(pinned.into_iter().map(Work::Free));
        let _ = self.synchronize();
    }
}
