//! What the engine needs from a model.

use std::ops::Range;

use llamero_tensor::{PageTable, Result, SlotTable, Tensor};

/// A loaded model of any family.
pub trait Model: Send + Sync {
    /// Its sizes.
    fn spec(&self) -> &Spec;

    /// Describes one pass over a batch, and returns the last hidden state of the wanted tokens, `[width, wanted]`.
    /// A stage before the last returns the stream after its blocks.
    fn hidden(&self, pass: &mut Pass) -> Result<Tensor>;

    /// The `[vocabulary, wanted]` logits of what [`Model::hidden`] gave. Only a causal model has any.
    fn logits(&self, hidden: &Tensor) -> Result<Tensor>;
}

/// The sizes of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// Logits in a row.
    pub vocabulary: usize,
    /// Values in a hidden state.
    pub width: usize,
    /// The context length that it was trained for.
    pub trained_context: usize,
    /// Whether a sequence cannot be longer than that, because each position has a weight of its own.
    pub has_fixed_context: bool,
    /// Whether a token sees only those before it. If not, a sequence runs whole in one pass, and the position of
    /// each of its tokens in a [`PageTable`] is that of its last.
    pub is_causal: bool,
    /// How the file asks for hidden states to become one embedding, if it does.
    pub pooling: Option<Pooling>,
    /// The state that each block keeps.
    pub layers: Vec<StateShape>,
    /// The blocks that are loaded: all, unless this is one stage of the model.
    pub blocks: Range<usize>,
}

impl Spec {
    /// Whether every block is loaded.
    pub fn is_whole(&self) -> bool {
        self.blocks.len() == self.layers.len()
    }

    /// Whether the last block is loaded, and with it the head.
    pub fn has_head(&self) -> bool {
        self.blocks.end == self.layers.len()
    }

    /// The state of each loaded block, with its number.
    pub fn loaded_layers(&self) -> impl Iterator<Item = (usize, &StateShape)> {
        self.layers.iter().enumerate().filter(|(block, _)| self.blocks.contains(block))
    }

    /// Whether a stage can start at `block`: none from there on may attend to the state of an earlier one.
    pub fn can_cut_before(&self, block: usize) -> bool {
        let reaches_back =
            |layer: &StateShape| matches!(*layer, StateShape::Borrowed(lender) if lender < block);
        !self.layers.iter().skip(block).any(reaches_back)
    }
}

/// How the hidden states of a text become its embedding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// Their mean.
    Mean,
    /// That of the first token.
    First,
    /// That of the last token.
    Last,
}

/// What a block keeps for a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateShape {
    /// Nothing: it attends to the state of this earlier block.
    Borrowed(usize),
    /// Keys and values for each token.
    Attention(AttentionShape),
    /// The same amount however long the sequence is.
    Recurrent(RecurrentShape),
}

/// What an attention layer keeps for each token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttentionShape {
    /// Key and value heads.
    pub kv_heads: usize,
    /// Values in one key.
    pub key_width: usize,
    /// Values in one value.
    pub value_width: usize,
    /// The most positions that a token attends to, its own included.
    pub window: Option<usize>,
}

/// The shapes of one slot of a recurrent layer's two f32 tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecurrentShape {
    /// The inputs that its convolution still needs.
    pub history: [usize; 2],
    /// A matrix for each head.
    pub memory: [usize; 3],
}

/// A block's state, and where the tokens of a pass lie in it.
#[derive(Clone, Debug)]
pub enum LayerState {
    /// See [`StateShape::Borrowed`].
    Borrowed,
    /// See [`StateShape::Attention`].
    Attention(AttentionState),
    /// See [`StateShape::Recurrent`].
    Recurrent(RecurrentState),
}

impl LayerState {
    /// The tensors that a pass writes to.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let pair = match self {
            Self::Borrowed => None,
            Self::Attention(state) => Some([&state.keys, &state.values]),
            Self::Recurrent(state) => Some([&state.history, &state.memory]),
        };
        pair.into_iter().flatten()
    }
}

/// An attention layer's state.
#[derive(Clone, Debug)]
pub struct AttentionState {
    /// `[key_width, cells, kv_heads]`, after RoPE.
    pub keys: Tensor,
    /// `[value_width, cells, kv_heads]`
    pub values: Tensor,
    /// Each token's position, and the pages of its sequence.
    pub table: PageTable,
    /// The cell that each token's state goes to.
    pub cells: Tensor,
}

/// A recurrent layer's state. Each tensor has one more dimension than in [`RecurrentShape`], for the slots.
#[derive(Clone, Debug)]
pub struct RecurrentState {
    /// See [`RecurrentShape::history`].
    pub history: Tensor,
    /// See [`RecurrentShape::memory`].
    pub memory: Tensor,
    /// The slots that each token's sequence reads and writes.
    pub slots: SlotTable,
}

/// The inputs of one pass. Its tokens are flat, and may belong to many sequences.
#[derive(Debug)]
pub struct Pass {
    /// The token ids.
    pub tokens: Tensor,
    /// Each token's position in its sequence.
    pub positions: Tensor,
    /// Which tokens need a hidden state.
    pub wanted: Tensor,
    /// What the stage before this one gave for every token, `[width, tokens]`.
    pub stream: Option<Tensor>,
    /// Each block's state. The pass replaces the tensors in it with their new versions.
    pub state: Vec<LayerState>,
}
