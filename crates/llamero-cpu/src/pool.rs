//! Persistent workers that share out the tasks of one phase at a time.
//!
//! A phase ends when its tasks are done, not when every worker has checked in, so a worker that is asleep or
//! descheduled holds nobody up unless it has claimed a task.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use llamero_tensor::{Error, ErrorKind, Result};

use crate::scratch::Scratch;

/// Longer than the serial work between two phases of a token.
const SPIN: Duration = Duration::from_micros(50);
/// Longer than sampling and printing between two tokens.
const YIELD: Duration = Duration::from_millis(2);

type Task<'a> = dyn Fn(usize, &mut Scratch) -> Result<()> + Sync + 'a;

struct Phase<'a> {
    task: &'a Task<'a>,
    count: usize,
}

/// Keeps a counter that threads fight over away from its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded(AtomicUsize);

#[derive(Default)]
struct Shared {
    /// Valid while any task is unfinished.
    phase: AtomicPtr<Phase<'static>>,
    unclaimed: Padded,
    unfinished: Padded,
    sleepers: AtomicUsize,
    stopping: AtomicBool,
    failure: Mutex<Option<Error>>,
    threads: usize,
}

pub(crate) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// The calling thread works too.
    scratch: Scratch,
}

impl Pool {
    pub fn new(threads: usize) -> Result<Self> {
        let shared = Arc::new(Shared { threads, ..Shared::default() });
        let mut pool = Self { shared, workers: Vec::new(), scratch: Scratch::default() };
        for index in 1..threads {
            let shared = pool.shared.clone();
            let worker =
                thread::Builder::new().name(format!("llamero-{index}")).spawn(move || shared.serve());
            let refused = |cause| {
                Error::new(ErrorKind::Device, format_args!("cannot start {threads} threads: {cause}"))
            };
            pool.workers.push(worker.map_err(refused)?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.threads
    }

    /// Runs `task` for each index below `count`, with its thread's scratch memory. Returns one of the errors, if any.
    pub fn run(
        &mut self,
        count: usize,
        task: impl Fn(usize, &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        if count <= 1 || self.workers.is_empty() {
            return run_tasks(&task, 0..count, &mut self.scratch);
        }
        let (phase, shared) = (Phase { task: &task, count }, &*self.shared);
        shared.phase.store(std::ptr::from_ref(&phase).cast_mut().cast(), Relaxed);
        shared.unfinished.0.store(count, Relaxed);
        shared.unclaimed.0.store(count, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            self.workers.iter().take(count - 1).for_each(|worker| worker.thread().unpark());
        }
        shared.work(&mut self.scratch);
        while !wait_until(|| shared.unfinished.0.load(Acquire) == 0) {
            thread::sleep(SPIN);
        }
        shared.failure.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }

    /// Runs `task` on each `len` values of `data`, with the chunk's index.
    pub fn run_on_chunks<T: Send>(
        &mut self,
        data: &mut [T],
        len: usize,
        task: impl Fn(usize, &mut [T], &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let (start, total) = (AtomicPtr::new(data.as_mut_ptr()), data.len());
        self.run(total.div_ceil(len), |index, scratch| {
            let (start, first) = (start.load(Relaxed), index * len);
            // SAFETY: the chunk lies inside `data`, which is borrowed until every task is done, and each index runs once.
            let chunk = unsafe { std::slice::from_raw_parts_mut(start.add(first), len.min(total - first)) };
            task(index, chunk, scratch)
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self) {
        let mut scratch = Scratch::default();
        let wanted = || self.unclaimed.0.load(SeqCst) > 0 || self.stopping.load(SeqCst);
        while !self.stopping.load(SeqCst) {
            self.work(&mut scratch);
            if !wait_until(wanted) {
                // Either the caller sees this count and wakes us, or we see its tasks.
                self.sleepers.fetch_add(1, SeqCst);
                if !wanted() {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
            }
        }
    }

    /// Claims and runs tasks until none is left. Claims start long, which keeps memory streams long, and shrink to
    /// one task, which lets fast and slow cores finish together.
    fn work(&self, scratch: &mut Scratch) {
        let share = |left: usize| left.div_ceil(2 * self.threads);
        while let Ok(left) =
            self.unclaimed.0.fetch_update(Acquire, Relaxed, |left| (left > 0).then(|| left - share(left)))
        {
            // SAFETY: the claim proves that a phase was published, and `Pool::run` keeps it alive until the claimed
            // tasks are counted as finished below.
            let phase = unsafe { &*self.phase.load(Relaxed) };
            let first = phase.count - left;
            if let Err(error) = run_tasks(phase.task, first..first + share(left), scratch) {
                self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
            }
            self.unfinished.0.fetch_sub(share(left), Release);
        }
    }
}

/// Never unwinds: other threads may still be reading the caller's stack.
fn run_tasks(task: &Task<'_>, mut indices: std::ops::Range<usize>, scratch: &mut Scratch) -> Result<()> {
    catch_unwind(AssertUnwindSafe(|| indices.try_for_each(|index| task(index, scratch)))).unwrap_or_else(
        |_| Err(Error::new(ErrorKind::Device, "a CPU kernel panicked, which is a bug in llamero")),
    )
}

/// Spins, then yields, then gives up and returns `false`.
fn wait_until(ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..32 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > YIELD => return false,
            waited if waited > SPIN => thread::yield_now(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whatever_the_thread_count() {
        for threads in [1, 2, 7] {
            let mut pool = Pool::new(threads).unwrap();
            for count in (0..200).chain([5000]) {
                let mut runs = vec![0usize; count];
                let bump = |index: usize, chunk: &mut [usize], _: &mut Scratch| {
                    chunk.iter_mut().for_each(|runs| *runs += index + 1);
                    Ok(())
                };
                pool.run_on_chunks(&mut runs, 3, bump).unwrap();
                assert!(runs.iter().enumerate().all(|(at, &runs)| runs == at / 3 + 1));
            }
        }
    }

    #[test]
    fn sleeping_workers_wake_for_the_next_phase() {
        let mut pool = Pool::new(3).unwrap();
        while pool.shared.sleepers.load(SeqCst) < 2 {
            thread::sleep(YIELD);
        }
        let all_three = std::sync::Barrier::new(3);
        let leaders = AtomicUsize::new(0);
        pool.run(3, |_, _| Ok(_ = leaders.fetch_add(all_three.wait().is_leader().into(), Relaxed))).unwrap();
        assert_eq!(leaders.into_inner(), 1);
    }

    #[test]
    fn a_failed_or_panicking_task_is_an_error_and_the_pool_lives_on() {
        let mut pool = Pool::new(3).unwrap();
        let failed =
            pool.run(50, |index, _| if index == 31 { Err(Error::out_of_memory(1, "host")) } else { Ok(()) });
        assert_eq!(failed.unwrap_err().kind(), ErrorKind::OutOfMemory);
        let panicked = pool.run(50, |index, _| if index == 31 { panic!("on purpose") } else { Ok(()) });
        assert_eq!(panicked.unwrap_err().kind(), ErrorKind::Device);
        pool.run(50, |_, _| Ok(())).unwrap();
    }
}
