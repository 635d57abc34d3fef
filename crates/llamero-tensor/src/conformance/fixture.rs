//! Seeded inputs. Two fixtures that get the same calls make the same values, on whatever back end.

use std::ops::Range;
use std::sync::Arc;

use crate::{Backend, Context, DType, Element, Result, Tensor};

pub(super) struct Fixture {
    backend: Arc<dyn Backend>,
    pub rng: fastrand::Rng,
}

impl Fixture {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, rng: fastrand::Rng::with_seed(1) }
    }

    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut context = Context::no_alloc();
        let tensor = context.tensor(dtype, shape)?;
        context.allocate(&self.backend.buffer_type())?;
        Ok(tensor)
    }

    pub fn values<T: Element>(&self, values: &[T], shape: &[usize]) -> Result<Tensor> {
        let tensor = self.zeros(T::DTYPE, shape)?;
        tensor.set(values)?;
        Ok(tensor)
    }

    /// `f32` values between -2 and 2.
    pub fn random(&mut self, shape: &[usize]) -> Result<Tensor> {
        self.random_as(DType::F32, shape)
    }

    pub fn between(&mut self, range: Range<f32>, shape: &[usize]) -> Result<Tensor> {
        let value = |_: usize| range.start + self.rng.f32() * (range.end - range.start);
        let values: Vec<_> = (0..shape.iter().product()).map(value).collect();
        self.values(&values, shape)
    }

    pub fn random_as(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.zeros(dtype, shape)?;
        tensor.set_bytes(0, &self.bytes(dtype, tensor.elements())?)?;
        Ok(tensor)
    }

    /// Like [`Fixture::random_as`], but loaded the way a model's weights are.
    pub fn weight(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let bytes = self.bytes(dtype, shape.iter().product())?;
        Tensor::weight(&*self.backend, dtype, shape, bytes)
    }

    /// Values that rounding to eight bits leaves unchanged, whether in blocks of 32 or of 256, so that a quantized
    /// matmul can be held to `f32` accuracy.
    pub fn eight_bit(&mut self, shape: &[usize]) -> Result<Tensor> {
        let mut values = vec![0.0; shape.iter().product()];
        for wide_block in values.chunks_mut(shape[0]).flat_map(|row| row.chunks_mut(256)) {
            let step = 1.0 / f32::from(32u16 << self.rng.u8(..3));
            for block in wide_block.chunks_mut(32) {
                // Some blocks are all extremes, which is where narrow sums overflow.
                let extreme = (self.rng.u8(..4) == 0).then(|| if self.rng.bool() { 127 } else { -127 });
                block.fill_with(|| step * f32::from(extreme.unwrap_or_else(|| self.rng.i8(-127..=127))));
                block[self.rng.usize(..block.len())] = step * f32::from(extreme.unwrap_or(127));
            }
        }
        self.values(&values, shape)
    }

    /// `i32` values below `limit`.
    pub fn indices(&mut self, limit: i32, shape: &[usize]) -> Result<Tensor> {
        let values: Vec<_> = (0..shape.iter().product()).map(|_: usize| self.rng.i32(0..limit)).collect();
        self.values(&values, shape)
    }

    fn bytes(&mut self, dtype: DType, count: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count / dtype.block_len() * dtype.block_bytes()];
        if !dtype.is_quantized() {
            let values: Vec<_> = (0..count).map(|_| self.rng.f32() * 4.0 - 2.0).collect();
            dtype.encode(&values, &mut bytes)?;
            return Ok(bytes);
        }
        // Random bits reach codes and scales that no encoder writes. Blocks of ordinary size are kept.
        let mut values = vec![0.0f32; dtype.block_len()];
        for block in bytes.chunks_mut(dtype.block_bytes()) {
            let extreme = (self.rng.u8(..4) == 0).then(|| if self.rng.bool() { 0xff } else { 0 });
            loop {
                self.rng.fill(block);
                if let Some(extreme) = extreme {
                    block.iter_mut().filter(|_| self.rng.u8(..8) > 0).for_each(|byte| *byte = extreme);
                }
                dtype.decode(block, &mut values)?;
                if values.iter().all(|value| value.abs() < 4.0)
                    && values.iter().any(|value| value.abs() > 0.25)
                {
                    break;
                }
            }
        }
        Ok(bytes)
    }
}
