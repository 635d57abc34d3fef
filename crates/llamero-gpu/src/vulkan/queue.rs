//! The one queue: submitting, waiting, and the staging memory that transfers pass through.

use std::ops::Range;
use std::sync::Arc;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use llamero_tensor::backend::Statistics;
use llamero_tensor::{Error, ErrorKind, Result};

use super::device::{Allocation, Device, Mapped};
use super::failed;
use crate::backend::{STAGING_BYTES, index_fault};

pub(super) struct Queue {
    handle: vk::Queue,
    /// Counts finished submissions.
    timeline: vk::Semaphore,
    submitted: u64,
    finished: u64,
    /// Holds the command buffers that are used once, until the queue is next idle.
    pool: vk::CommandPool,
    commands: Vec<vk::CommandBuffer>,
    commands_used: usize,
    staging: Mapped,
    staging_used: usize,
    /// Kernels set this word when an index is out of range.
    fault: Mapped,
    /// Once the driver has failed, nothing that it holds can be trusted.
    failure: Option<Error>,
    pub statistics: Statistics,
    device: Arc<Device>,
}

impl Queue {
    pub fn new(device: Arc<Device>) -> Result<Self> {
        let mut queue = Self {
            // SAFETY: the device was opened with one queue of this family.
            handle: unsafe { device.get_device_queue(device.queue_family, 0) },
            timeline: vk::Semaphore::null(),
            submitted: 0,
            finished: 0,
            pool: vk::CommandPool::null(),
            commands: Vec::new(),
            commands_used: 0,
            staging: Mapped::new(&device, STAGING_BYTES)?,
            staging_used: 0,
            fault: Mapped::new(&device, 16)?,
            failure: None,
            statistics: Statistics::default(),
            device,
        };
        let mut counting = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        // SAFETY: timeline semaphores are enabled, and nothing has been submitted.
        unsafe {
            let request = vk::SemaphoreCreateInfo::default().push_next(&mut counting);
            queue.timeline =
                queue.device.create_semaphore(&request, None).map_err(failed("create a semaphore"))?;
            queue.fault.get(0..4).fill(0);
        }
        queue.pool = command_pool(&queue.device)?;
        Ok(queue)
    }

    pub fn staging(&self) -> &Allocation {
        &self.staging.allocation
    }

    pub fn fault_binding(&self) -> vk::DescriptorBufferInfo {
        vk::DescriptorBufferInfo { buffer: self.fault.allocation.buffer, offset: 0, range: vk::WHOLE_SIZE }
    }

    /// Sets aside `len` bytes of staging, at most [`STAGING_BYTES`], and lets `fill` write them. Waits if there is no room.
    pub fn stage(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Range<usize>> {
        if self.staging_used + len > STAGING_BYTES {
            self.drain()?;
        }
        let range = self.staging_used..self.staging_used + len;
        self.staging_used = range.end;
        // SAFETY: unfinished submissions use only bytes that were set aside before these.
        fill(unsafe { self.staging.get(range.clone()) });
        Ok(range)
    }

    /// Waits for everything, and returns bytes of staging.
    pub fn read_staged(&mut self, range: Range<usize>) -> Result<&[u8]> {
        self.finish()?;
        // SAFETY: the queue is idle, and stays so while the slice borrows it.
        Ok(unsafe { self.staging.get(range) })
    }

    /// Queues the commands that `record` writes.
    ///
    /// # Safety
    /// They must be valid, and what they use must live until the queue is drained.
    pub unsafe fn submit_once(&mut self, record: impl FnOnce(&Device, vk::CommandBuffer)) -> Result<()> {
        /// Bounds the command buffers of a caller that never reads anything back.
        const MOST_PENDING: usize = 256;
        if self.commands_used == MOST_PENDING {
            // The caller may have staged bytes for these commands.
            let staged = self.staging_used;
            self.drain()?;
            self.staging_used = staged;
        }
        if self.commands_used == self.commands.len() {
            self.commands.push(command_buffer(&self.device, self.pool)?);
        }
        let commands = self.commands[self.commands_used];
        self.commands_used += 1;
        // SAFETY: the buffer is new or was reset with its pool, and the caller vouches for the commands.
        unsafe {
            let once =
                vk::CommandBufferBeginInfo::default().flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
            self.device.begin_command_buffer(commands, &once).map_err(failed("record commands"))?;
            record(&self.device, commands);
            publish(&self.device, commands);
            self.device.end_command_buffer(commands).map_err(failed("record commands"))?;
            self.submit(commands).map(drop)
        }
    }

    /// Queues recorded commands, and returns the number of the submission.
    ///
    /// # Safety
    /// They must not be pending, and they and what they use must live until the queue is drained.
    pub unsafe fn submit(&mut self, commands: vk::CommandBuffer) -> Result<u64> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let (commands, semaphores, values) = ([commands], [self.timeline], [self.submitted + 1]);
        let mut signal = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&values);
        let submission = vk::SubmitInfo::default()
            .command_buffers(&commands)
            .signal_semaphores(&semaphores)
            .push_next(&mut signal);
        // SAFETY: the caller's promise; `&mut self` excludes other users of the queue.
        let outcome = unsafe { self.device.queue_submit(self.handle, &[submission], vk::Fence::null()) };
        // A submission that is refused for lack of memory changes nothing, so the device stays usable.
        match outcome.map_err(failed("submit work")) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Err(error),
            _ => self.check(outcome, "submit work")?,
        }
        self.submitted += 1;
        self.statistics.submissions += 1;
        Ok(self.submitted)
    }

    pub fn is_finished(&self, submission: u64) -> bool {
        submission <= self.finished
    }

    /// Waits for everything, and reports an index that was out of range since the last call.
    pub fn finish(&mut self) -> Result<()> {
        self.drain()?;
        // SAFETY: the queue is idle.
        let fault = unsafe { self.fault.get(0..4) };
        if fault == [0; 4] {
            return Ok(());
        }
        fault.fill(0);
        Err(index_fault())
    }

    /// Waits for everything.
    pub fn drain(&mut self) -> Result<()> {
        if self.finished < self.submitted || self.commands_used > 0 {
            let (semaphores, values) = ([self.timeline], [self.submitted]);
            // SAFETY: the semaphore is ours, and a submission that signals this value has been made.
            let outcome = unsafe {
                self.device.wait_semaphores(
                    &vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values),
                    u64::MAX,
                )
            };
            self.statistics.waits += 1;
            self.finished = self.submitted;
            self.check(outcome, "finish its work")?;
            // SAFETY: none of the pool's command buffers is pending any more.
            let outcome =
                unsafe { self.device.reset_command_pool(self.pool, vk::CommandPoolResetFlags::empty()) };
            self.check(outcome, "reset its commands")?;
            self.commands_used = 0;
        }
        self.failure.clone().map_or(Ok(()), Err)?;
        self.staging_used = 0;
        Ok(())
    }

    fn check(&mut self, outcome: Result<(), vk::Result>, what: &'static str) -> Result<()> {
        outcome.map_err(|code| self.failure.insert(Error::new(ErrorKind::Device, failed(what)(code))).clone())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let _ = self.drain();
        // SAFETY: both are ours and idle, and a null handle is ignored.
        unsafe {
            self.device.destroy_command_pool(self.pool, None);
            self.device.destroy_semaphore(self.timeline, None);
        }
    }
}

pub(super) fn command_pool(device: &Device) -> Result<vk::CommandPool> {
    let request = vk::CommandPoolCreateInfo::default().queue_family_index(device.queue_family);
    // SAFETY: the device has this queue family.
    unsafe { device.create_command_pool(&request, None) }.map_err(failed("create a command pool"))
}

/// A command buffer that lives as long as `pool`, which the caller has to itself.
pub(super) fn command_buffer(device: &Device, pool: vk::CommandPool) -> Result<vk::CommandBuffer> {
    let request = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
    // SAFETY: the pool belongs to this device, and no other thread uses it.
    Ok(unsafe { device.allocate_command_buffers(&request) }.map_err(failed("allocate a command buffer"))?[0])
}

/// Makes all earlier writes visible to later submissions and to the host.
///
/// # Safety
/// `commands` must be recording.
pub(super) unsafe fn publish(device: &Device, commands: vk::CommandBuffer) {
    let work = Stage::COMPUTE_SHADER | Stage::TRANSFER;
    let memory = vk::MemoryBarrier::default()
        .src_access_mask(Access::MEMORY_WRITE)
        .dst_access_mask(Access::MEMORY_READ | Access::MEMORY_WRITE);
    // SAFETY: the caller's promise.
    unsafe {
        device.cmd_pipeline_barrier(
            commands,
            work,
            work | Stage::HOST,
            vk::DependencyFlags::empty(),
            &[memory],
            &[],
            &[],
        )
    }
}

/// Orders two dispatches. It names no more than that, since drivers flush caches by what a barrier names.
///
/// # Safety
/// `commands` must be recording.
pub(super) unsafe fn barrier(device: &Device, commands: vk::CommandBuffer) {
    let memory = vk::MemoryBarrier::default()
        .src_access_mask(Access::SHADER_WRITE)
        .dst_access_mask(Access::SHADER_READ | Access::SHADER_WRITE);
    let stage = Stage::COMPUTE_SHADER;
    // SAFETY: the caller's promise.
    unsafe {
        device.cmd_pipeline_barrier(commands, stage, stage, vk::DependencyFlags::empty(), &[memory], &[], &[])
    }
}
