//! What the engine needs from a model.

use llamero_tensor::{PageTable, Result, Tensor};

/// A loaded model of any family.
pub trait Model: Send + Sync {
    /// Its sizes.
    fn spec(&self) -> &Spec;

    /// Describes one pass over a batch, and returns the logits, `[vocabulary, wanted]`.
    fn forward(&self, pass: &mut Pass) -> Result<Tensor>;
}

/// The sizes of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// Logits in a row.
    pub vocabulary: usize,
    /// The context length that it was trained for.
    pub trained_context: usize,
    /// The state that each layer keeps.
    pub layers: Vec<AttentionShape>,
}

/// What a full-attention layer keeps for each token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttentionShape {
    /// Key and value heads.
    pub kv_heads: usize,
    /// Values in one key.
    pub key_width: usize,
    /// Values in one value.
    pub value_width: usize,
}

/// A full-attention layer's state: two tensors of `[width, cells, kv_heads]`.
#[derive(Clone, Debug)]
pub struct AttentionState {
    /// The keys, after RoPE.
    pub keys: Tensor,
    /// The values.
    pub values: Tensor,
}

/// Where the tokens of a pass lie in an [`AttentionState`].
#[derive(Clone, Debug)]
pub struct Addresses {
    /// Each token's position, and the pages of its sequence.
    pub table: PageTable,
    /// The cell that each token's state goes to.
    pub cells: Tensor,
}

/// The inputs of one pass. Its tokens are flat, and may belong to many sequences.
#[derive(Debug)]
pub struct Pass {
    /// The token ids.
    pub tokens: Tensor,
    /// Each token's position in its sequence.
    pub positions: Tensor,
    /// Which tokens need logits.
    pub wanted: Tensor,
    /// For each layer, where the tokens lie in its state. Layers on one device share these tensors.
    pub addresses: Vec<Addresses>,
    /// Each layer's state. The pass replaces these with their new versions.
    pub state: Vec<AttentionState>,
}
