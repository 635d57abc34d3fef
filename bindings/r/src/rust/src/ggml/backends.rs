//! Back ends, and the number of threads that the CPU computes with.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use llamero::system::default_threads;
use llamero::tensor::{self, BackendOptions, DeviceKind, Plan, Scheduler};

use super::devices;
use crate::bridge::{Arg, Args, Handle, Object, PerProcess, Value};
use crate::{Result, unknown};

/// More than any machine has cores, and few enough to start.
const MOST_THREADS: usize = 4096;

pub type Opened = Arc<dyn tensor::Backend>;

thread_local! {
    static THREADS: Cell<usize> = Cell::new(default_threads());
    /// The CPU back end that was last asked for, so that its threads are not started for each graph.
    static CPU: PerProcess<Option<(usize, Opened)>> = PerProcess::default();
    /// The GPUs that are open. As in ggml, back ends on one device share its memory.
    static GPUS: PerProcess<HashMap<String, Weak<dyn tensor::Backend>>> = PerProcess::default();
    static HAS_WARNED_OF_FALLBACK: Cell<bool> = const { Cell::new(false) };
    static START: Instant = Instant::now();
}

pub struct Backend(pub Opened);

impl Object for Backend {
    const KIND: &'static str = "back end";
}

/// The memory of a device, which stays open for it.
pub struct BufferType(pub Opened);

impl Object for BufferType {
    const KIND: &'static str = "buffer type";
}

impl Arg {
    pub fn threads(&self) -> Result<usize> {
        let threads = self.size()?;
        ensure!(threads >= 1, "`{}` must be at least 1", self.name());
        checked(threads)
    }
}

fn checked(threads: usize) -> Result<usize> {
    ensure!(threads <= MOST_THREADS, "there can be at most {MOST_THREADS} threads, not {threads}");
    Ok(threads)
}

/// The CPU, by default with the threads of `ggml_set_n_threads`.
pub fn cpu(threads: Option<usize>) -> Result<Opened> {
    let threads = checked(threads.unwrap_or(THREADS.get()))?;
    CPU.with(|last| {
        last.with(|last| match last {
            Some((known, backend)) if *known == threads => Ok(backend.clone()),
            _ => Ok(last
                .insert((threads, tensor::open("CPU", &BackendOptions::new().threads(threads))?))
                .1
                .clone()),
        })
    })
}

pub fn shared(device: &str) -> Result<Opened> {
    if device == "CPU" {
        return cpu(None);
    }
    let known = GPUS.with(|gpus| gpus.with(|gpus| gpus.get(device)?.upgrade()));
    let gpu = known.map_or_else(|| tensor::open(device, &BackendOptions::new()), Ok)?;
    GPUS.with(|gpus| gpus.with(|gpus| gpus.insert(device.to_owned(), Arc::downgrade(&gpu))));
    Ok(gpu)
}

pub fn open(device: &str) -> Result<Handle<Backend>> {
    Ok(Handle::new(Backend(shared(device)?)))
}

/// A scheduler that leaves to the CPU only the ops that `backend` lacks, or whose operands are in host memory.
pub fn with_fallback(backend: Opened) -> Result<Scheduler> {
    let fallback = (backend.device().kind != DeviceKind::Cpu).then(|| cpu(None)).transpose()?;
    Ok(Scheduler::new([backend].into_iter().chain(fallback)))
}

/// Says once that a plan for `backend`, if that is a GPU, leaves work to the CPU.
pub fn warn_of_fallback(backend: &Opened, plan: &Plan) {
    let device = backend.device();
    let falls_back =
        device.kind != DeviceKind::Cpu && plan.splits().iter().any(|split| split.device == "CPU");
    if falls_back && !HAS_WARNED_OF_FALLBACK.replace(true) {
        tracing::warn!(
            "the CPU computes the ops that {} lacks, and those on tensors in host memory. To put tensors on a device, \
             use ggml_init(no_alloc = TRUE) and ggml_backend_alloc_ctx_tensors()",
            device.name
        );
    }
}

pub fn call(name: &str, args: &Args) -> Result<Value> {
    Ok(match name {
        "ggml_set_n_threads" => {
            THREADS.set(args.get("n_threads").threads()?);
            Value::count(THREADS.get())
        }
        "ggml_get_n_threads" => Value::count(THREADS.get()),
        "ggml_time_init" => START.with(|_| Value::Null),
        "ggml_time_ms" => (START.with(Instant::elapsed).as_millis() as f64).into(),
        "ggml_time_us" => (START.with(Instant::elapsed).as_micros() as f64).into(),
        "ggml_backend_cpu_init" => open("CPU")?.into(),
        "ggml_backend_free" | "ggml_vulkan_free" => args.get("backend").free::<Backend>()?.map(drop).into(),
        _ if args.has("buft") => {
            let memory = args.handle::<BufferType>("buft")?.get()?.0.buffer_type();
            match name {
                "ggml_backend_buft_name" => memory.name().into(),
                "ggml_backend_buft_get_alignment" => memory.alignment().into(),
                "ggml_backend_buft_get_max_size" => memory.max_size().into(),
                "ggml_backend_buft_is_host" => memory.is_host().into(),
                _ => return unknown(name),
            }
        }
        _ => of_backend(name, &mut *args.handle::<Backend>("backend")?.get_mut()?, args)?,
    })
}

fn of_backend(name: &str, backend: &mut Backend, args: &Args) -> Result<Value> {
    let device = backend.0.device().clone();
    Ok(match name {
        "ggml_backend_name" | "ggml_vulkan_backend_name" => device.name.into(),
        "ggml_vulkan_is_backend" => (devices::api(&device.name) == devices::VULKAN).into(),
        "ggml_backend_get_device" => devices::named(&device.name).into(),
        // A computation has ended by the time that its call returns.
        "ggml_backend_synchronize" => Value::Null,
        "ggml_backend_cpu_set_n_threads" => {
            ensure!(device.kind == DeviceKind::Cpu, "{} is not the CPU", device.name);
            backend.0 = cpu(Some(args.get("n_threads").threads()?))?;
            Value::Null
        }
        _ => return unknown(name),
    })
}
