//! The memory of a running program: its buffers, locked once, and views of its operands.
//!
//! Operands share buffers, so the borrow checker cannot keep readers and writers apart. [`Binder::step`] does: no
//! operand that a step writes overlaps any other operand of that step.
#![allow(unsafe_code)]

mod bytes;
mod fill;
mod routes;
mod scan;
mod source;
mod target;

use std::marker::PhantomData;
use std::sync::{RwLockReadGuard, RwLockWriteGuard};

use llamero_tensor::backend::{Bindings, HostBytes, HostMemory, Layout, Operand};
use llamero_tensor::{Buffer, Error, ErrorKind, Result};

pub(crate) use fill::Grid;
pub(crate) use routes::{Patch, Routes};
pub(crate) use scan::{Runs, Scanned};
pub(crate) use source::Source;
use target::Target;

/// An operand, by the number of its buffer in a [`Buffers`].
#[derive(Clone, Copy, PartialEq)]
struct Bound {
    buffer: usize,
    layout: Layout,
}

/// The operands of one step, checked for overlap.
struct Operands {
    /// `None` stands for an input that is the first output.
    inputs: Vec<Option<Bound>>,
    outputs: Vec<Bound>,
}

/// Names the operands of a step in its program's [`Buffers`].
#[derive(Clone, Copy)]
pub(crate) struct StepId(usize);

/// The buffers of a program, and the operands in them.
#[derive(Default)]
pub(crate) struct Buffers {
    /// Each with whether the program writes it.
    list: Vec<(Buffer, bool)>,
    steps: Vec<Operands>,
}

/// Collects the buffers that steps use.
pub(crate) struct Binder<'a> {
    pub bindings: &'a Bindings,
    pub buffers: Buffers,
}

impl Binder<'_> {
    pub fn step(&mut self, inputs: &[Operand], outputs: &[Operand]) -> Result<StepId> {
        let outputs = outputs.iter().map(|output| self.bind(output, true)).collect::<Result<Vec<_>>>()?;
        let inputs = inputs
            .iter()
            .map(|input| Ok(Some(self.bind(input, false)?).filter(|b| Some(b) != outputs.first())));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        for (index, output) in outputs.iter().enumerate() {
            let written = output.layout.extent();
            let clashes = |other: &Bound| {
                let extent = other.layout.extent();
                other.buffer == output.buffer && extent.start < written.end && written.start < extent.end
            };
            if !output.layout.is_writable() || inputs.iter().flatten().chain(&outputs[..index]).any(clashes) {
                return Err(Error::new(
                    ErrorKind::Overlap,
                    format_args!("{} overlaps an operand", output.layout),
                ));
            }
        }
        self.buffers.steps.push(Operands { inputs, outputs });
        Ok(StepId(self.buffers.steps.len() - 1))
    }

    fn bind(&mut self, operand: &Operand, written: bool) -> Result<Bound> {
        let (buffer, layout) = self.bindings.locate(operand)?;
        let known = &mut self.buffers.list;
        let number = known.iter().position(|(known, _)| known == buffer).unwrap_or_else(|| {
            known.push((buffer.clone(), false));
            known.len() - 1
        });
        known[number].1 |= written;
        Ok(Bound { buffer: number, layout })
    }
}

/// A program's buffers while it runs.
pub(crate) struct Arena<'a> {
    memory: Vec<*mut [u8]>,
    steps: &'a [Operands],
    _reading: Vec<RwLockReadGuard<'a, HostBytes>>,
    _writing: Vec<RwLockWriteGuard<'a, HostBytes>>,
}

impl Buffers {
    pub fn lock(&self) -> Result<Arena<'_>> {
        let mut order: Vec<_> = (0..self.list.len()).collect();
        order.sort_unstable_by_key(|&number| self.list[number].0.id());
        let mut memory = vec![std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0); order.len()];
        let (mut reading, mut writing) = (Vec::with_capacity(order.len()), Vec::new());
        for number in order {
            let (buffer, written) = &self.list[number];
            if *written {
                let mut guard = buffer.memory::<HostMemory>()?.write();
                memory[number] = guard.get_mut()?;
                writing.push(guard);
            } else {
                let guard = buffer.memory::<HostMemory>()?.read();
                memory[number] = std::ptr::from_ref::<[u8]>(&guard).cast_mut();
                reading.push(guard);
            }
        }
        Ok(Arena { memory, steps: &self.steps, _reading: reading, _writing: writing })
    }
}

impl Arena<'_> {
    pub fn open(&mut self, step: StepId) -> Frame<'_> {
        Frame { memory: &self.memory, operands: &self.steps[step.0] }
    }
}

/// The operands of the running step.
pub(crate) struct Frame<'a> {
    memory: &'a [*mut [u8]],
    operands: &'a Operands,
}

// SAFETY: a frame hands out only shared slices, and targets whose writes are `unsafe` or exclusive.
unsafe impl Sync for Frame<'_> {}

impl<'a> Frame<'a> {
    pub fn input_count(&self) -> usize {
        self.operands.inputs.len()
    }

    /// An input that the step does not overwrite.
    pub fn input(&self, index: usize) -> Result<Source<'a>> {
        let bound = self.operands.inputs.get(index).and_then(Option::as_ref);
        let bound =
            bound.ok_or_else(|| Error::new(ErrorKind::Overlap, "this op cannot overwrite its input"))?;
        let (start, layout) = self.locate(bound);
        // SAFETY: the bytes are inside a locked buffer, and `Binder::step` saw that this step writes none of them.
        Ok(Source { bytes: unsafe { std::slice::from_raw_parts(start, layout.extent().end) }, layout })
    }

    pub fn output_layout(&self) -> &Layout {
        &self.operands.outputs[0].layout
    }

    fn output(&self, index: usize) -> Target<'a> {
        let (start, layout) = self.locate(&self.operands.outputs[index]);
        Target { start, len: layout.extent().end, layout, frame: PhantomData }
    }

    /// The start of an operand's bytes, and its layout counted from there.
    fn locate(&self, bound: &Bound) -> (*mut u8, Layout) {
        let (buffer, mut layout) = (self.memory[bound.buffer], bound.layout);
        assert!(layout.extent().end <= buffer.len(), "an operand leaves its buffer");
        (buffer.cast::<u8>().wrapping_add(std::mem::take(&mut layout.offset)), layout)
    }
}
