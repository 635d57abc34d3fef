//! The graph allocator and the scheduler.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use llamero::tensor::{self, Plan, Split};

use super::backends::{self, Backend, BufferType, Opened};
use super::graphs::{self, Graph, Runner, SUCCESS};
use super::node::{Node, Role};
use crate::bridge::{Args, Handle, Object, Value};
use crate::{Result, unknown};

struct Allocator {
    inner: tensor::Scheduler,
    backend: Opened,
}

impl Object for Allocator {
    const KIND: &'static str = "graph allocator";
}

struct Scheduler {
    inner: tensor::Scheduler,
    number: u64,
    backends: Vec<Handle<Backend>>,
    /// The back end of each tensor that was pinned. The handle keeps its id taken.
    pins: HashMap<usize, (Handle<Node>, usize)>,
    splits: Vec<Split>,
}

impl Object for Scheduler {
    const KIND: &'static str = "scheduler";
}

impl Scheduler {
    /// As in ggmlR, a CPU back end is always added last.
    fn new(mut backends: Vec<Handle<Backend>>) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        ensure!(!backends.is_empty(), "`backends` must be a non-empty list of back ends");
        backends.push(Handle::new(Backend(backends::cpu(None)?)));
        let opened =
            backends.iter().map(|backend| Ok(backend.get()?.0.clone())).collect::<Result<Vec<_>>>()?;
        let (inner, number) = (tensor::Scheduler::new(opened), NEXT.fetch_add(1, Ordering::Relaxed));
        Ok(Self { inner, number, backends, pins: HashMap::new(), splits: Vec::new() })
    }

    /// An input is placed by giving it memory there. One that has memory stays where it is.
    fn pin(&mut self, node: Handle<Node>, backend: &Handle<Backend>) -> Result<()> {
        let index = self.backends.iter().position(|known| known == backend);
        let index = index.ok_or("`backend` is not one of the scheduler's")?;
        if node.get()?.role != Role::InPlace && node.owner()?.get()?.role == Role::Input {
            let mut alone = tensor::Context::no_alloc();
            alone.adopt(node.tensor()?)?;
            alone.allocate(&backend.get()?.0.buffer_type())?;
        } else {
            self.inner.pin(&node.tensor()?, index)?;
        }
        self.pins.insert(node.id(), (node, index));
        graphs::outdate_plans();
        Ok(())
    }

    fn plan<'a>(&mut self, graph: &'a mut Graph) -> Result<&'a mut Plan> {
        self.backends.iter().try_for_each(|backend| backend.get().map(drop))?;
        let plan = graph.plan(Runner::Scheduler(self.number), |lowered| Ok(self.inner.plan(lowered)?))?;
        self.splits = plan.splits().to_vec();
        if self.pins.is_empty() {
            backends::warn_of_fallback(&self.inner.backends()[0], plan);
        }
        Ok(plan)
    }

    /// Where the tensor was pinned, else the first back end whose memory holds it.
    fn place(&self, node: &Handle<Node>) -> Result<Option<Handle<Backend>>> {
        let location = node.tensor()?.location();
        let holds = |backend: &Opened| {
            location.as_ref().is_some_and(|location| location.buffer.is_of(&backend.buffer_type()))
        };
        let pinned = self.pins.get(&node.id()).map(|(_, index)| *index);
        let index = pinned.or_else(|| self.inner.backends().iter().position(holds));
        Ok(index.map(|index| self.backends[index].clone()))
    }
}

pub fn call(name: &str, args: &Args) -> Result<Value> {
    Ok(match name {
        "ggml_gallocr_new" | "ggml_gallocr_new_buft" => {
            let backend = match args.has("buft") {
                true => args.handle::<BufferType>("buft")?.get()?.0.clone(),
                false => backends::cpu(None)?,
            };
            Handle::new(Allocator { inner: backends::with_fallback(backend.clone())?, backend }).into()
        }
        "ggml_gallocr_free" => args.get("galloc").free::<Allocator>()?.map(drop).into(),
        "ggml_backend_sched_new" => {
            // Splits run one after another, and graphs have no fixed size.
            args.get("parallel").flag().and(args.size("graph_size"))?;
            let backends = args.get("backends").items()?;
            Handle::new(Scheduler::new(backends.iter().map(|item| item.handle()).collect::<Result<_>>()?)?)
                .into()
        }
        "ggml_backend_sched_free" => args.get("sched").free::<Scheduler>()?.map(drop).into(),
        _ if args.has("galloc") => {
            of_allocator(name, &mut *args.handle::<Allocator>("galloc")?.get_mut()?, args)?
        }
        _ => of_scheduler(name, &mut *args.handle::<Scheduler>("sched")?.get_mut()?, args)?,
    })
}

fn of_allocator(name: &str, allocator: &mut Allocator, args: &Args) -> Result<Value> {
    if name == "ggml_gallocr_get_buffer_size" {
        return Ok(args.get("buffer_id").choice(&[(0, allocator.inner.buffer_size(0))])?.into());
    }
    let graph = args.handle::<Graph>("graph")?;
    let mut graph = graph.get_mut()?;
    match name {
        "ggml_gallocr_reserve" => allocator.inner.reserve(&graph.lowered()?)?,
        "ggml_gallocr_alloc_graph" => {
            graph.forget_plan();
            graph.plan(Runner::Backend(allocator.backend.clone()), |graph| {
                Ok(allocator.inner.plan(graph)?)
            })?;
        }
        _ => return unknown(name),
    }
    Ok(true.into())
}

fn of_scheduler(name: &str, scheduler: &mut Scheduler, args: &Args) -> Result<Value> {
    let graph = || args.handle::<Graph>("graph");
    Ok(match name.trim_start_matches("ggml_backend_sched_") {
        "reserve" => scheduler.inner.reserve(&graph()?.get()?.lowered()?).map(|()| true)?.into(),
        "alloc_graph" => scheduler.plan(&mut *graph()?.get_mut()?).map(|_| true)?.into(),
        "graph_compute" | "graph_compute_async" => {
            scheduler.plan(&mut *graph()?.get_mut()?)?.run()?;
            SUCCESS.into()
        }
        // A computation has ended by the time that its call returns.
        "synchronize" => Value::Null,
        "reset" => {
            if !std::mem::take(&mut scheduler.pins).is_empty() {
                scheduler.inner.unpin_all();
                graphs::outdate_plans();
            }
            Value::Null
        }
        "set_tensor_backend" => scheduler.pin(args.handle("tensor")?, &args.handle("backend")?)?.into(),
        "get_tensor_backend" => scheduler.place(&args.handle("tensor")?)?.into(),
        "get_n_backends" => Value::count(scheduler.backends.len()),
        "get_backend" => {
            let index = args.size("index")?;
            let backend = scheduler.backends.get(index).cloned();
            backend.ok_or_else(|| format!("back end index {index} is out of range"))?.into()
        }
        "get_n_splits" => Value::count(scheduler.splits.len()),
        "get_n_copies" => Value::count(
            scheduler.splits.iter().map(|split| split.copied_in.len() + split.copied_out.len()).sum(),
        ),
        _ => return unknown(name),
    })
}
