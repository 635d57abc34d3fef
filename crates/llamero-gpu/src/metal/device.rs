//! An open device, and the ways of calling it that give errors where wgpu would panic.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use llamero_tensor::{Error, ErrorKind, Result};
use wgpu::{BufferUsages, ErrorFilter};

use crate::capabilities::Features;

/// Arguments are immediates, and kernels reach staging directly.
pub(super) const NEEDED: wgpu::Features =
    wgpu::Features::IMMEDIATES.union(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS);
pub(super) const MATRIX_UNITS: wgpu::Features = wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX
    .union(wgpu::Features::SHADER_F16)
    .union(wgpu::Features::SUBGROUP);

#[derive(Clone)]
pub(super) struct Device {
    pub handle: wgpu::Device,
    /// Once the device is lost, or work that was queued has been refused, nothing that it holds can be trusted.
    failure: Arc<OnceLock<Error>>,
}

impl Device {
    pub fn open(adapter: &wgpu::Adapter, features: Features) -> Result<(Self, wgpu::Queue)> {
        let mut required_features =
            NEEDED | (adapter.features() & wgpu::Features::COMPUTE_PIPELINE_SUBGROUP_SIZE);
        required_features.set(wgpu::Features::SUBGROUP, features.subgroups);
        if features.cooperative_matrix.is_some() {
            required_features |= MATRIX_UNITS;
        }
        let request = wgpu::DeviceDescriptor {
            required_features,
            required_limits: adapter.limits(),
            // SAFETY: the only one is cooperative matrices, which one kernel loads and stores within its shared memory.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..wgpu::DeviceDescriptor::default()
        };
        let (handle, queue) =
            now(adapter.request_device(&request))?.map_err(|cause| failed("open the device", cause))?;

        // The handlers must not hold the device, which would then never be closed.
        let failure = Arc::new(OnceLock::new());
        let (refused, lost) = (failure.clone(), failure.clone());
        handle.on_uncaptured_error(Arc::new(move |cause| _ = refused.set(failed("do its work", cause))));
        handle.set_device_lost_callback(move |reason, message| {
            _ = lost.set(failed("go on", format_args!("the device was lost ({reason:?}) {message}")));
        });
        Ok((Self { handle, failure }, queue))
    }

    /// An error if the device has failed.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Gives the device up, and returns the first reason for that.
    pub fn fail(&self, what: &str, cause: impl Display) -> Error {
        self.failure.get_or_init(|| failed(what, cause)).clone()
    }

    /// Makes objects. If that is refused, the device stays usable.
    pub fn create<T>(&self, what: impl Display, make: impl FnOnce(&wgpu::Device) -> T) -> Result<T> {
        self.check()?;
        let scopes = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
            .map(|filter| self.handle.push_error_scope(filter));
        let made = make(&self.handle);
        // All must be popped, the innermost first.
        let outcomes: Vec<_> = scopes.into_iter().rev().map(|scope| now(scope.pop())).collect();
        self.check()?;
        match outcomes.into_iter().find_map(Result::transpose).transpose()? {
            None => Ok(made),
            Some(wgpu::Error::OutOfMemory { .. }) => {
                Err(Error::new(ErrorKind::OutOfMemory, format_args!("Metal has no memory left to {what}")))
            }
            Some(cause) => Err(failed(what, cause)),
        }
    }

    /// A zeroed buffer that kernels can bind. One that the host can write starts out mapped.
    pub fn buffer(&self, size: usize, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let request = wgpu::BufferDescriptor {
            label: None,
            size: size.max(1).next_multiple_of(16) as u64,
            usage: usage | BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
            mapped_at_creation: usage.contains(BufferUsages::MAP_WRITE),
        };
        self.create(format_args!("allocate {size} bytes"), |device| device.create_buffer(&request))
    }

    /// Lets `fill` write the first `len` bytes of a mapped buffer, and hands it to the device.
    pub fn write(
        &self,
        buffer: &wgpu::Buffer,
        len: usize,
        fill: impl FnOnce(wgpu::WriteOnly<'_, [u8]>),
    ) -> Result<()> {
        let view = buffer.get_mapped_range_mut(..len.next_multiple_of(16) as u64);
        fill(view.map_err(|cause| self.fail("map memory", cause))?.slice(..len));
        buffer.unmap();
        Ok(())
    }

    /// Lets `take` read the first `len` bytes of a mapped buffer, and hands it back to the device.
    pub fn read<T>(&self, buffer: &wgpu::Buffer, len: usize, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let view = buffer.get_mapped_range(..len.next_multiple_of(16) as u64);
        let taken = take(&view.map_err(|cause| self.fail("map memory", cause))?[..len]);
        buffer.unmap();
        Ok(taken)
    }

    /// Waits for all submissions, and for the mappings that were asked for.
    pub fn wait(&self) -> Result<()> {
        // `wgpu::Device::poll` panics if the device is lost meanwhile.
        let core = self.handle.as_core().ok_or_else(|| failed("wait", "the device is not a native one"))?;
        let outcome = core.poll(wgpu::wgt::PollType::wait_indefinitely());
        outcome.map_err(|cause| self.fail("finish its work", cause))?;
        self.check()
    }
}

/// The value of one of wgpu's futures. Outside a browser they are ready at once.
pub(super) fn now<T>(future: impl Future<Output = T>) -> Result<T> {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Ok(value),
        Poll::Pending => Err(failed("answer", "wgpu put the answer off")),
    }
}

pub(super) fn failed(what: impl Display, cause: impl Display) -> Error {
    Error::new(ErrorKind::Device, format!("Metal could not {what}: {cause}").trim_end())
}
