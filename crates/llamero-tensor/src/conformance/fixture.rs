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

    /// A quantized weight with values in the thousands.
    pub fn large_weight(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let bytes = random_blocks(&mut self.rng, dtype, shape.iter().product(), 4096.0)?;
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
        if dtype.is_quantized() {
            return random_blocks(&mut self.rng, dtype, count, 4.0);
        }
        let mut bytes = vec![0; count * dtype.block_bytes()];
        let values: Vec<_> = (0..count).map(|_| self.rng.f32() * 4.0 - 2.0).collect();
        dtype.encode(&values, &mut bytes)?;
        Ok(bytes)
    }
}

/// `count` values of a quantized type, as blocks whose largest magnitude is between `limit / 16` and `limit`.
///
/// The blocks are random bits, which reach codes and scales that no encoder writes, and need no encoder. A quarter of
/// them are mostly ones or mostly zeros, which is where narrow sums overflow.
pub fn random_blocks(rng: &mut fastrand::Rng, dtype: DType, count: usize, limit: f32) -> Result<Vec<u8>> {
    let mut bytes = vec![0; count / dtype.block_len() * dtype.block_bytes()];
    let mut values = vec![0.0f32; dtype.block_len()];
    // NVFP4's four scales would hardly ever all escape being set to an extreme.
    let spared = if dtype == DType::NVFP4 { 4 } else { 0 };
    for block in bytes.chunks_mut(dtype.block_bytes()) {
        let extreme = (rng.u8(..4) == 0).then(|| if rng.bool() { 0xff } else { 0 });
        loop {
            rng.fill(block);
            if let Some(extreme) = extreme {
                block[spared..].iter_mut().filter(|_| rng.u8(..8) > 0).for_each(|byte| *byte = extreme);
            }
            dtype.decode(block, &mut values)?;
            if values.iter().all(|value| value.abs() < limit)
                && values.iter().any(|value| value.abs() > limit / 16.0)
            {
                break;
            }
        }
    }
    Ok(bytes)
}
