//! Seeded inputs for probes. Two of these that get the same calls make the same values, on whatever back end.

use llamero_tensor::conformance::random_blocks;
use llamero_tensor::{Backend, Buffer, DType, Result, Tensor};

pub(super) struct Inputs<'a> {
    backend: &'a dyn Backend,
    rng: fastrand::Rng,
}

impl<'a> Inputs<'a> {
    pub fn new(backend: &'a dyn Backend) -> Self {
        Self { backend, rng: fastrand::Rng::with_seed(1) }
    }

    /// Values between -1 and 1.
    pub fn random_as(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        if dtype.is_quantized() {
            let bytes = random_blocks(&mut self.rng, dtype, shape.iter().product(), 1.0)?;
            return self.tensor(dtype, shape, &bytes);
        }
        self.floats(dtype, shape, |rng, _| 2.0 * rng.f32() - 1.0)
    }

    pub fn random(&mut self, shape: &[usize]) -> Result<Tensor> {
        self.random_as(DType::F32, shape)
    }

    /// Values that rounding to bytes in groups of 32 leaves unchanged.
    pub fn roundable(&mut self, shape: &[usize]) -> Result<Tensor> {
        let (width, step) = (shape[0], 1.0 / 1024.0);
        self.floats(DType::F32, shape, |rng, at| {
            let (group, within) = (at % width / 32, at % width % 32);
            let code = if within == 0 { 127 } else { rng.i8(-127..=127) };
            f32::from(code) * step * (1 + group % 2) as f32
        })
    }

    /// Values that Q4_0 holds exactly.
    pub fn nibbles(&mut self, shape: &[usize]) -> Result<Tensor> {
        self.floats(
            DType::F32,
            shape,
            |rng, at| if at % 32 == 0 { -1.0 } else { f32::from(rng.i8(-7..=7)) / 8.0 },
        )
    }

    /// Factors that keep such values roundable.
    pub fn signs(&mut self, len: usize) -> Result<Tensor> {
        self.floats(DType::F32, &[len], |rng, _| if rng.bool() { 1.0 } else { -1.0 })
    }

    pub fn ints(&self, shape: &[usize], value: impl Fn(usize) -> usize) -> Result<Tensor> {
        let values = Vec::from_iter((0..shape.iter().product()).map(|at| value(at) as i32));
        self.tensor(DType::I32, shape, bytemuck::cast_slice(&values))
    }

    fn floats(
        &mut self,
        dtype: DType,
        shape: &[usize],
        value: impl Fn(&mut fastrand::Rng, usize) -> f32,
    ) -> Result<Tensor> {
        let values = Vec::from_iter((0..shape.iter().product()).map(|at| value(&mut self.rng, at)));
        let mut bytes = vec![0; values.len() * dtype.block_bytes()];
        dtype.encode(&values, &mut bytes)?;
        self.tensor(dtype, shape, &bytes)
    }

    fn tensor(&self, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
        let tensor =
            Tensor::in_buffer(&Buffer::new(&self.backend.buffer_type(), bytes.len())?, 0, dtype, shape)?;
        tensor.set_bytes(0, bytes).map(|()| tensor)
    }
}
