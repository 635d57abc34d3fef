//! Graphs, and computing them on one back end.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use llamero::tensor::{self, Plan};

use super::backends::{self, Backend};
use super::contexts::Context;
use super::node::{Node, Role};
use crate::bridge::{Args, Handle, Object, Value};
use crate::{Result, unknown};

/// What ggml's compute functions return. A failure is an R error instead.
pub const SUCCESS: i32 = 0;

thread_local! {
    static REVISION: Cell<u64> = const { Cell::new(0) };
}

/// Makes graphs plan again before they next run, because memory or pins have changed.
pub fn outdate_plans() {
    REVISION.set(REVISION.get() + 1);
}

/// Who a plan was made for.
#[derive(Clone)]
pub enum Runner {
    Backend(Arc<dyn tensor::Backend>),
    /// A scheduler's number.
    Scheduler(u64),
}

impl PartialEq for Runner {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Backend(a), Self::Backend(b)) => Arc::ptr_eq(a, b),
            (Self::Scheduler(a), Self::Scheduler(b)) => a == b,
            _ => false,
        }
    }
}

#[derive(Default)]
pub struct Graph {
    roots: Vec<Handle<Node>>,
    /// Every tensor behind the roots, each after its sources.
    pub members: Vec<Handle<Node>>,
    /// The last plan, and what it was made from: its runner, the revision, and the number of outputs asked for.
    planned: Option<((Runner, u64, usize), Plan)>,
}

impl Object for Graph {
    const KIND: &'static str = "graph";
}

/// ggml's graph plan, which ties a graph to a back end.
struct BoundGraph(Handle<Graph>);

impl Object for BoundGraph {
    const KIND: &'static str = "graph plan";
}

impl Graph {
    fn expand(&mut self, root: Handle<Node>) -> Result<()> {
        let mut seen: HashSet<_> = self.members.iter().map(Handle::id).collect();
        let (mut added, mut pending) = (Vec::new(), vec![(root.clone(), false)]);
        while let Some((node, has_sources)) = pending.pop() {
            if has_sources {
                added.push(node);
            } else if seen.insert(node.id()) {
                pending.push((node.clone(), true));
                pending.extend(node.get()?.sources.iter().rev().map(|source| (source.clone(), false)));
            }
        }
        self.members.extend(added);
        self.roots.push(root);
        self.planned = None;
        Ok(())
    }

    fn unplanned(&self) -> Self {
        Self { roots: self.roots.clone(), members: self.members.clone(), planned: None }
    }

    /// The members that are not inputs.
    fn nodes(&self) -> Result<Vec<Handle<Node>>> {
        let node = |member: &Handle<Node>| Ok((member.get()?.role != Role::Input).then(|| member.clone()));
        self.members.iter().map(node).filter_map(Result::transpose).collect()
    }

    /// The tensors that must be readable after a run. This also checks that no member has been freed.
    fn outputs(&self) -> Result<Vec<Handle<Node>>> {
        let mut outputs = self.roots.clone();
        for member in &self.members {
            if member.get().map_err(|gone| format!("the graph cannot run: {gone}"))?.is_output {
                outputs.push(member.clone());
            }
        }
        Ok(outputs)
    }

    /// The library's graph.
    pub fn lowered(&self) -> Result<tensor::Graph> {
        let (outputs, mut last_writes, mut used) = (self.outputs()?, HashMap::new(), HashSet::new());
        for member in &self.members {
            let node = member.get()?;
            used.extend(node.sources.iter().map(Handle::id));
            if node.role == Role::InPlace {
                last_writes.insert(member.owner()?.id(), member);
            }
        }
        // An output that other nodes use is computed anyway. Naming the last write to its memory keeps that.
        let keep = |output: &Handle<Node>| {
            let last_write = last_writes.get(&output.owner()?.id()).filter(|_| used.contains(&output.id()));
            last_write.unwrap_or(&output).tensor()
        };
        Ok(tensor::Graph::new(&outputs.iter().map(keep).collect::<Result<Vec<_>>>()?)?)
    }

    /// The plan for `runner`: the last one if it still holds, else the one that `make` gives.
    pub fn plan(
        &mut self,
        runner: Runner,
        make: impl FnOnce(&tensor::Graph) -> Result<Plan>,
    ) -> Result<&mut Plan> {
        let key = (runner, REVISION.get(), self.outputs()?.len());
        let planned = match self.planned.take() {
            Some((known, plan)) if known == key => (known, plan),
            _ => (key, make(&self.lowered()?)?),
        };
        Ok(&mut self.planned.insert(planned).1)
    }

    pub fn forget_plan(&mut self) {
        self.planned = None;
    }

    fn plan_on(&mut self, backend: Arc<dyn tensor::Backend>) -> Result<&mut Plan> {
        let make = |graph: &_| Ok(backends::with_fallback(backend.clone())?.plan(graph)?);
        let plan = self.plan(Runner::Backend(backend.clone()), make)?;
        backends::warn_of_fallback(&backend, plan);
        Ok(plan)
    }
}

pub fn call(name: &str, args: &Args) -> Result<Value> {
    let backend = || Ok::<_, crate::Error>(args.handle::<Backend>("backend")?.get()?.0.clone());
    Ok(match name {
        "ggml_build_forward_expand" => {
            let (context, mut graph) = (args.handle::<Context>("ctx")?, Graph::default());
            graph.expand(args.handle("tensor")?)?;
            context.get_mut()?.add_graph(graph)?.into()
        }
        "ggml_graph_dup" => {
            ensure!(
                !args.get("force_grads").flag()?,
                "graphs have no gradients, so `force_grads` must be FALSE"
            );
            let copy = args.handle::<Graph>("graph")?.get()?.unplanned();
            args.handle::<Context>("ctx")?.get_mut()?.add_graph(copy)?.into()
        }
        "ggml_graph_cpy" => {
            let copy = args.handle::<Graph>("src")?.get()?.unplanned();
            *args.handle::<Graph>("dst")?.get_mut()? = copy;
            Value::Null
        }
        "ggml_graph_compute" | "ggml_graph_compute_with_ctx" => {
            args.handle::<Context>("ctx")?;
            let threads = if args.has("n_threads") { args.size("n_threads")? } else { 0 };
            let cpu = backends::cpu(Some(threads).filter(|&threads| threads > 0))?;
            args.handle::<Graph>("graph")?.get_mut()?.plan_on(cpu)?.run()?.into()
        }
        "ggml_backend_graph_compute" | "ggml_backend_graph_compute_async" => {
            args.handle::<Graph>("graph")?.get_mut()?.plan_on(backend()?)?.run()?;
            SUCCESS.into()
        }
        "ggml_backend_graph_plan_create" => {
            let graph = args.handle::<Graph>("graph")?;
            graph.get_mut()?.plan_on(backend()?)?;
            Handle::new(BoundGraph(graph)).into()
        }
        "ggml_backend_graph_plan_compute" => {
            args.handle::<BoundGraph>("plan")?.get()?.0.get_mut()?.plan_on(backend()?)?.run()?;
            SUCCESS.into()
        }
        "ggml_backend_graph_plan_free" => {
            args.get("backend").maybe_freed::<Backend>()?;
            args.get("plan").free::<BoundGraph>()?.map(drop).into()
        }
        _ => of_graph(name, &mut *args.handle::<Graph>("graph")?.get_mut()?, args)?,
    })
}

fn of_graph(name: &str, graph: &mut Graph, args: &Args) -> Result<Value> {
    Ok(match name {
        "ggml_graph_expand" => graph.expand(args.handle("tensor")?)?.into(),
        "ggml_graph_clear" => {
            *graph = Graph::default();
            Value::Null
        }
        "ggml_graph_n_nodes" => Value::count(graph.nodes()?.len()),
        "ggml_graph_node" => {
            let (nodes, given) = (graph.nodes()?, args.get("i").number()?.trunc());
            let index = if given < 0.0 { given + nodes.len() as f64 } else { given };
            let node = nodes.get(index as usize).filter(|_| index >= 0.0);
            node.ok_or_else(|| format!("a graph of {} nodes has no node {given}", nodes.len()))?
                .clone()
                .into()
        }
        "ggml_graph_get_tensor" => {
            let name = args.get("name").text()?;
            let is_named = |member: &&Handle<Node>| member.get().is_ok_and(|node| node.tensor.name() == name);
            graph.members.iter().find(is_named).cloned().into()
        }
        "describe_graph" => {
            let numbers: HashMap<_, _> = graph.members.iter().map(Handle::id).zip(1..).collect();
            let describe = |member: &Handle<Node>| {
                let node = member.get()?;
                let sources = node.sources.iter().map(|source| numbers[&source.id()]).collect();
                Ok(Value::record([("label", node.describe().into()), ("sources", Value::Integers(sources))]))
            };
            Value::List(graph.members.iter().map(describe).collect::<Result<_>>()?)
        }
        _ => return unknown(name),
    })
}
