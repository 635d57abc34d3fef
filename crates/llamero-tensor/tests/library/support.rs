//! Helpers, and the kinds of memory that transfer tests run on.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use llamero_tensor::backend::{SingleCopies, SingleCopy, batched, host_buffer_type};
use llamero_tensor::mock::{Mock, MockOptions};
use llamero_tensor::{
    Backend, BufferType, Context, DType, ErrorKind, Graph, Reference, Result, Scheduler, Tensor, Transfer,
};

/// Memory with single copies only. It copies on the device unless a run is longer than `longest_copy`.
#[derive(Default)]
pub struct Plain {
    pub longest_copy: usize,
    pub copies: Arc<AtomicUsize>,
}

impl SingleCopies for Plain {
    type Memory = Mutex<Vec<u8>>;

    fn name(&self) -> &str {
        "Plain"
    }

    fn alignment(&self) -> usize {
        4
    }

    fn allocate(&self, size: usize) -> Result<Self::Memory> {
        Ok(Mutex::new(vec![0; size]))
    }

    fn write(&self, memory: &Self::Memory, offset: usize, data: &[u8]) -> Result<()> {
        memory.lock().unwrap()[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn read(&self, memory: &Self::Memory, offset: usize, data: &mut [u8]) -> Result<()> {
        data.copy_from_slice(&memory.lock().unwrap()[offset..][..data.len()]);
        Ok(())
    }

    fn can_copy(&self, copy: &SingleCopy<'_, Self::Memory>) -> bool {
        copy.len <= self.longest_copy
    }

    fn copy(&self, copy: &SingleCopy<'_, Self::Memory>) -> Result<()> {
        self.copies.fetch_add(1, Ordering::Relaxed);
        let mut bytes = vec![0; copy.len];
        self.read(copy.source, copy.source_offset, &mut bytes)?;
        self.write(copy.target, copy.target_offset, &bytes)
    }
}

/// The host, a device that copies, one that declines to, and one that has single copies only.
pub fn buffer_types() -> [Arc<dyn BufferType>; 4] {
    let declining = mock("Declining");
    declining.decline_copies(true);
    let plain = batched(Plain { longest_copy: 16, ..Plain::default() });
    [host_buffer_type(), Mock::new().buffer_type(), declining.buffer_type(), plain]
}

pub fn mock(name: &str) -> Arc<Mock> {
    Mock::with_options(MockOptions::default().name(name))
}

pub fn reference() -> Arc<dyn Backend> {
    Arc::new(Reference::new())
}

/// Vectors of `dtype` with these lengths, allocated together.
pub fn vectors<const N: usize>(memory: &Arc<dyn BufferType>, dtype: DType, lens: [usize; N]) -> [Tensor; N] {
    let mut context = Context::no_alloc();
    let tensors = lens.map(|len| context.tensor(dtype, &[len]).unwrap());
    context.allocate(memory).unwrap();
    tensors
}

pub fn filled(memory: &Arc<dyn BufferType>, values: &[f32]) -> Tensor {
    let [tensor] = vectors(memory, DType::F32, [values.len()]);
    tensor.set(values).unwrap();
    tensor
}

pub fn on_host(values: &[f32]) -> Tensor {
    filled(&host_buffer_type(), values)
}

/// A host tensor that holds 0, 1, 2 and so on.
pub fn counting(shape: &[usize]) -> Tensor {
    let values: Vec<_> = (0..shape.iter().product()).map(|value: usize| value as f32).collect();
    on_host(&values).reshape(shape).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

pub fn bytes(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.byte_len()];
    tensor.get_bytes(0, &mut bytes).unwrap();
    bytes
}

pub fn graph(output: &Tensor) -> Graph {
    Graph::new([output]).unwrap()
}

pub fn compute(output: &Tensor) -> Vec<f32> {
    Scheduler::new([reference()]).compute(&graph(output)).unwrap();
    values(output)
}

pub fn entry(tensor: &Tensor, offset: usize, data_offset: usize, len: usize) -> Transfer<'_> {
    Transfer { tensor, offset, data_offset, len }
}

#[track_caller]
pub fn kind<T: std::fmt::Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}
