//! A tensor as R knows it. ggmlR counts one node for each call, whatever number of ops the library makes of it.

use llamero::tensor::Tensor;

use crate::Result;
use crate::bridge::{Arg, Args, Handle, Object};

pub struct Node {
    pub tensor: Tensor,
    pub role: Role,
    /// The name of the function that made it, without `ggml_`.
    pub op: String,
    pub sources: Vec<Handle<Node>>,
    /// For a view or a write in place, the node whose memory it shares.
    pub owner: Option<Handle<Node>>,
    pub is_output: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Input,
    Result,
    View,
    InPlace,
}

impl Object for Node {
    const KIND: &'static str = "tensor";
}

impl Node {
    pub fn new(tensor: Tensor, role: Role, op: &str, sources: Vec<Handle<Self>>) -> Self {
        Self { tensor, role, op: op.to_owned(), sources, owner: None, is_output: false }
    }

    pub fn input(tensor: Tensor) -> Self {
        Self::new(tensor, Role::Input, "input", Vec::new())
    }

    pub fn describe(&self) -> String {
        format!("{}: {}", self.op, self.tensor)
    }
}

impl Handle<Node> {
    /// The node that this one's memory belongs to.
    pub fn owner(&self) -> Result<Self> {
        Ok(self.get()?.owner.clone().unwrap_or_else(|| self.clone()))
    }

    /// The tensor, unless it or the memory that it shows has been freed.
    pub fn tensor(&self) -> Result<Tensor> {
        self.owner()?.get()?;
        Ok(self.get()?.tensor.clone())
    }
}

impl Drop for Node {
    /// Unlinks ancestors in a loop: recursion would overflow the stack on a long chain of ops.
    fn drop(&mut self) {
        self.owner = None;
        let mut pending = std::mem::take(&mut self.sources);
        while let Some(source) = pending.pop() {
            if let Some(mut unshared) = source.into_inner() {
                pending.append(&mut unshared.sources);
            }
        }
    }
}

impl Arg {
    pub fn tensor(&self) -> Result<Tensor> {
        self.handle::<Node>()?.tensor()
    }
}

impl Args {
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.get(name).tensor()
    }

    pub fn optional_tensor(&self, name: &str) -> Result<Option<Tensor>> {
        self.given(name).map(|arg| arg.tensor()).transpose()
    }
}
