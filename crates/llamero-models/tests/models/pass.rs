//! One pass of a model, with no engine.

use std::sync::Arc;

use llamero_models::checkpoint::Checkpoint;
use llamero_models::{AttentionState, Error, LayerState, Pass, RecurrentState, StateShape};
use llamero_tensor::{
    Context, DType, Graph, GraphAllocator, PAGE_TOKENS, PageTable, Reference, SlotTable, Tensor,
};

/// The logits of these `rows` of `ids`, or their hidden states if the model has none. State is `f32`, and its pages
/// lie in reverse order.
pub fn run(checkpoint: &Checkpoint, ids: &[i32], rows: &[i32]) -> Result<Vec<f32>, Error> {
    let (model, backend) = (crate::load(checkpoint)?, Arc::new(Reference::new()));
    let vector = |values: &[i32]| {
        let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        Tensor::weight(&*backend, DType::I32, &[values.len()], bytes).unwrap()
    };
    let all = |value: i32| vector(&vec![value; ids.len()]);
    let pages = Vec::from_iter((0..ids.len().div_ceil(PAGE_TOKENS) as i32).rev());
    let cell = |at: usize| pages[at / PAGE_TOKENS] * PAGE_TOKENS as i32 + (at % PAGE_TOKENS) as i32;
    let (positions, is_causal) = (vector(&Vec::from_iter(0..ids.len() as i32)), model.spec().is_causal);
    let reach = if is_causal { positions.clone() } else { all(ids.len() as i32 - 1) };

    let mut context = Context::with_capacity(1 << 20)?;
    let mut tensor = |shape: &[usize]| context.tensor(DType::F32, shape).unwrap();
    let state = |shape: &StateShape| match shape {
        StateShape::Borrowed(_) => LayerState::Borrowed,
        StateShape::Attention(shape) => LayerState::Attention(AttentionState {
            keys: tensor(&[shape.key_width, pages.len() * PAGE_TOKENS, shape.kv_heads]),
            values: tensor(&[shape.value_width, pages.len() * PAGE_TOKENS, shape.kv_heads]),
            table: PageTable { positions: reach.clone(), starts: all(0), pages: vector(&pages) },
            cells: vector(&Vec::from_iter((0..ids.len()).map(cell))),
        }),
        StateShape::Recurrent(shape) => LayerState::Recurrent(RecurrentState {
            history: tensor(&shape.history),
            memory: tensor(&shape.memory),
            slots: SlotTable { sources: all(-1), targets: all(0) },
        }),
    };
    let state = model.spec().layers.iter().map(state).collect();
    let hidden = model.hidden(&mut Pass {
        tokens: vector(ids),
        positions,
        wanted: vector(rows),
        stream: None,
        state,
    })?;
    let result = if is_causal { model.logits(&hidden)? } else { hidden };
    let mut allocator = GraphAllocator::new(backend);
    allocator.allocate(&Graph::new([&result])?)?.run()?;
    Ok(result.to_vec()?)
}

pub fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}
