//! The memory that a back end gives to a context's tensors.

use llamero::tensor::{self, Usage};

use super::backends::Backend;
use super::contexts::Context;
use super::graphs::{self, Graph};
use super::node::Node;
use crate::bridge::{Args, Handle, Object, Value, WeakHandle};
use crate::{Result, unknown};

const USAGES: [(usize, Usage); 3] = [(0, Usage::Any), (1, Usage::Weights), (2, Usage::Compute)];

enum Buffer {
    Allocated {
        /// More than one only where the device limits a buffer's size.
        parts: Vec<tensor::Buffer>,
        tenants: Vec<Handle<Node>>,
        context: WeakHandle<Context>,
    },
    Joined(Vec<Handle<Buffer>>),
}

impl Object for Buffer {
    const KIND: &'static str = "buffer";
}

impl Buffer {
    fn allocate(context: &Handle<Context>, backend: &Backend) -> Result<Self> {
        let lacks_memory = |node: &&Handle<Node>| {
            node.get().is_ok_and(|node| node.owner.is_none() && node.tensor.location().is_none())
        };
        let tenants = Vec::from_iter(context.get()?.nodes.iter().filter(lacks_memory).cloned());
        ensure!(!tenants.is_empty(), "no tensor of the context lacks memory; make them under no_alloc");
        let mut together = tensor::Context::no_alloc();
        for tenant in &tenants {
            together.adopt(tenant.tensor()?)?;
        }
        let parts = together.allocate(&backend.0.buffer_type())?;
        graphs::outdate_plans();
        Ok(Self::Allocated { parts, tenants, context: context.downgrade() })
    }

    fn parts(&self) -> Result<Vec<tensor::Buffer>> {
        match self {
            Self::Allocated { parts, .. } => Ok(parts.clone()),
            Self::Joined(members) => {
                Ok(members.iter().map(|member| member.get()?.parts()).collect::<Result<Vec<_>>>()?.concat())
            }
        }
    }

    /// Tensors and plans keep their memory alive, so they have to go for it to be released.
    fn end(self) {
        match self {
            Self::Joined(members) => {
                members.iter().filter_map(|one| one.free("has been freed")).for_each(Self::end)
            }
            Self::Allocated { tenants, context, .. } => {
                tenants.iter().for_each(|tenant| drop(tenant.free("ended with its buffer")));
                let Some(context) = context.upgrade() else { return };
                let Ok(context) = context.get() else { return };
                let ended = "uses a tensor that ended with its buffer";
                // Each comes after its sources, so one pass finds all.
                for node in &context.nodes {
                    if node.get().is_ok_and(|node| any_freed(&node.sources)) {
                        node.free(ended);
                    }
                }
                let is_broken =
                    |graph: &&Handle<Graph>| graph.get().is_ok_and(|graph| any_freed(&graph.members));
                context.graphs.iter().filter(is_broken).for_each(|graph| drop(graph.free(ended)));
            }
        }
    }
}

fn any_freed(nodes: &[Handle<Node>]) -> bool {
    nodes.iter().any(|node| node.get().is_err())
}

pub fn call(name: &str, args: &Args) -> Result<Value> {
    Ok(match name {
        "ggml_backend_alloc_ctx_tensors" => {
            let (context, backend) = (args.handle("ctx")?, args.handle::<Backend>("backend")?);
            Handle::new(Buffer::allocate(&context, &*backend.get()?)?).into()
        }
        "ggml_backend_multi_buffer_alloc_buffer" => {
            let mut members = Vec::new();
            for item in args.get("buffers").items()? {
                let buffer = item.handle::<Buffer>()?;
                match &*buffer.get()? {
                    Buffer::Allocated { .. } => members.push(buffer.clone()),
                    Buffer::Joined(inner) => members.extend_from_slice(inner),
                }
            }
            ensure!(!members.is_empty(), "`buffers` must not be empty");
            Handle::new(Buffer::Joined(members)).into()
        }
        "ggml_backend_buffer_free" => args.get("buffer").free()?.map(Buffer::end).into(),
        _ => of_buffer(name, &*args.handle::<Buffer>("buffer")?.get()?, args)?,
    })
}

fn of_buffer(name: &str, buffer: &Buffer, args: &Args) -> Result<Value> {
    let parts = buffer.parts()?;
    let first = parts.first().ok_or("the buffer is empty")?;
    Ok(match name.trim_start_matches("ggml_backend_") {
        "buffer_name" => first.name().into(),
        "buffer_get_size" => parts.iter().map(tensor::Buffer::size).sum::<usize>().into(),
        "buffer_is_host" => parts.iter().all(|part| part.buffer_type().is_host()).into(),
        "buffer_is_multi_buffer" => (parts.len() > 1 || matches!(buffer, Buffer::Joined(_))).into(),
        "buffer_get_usage" => USAGES
            .iter()
            .find(|(_, usage)| *usage == first.usage())
            .map(|(code, _)| Value::count(*code))
            .into(),
        "buffer_set_usage" | "multi_buffer_set_usage" => {
            let usage = args.get("usage").choice(&USAGES)?;
            parts.iter().for_each(|part| part.set_usage(usage));
            graphs::outdate_plans();
            Value::Null
        }
        "buffer_clear" => {
            let value = u8::try_from(args.size("value")?).map_err(|_| "`value` must be from 0 to 255")?;
            parts.iter().try_for_each(|part| part.clear(value))?.into()
        }
        // A buffer keeps no state about its tensors.
        "buffer_reset" => Value::Null,
        _ => return unknown(name),
    })
}
