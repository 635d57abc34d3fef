//! Contexts: a budget of memory, and the tensors and graphs that end with it.

use llamero::tensor::{self, host_buffer_type};

use super::graphs::Graph;
use super::node::Node;
use crate::bridge::{Args, Handle, Object, Value};
use crate::{Result, unknown};

/// What the record of a tensor, and of a graph, counts against its context.
const TENSOR_RECORD: usize = size_of::<Node>();
const GRAPH_RECORD: usize = size_of::<Graph>();

pub struct Context {
    /// Knows only the tensors that lie in it, so that freeing a buffer releases the others.
    memory: tensor::Context,
    no_alloc: bool,
    pub nodes: Vec<Handle<Node>>,
    pub graphs: Vec<Handle<Graph>>,
}

impl Object for Context {
    const KIND: &'static str = "context";
}

impl Context {
    fn new(size: usize, no_alloc: bool) -> Result<Self> {
        let memory = tensor::Context::with_capacity(size)?;
        Ok(Self { memory, no_alloc, nodes: Vec::new(), graphs: Vec::new() })
    }

    pub fn add(&mut self, node: Node) -> Result<Handle<Node>> {
        self.insert(!self.no_alloc && node.owner.is_none(), node)
    }

    /// A tensor that is made with its values needs memory at once, even under `no_alloc`.
    pub fn add_filled(&mut self, tensor: tensor::Tensor, bytes: &[u8]) -> Result<Handle<Node>> {
        let node = self.insert(true, Node::input(tensor.clone()))?;
        tensor.set_bytes(0, bytes)?;
        Ok(node)
    }

    fn insert(&mut self, takes_memory: bool, node: Node) -> Result<Handle<Node>> {
        self.ensure_room(TENSOR_RECORD + if takes_memory { node.tensor.byte_len() } else { 0 })?;
        if takes_memory {
            self.memory.adopt(node.tensor.clone())?;
        }
        let node = Handle::new(node);
        self.nodes.push(node.clone());
        Ok(node)
    }

    pub fn add_graph(&mut self, graph: Graph) -> Result<Handle<Graph>> {
        self.ensure_room(GRAPH_RECORD)?;
        let graph = Handle::new(graph);
        self.graphs.push(graph.clone());
        Ok(graph)
    }

    fn used(&self) -> usize {
        let records = self.nodes.len() * TENSOR_RECORD + self.graphs.len() * GRAPH_RECORD;
        (self.memory.used() + records).min(self.memory.capacity())
    }

    fn ensure_room(&self, bytes: usize) -> Result<()> {
        let free = self.memory.capacity() - self.used();
        ensure!(bytes <= free, "Not enough memory in context: {bytes} bytes are needed and {free} are left");
        Ok(())
    }

    /// A context that is merely collected leaves its tensors to those who still hold them.
    fn end(self, fate: &'static str) {
        self.graphs.iter().for_each(|graph| drop(graph.free(fate)));
        self.nodes.iter().for_each(|node| drop(node.free(fate)));
    }

    fn live_nodes(&self) -> impl Iterator<Item = std::cell::Ref<'_, Node>> {
        self.nodes.iter().filter_map(|node| node.get().ok())
    }
}

pub fn call(name: &str, args: &Args) -> Result<Value> {
    Ok(match name {
        "ggml_init" => {
            Handle::new(Context::new(args.size("mem_size")?, args.get("no_alloc").flag()?)?).into()
        }
        "ggml_free" => args.get("ctx").free::<Context>()?.map(|all| all.end("ended with its context")).into(),
        "ggml_tensor_overhead" => (TENSOR_RECORD + host_buffer_type().alignment()).into(),
        "ggml_graph_overhead" => GRAPH_RECORD.into(),
        _ => of_context(name, &mut *args.handle::<Context>("ctx")?.get_mut()?, args)?,
    })
}

fn of_context(name: &str, context: &mut Context, args: &Args) -> Result<Value> {
    Ok(match name {
        "ggml_reset" => {
            let fresh = Context::new(context.memory.capacity(), context.no_alloc)?;
            std::mem::replace(context, fresh).end("ended when its context was reset");
            Value::Null
        }
        "ggml_set_no_alloc" => {
            context.no_alloc = args.get("no_alloc").flag()?;
            Value::Null
        }
        "ggml_get_no_alloc" => context.no_alloc.into(),
        "ggml_get_mem_size" => context.memory.capacity().into(),
        "ggml_used_mem" => context.used().into(),
        "ggml_get_max_tensor_size" => {
            context.live_nodes().map(|node| node.tensor.byte_len()).max().unwrap_or(0).into()
        }
        "ggml_tensor_num" => Value::count(context.nodes.len()),
        "ggml_get_first_tensor" => context.nodes.first().cloned().into(),
        "ggml_get_next_tensor" => {
            let current = args.handle("tensor")?;
            let index = context.nodes.iter().position(|node| *node == current);
            context.nodes.get(index.ok_or("`tensor` belongs to another context")? + 1).cloned().into()
        }
        "describe_context" => Value::Texts(context.live_nodes().map(|node| node.describe()).collect()),
        _ => return unknown(name),
    })
}
