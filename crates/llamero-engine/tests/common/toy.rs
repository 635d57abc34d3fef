//! A model with any mix of kinds of state, and nothing else.

use std::sync::Arc;

use llamero_engine::{Engine, Options};
use llamero_models::{AttentionShape, LayerState, Model, Pass, RecurrentShape, Spec, StateShape};
use llamero_tensor::{Backend, DType, DeltaInputs, Result, Scoring, Tensor, Unary};

use super::TINY;

const WIDTH: usize = 32;
const HEADS: usize = 2;

pub const FULL: StateShape = attention(None);
pub const WINDOWED: StateShape = attention(Some(40));
pub const RECURRENT: StateShape = StateShape::Recurrent(RecurrentShape {
    history: [WIDTH, 3],
    memory: [WIDTH / HEADS, WIDTH / HEADS, HEADS],
});

/// Two windows, one of them read by a second block.
pub const SLIDING: &[StateShape] = &[WINDOWED, FULL, attention(Some(7)), StateShape::Borrowed(0)];
pub const HYBRID: &[StateShape] = &[RECURRENT, WINDOWED, FULL, RECURRENT];

pub const fn attention(window: Option<usize>) -> StateShape {
    StateShape::Attention(AttentionShape { kv_heads: 1, key_width: WIDTH, value_width: WIDTH, window })
}

struct Block {
    projections: [Tensor; 3],
    kernel: Tensor,
    gate: Tensor,
}

pub struct Toy {
    pub spec: Spec,
    embedding: Tensor,
    blocks: Vec<Block>,
}

impl Toy {
    /// It has the vocabulary of [`TINY`], and the same weights on every back end.
    pub fn new(layers: &[StateShape], backend: &dyn Backend) -> Self {
        let mut rng = fastrand::Rng::with_seed(0);
        let mut matrix = |rows: usize| {
            let values = (0..WIDTH * rows).flat_map(|_| (0.7 * (rng.f32() - 0.5)).to_le_bytes());
            Tensor::weight(backend, DType::F32, &[WIDTH, rows], Vec::from_iter(values)).unwrap()
        };
        let embedding = matrix(TINY.vocabulary);
        let block =
            |_| Block { projections: [WIDTH; 3].map(&mut matrix), kernel: matrix(4), gate: matrix(HEADS) };
        let spec = Spec {
            vocabulary: TINY.vocabulary,
            width: WIDTH,
            trained_context: 100,
            has_fixed_context: false,
            is_causal: true,
            pooling: None,
            layers: layers.to_vec(),
            blocks: 0..layers.len(),
        };
        Self { spec, embedding, blocks: layers.iter().map(block).collect() }
    }

    pub fn engine(layers: &[StateShape], backend: Arc<dyn Backend>, options: Options) -> Engine {
        Engine::new(Arc::new(Self::new(layers, &*backend)), backend, options).unwrap()
    }

    fn mix(&self, block: usize, x: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let (Block { projections, kernel, gate }, tokens) = (&self.blocks[block], x.shape()[1]);
        let project =
            |x: &Tensor, index: usize, shape: [usize; 3]| projections[index].matmul(x)?.reshape(&shape);
        let owner = if let StateShape::Borrowed(owner) = self.spec.layers[block] { owner } else { block };
        match (&mut pass.state[owner], self.spec.layers[owner]) {
            (LayerState::Attention(state), StateShape::Attention(shape)) => {
                if owner == block {
                    state.keys = state.keys.set_rows(&project(x, 1, [WIDTH, tokens, 1])?, &state.cells)?;
                    state.values =
                        state.values.set_rows(&project(x, 2, [WIDTH, tokens, 1])?, &state.cells)?;
                }
                let mut scoring = Scoring::from(0.2);
                scoring.window = shape.window;
                project(x, 0, [WIDTH, 1, tokens])?.paged_attention(
                    &state.keys,
                    &state.values,
                    &state.table,
                    scoring,
                )
            }
            (LayerState::Recurrent(state), _) => {
                let (x, history) = x.causal_conv(kernel, &state.history, &state.slots)?;
                let rates = gate.matmul(&x)?.unary(Unary::Sigmoid)?;
                let part = |index| project(&x, index, [WIDTH / HEADS, HEADS, tokens])?.l2_norm(1e-6);
                let inputs = DeltaInputs {
                    queries: part(0)?,
                    keys: part(1)?,
                    values: part(2)?,
                    decays: rates.scale(-0.05)?,
                    rates,
                };
                let (outputs, memory) = state.memory.delta_rule(&inputs, &state.slots)?;
                (state.history, state.memory) = (history, memory);
                Ok(outputs)
            }
            _ => unreachable!("block {block} has the wrong kind of state"),
        }
    }
}

impl Model for Toy {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn hidden(&self, pass: &mut Pass) -> Result<Tensor> {
        let mut x = self.embedding.get_rows(&pass.tokens)?;
        for block in 0..self.blocks.len() {
            x = self.mix(block, &x.rms_norm(None, 1e-5)?, pass)?.reshape(&x.shape())?.add(&x)?;
        }
        x.get_rows(&pass.wanted)
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        self.embedding.matmul(hidden)
    }
}
