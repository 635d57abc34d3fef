//! The input data of a pass, and the tensors that receive it on each device.

use std::collections::BTreeMap;

use llamero_models::{AttentionState, LayerState, Part, Pass};
use llamero_tensor::{Context, DType, PageTable, Result, Tensor, Transfer, set_n};

use super::Key;
use crate::Options;
use crate::cache::{Cache, KeysAndValues};
use crate::placement::{Assignment, Backends, Site, at};

/// The inputs of a [`Pass`], as host data or as the tensors that receive it.
#[derive(Default)]
pub(crate) struct Inputs<T> {
    pub tokens: T,
    pub positions: T,
    pub cells: T,
    pub starts: T,
    pub wanted: T,
    pub pages: T,
}

impl<T> Inputs<T> {
    fn each(&self) -> [&T; 6] {
        [&self.tokens, &self.positions, &self.cells, &self.starts, &self.wanted, &self.pages]
    }
}

impl Inputs<Vec<i32>> {
    pub(super) fn key(&self) -> Key {
        Key { tokens: self.tokens.len(), wanted: self.wanted.len() }
    }

    /// Two batches that do the same when they run in order, since no token attends to a later one.
    pub(super) fn halves(&self) -> [Self; 2] {
        let (middle, end) = (self.tokens.len() as i32 / 2, self.tokens.len() as i32);
        [0..middle, middle..end].map(|rows| {
            let part = |values: &[i32]| values[rows.start as usize..rows.end as usize].to_vec();
            let wanted = self.wanted.iter().filter(|row| rows.contains(row));
            Self {
                tokens: part(&self.tokens),
                positions: part(&self.positions),
                cells: part(&self.cells),
                starts: part(&self.starts),
                wanted: wanted.map(|row| row - rows.start).collect(),
                pages: self.pages.clone(),
            }
        })
    }
}

/// Each device that reads inputs has its own, so a pass sends it only the values in use, in one transfer.
pub(super) struct Receivers {
    tensors: BTreeMap<Site, Inputs<Tensor>>,
    first: Site,
    last: Site,
    state: Vec<Site>,
}

impl Receivers {
    pub fn new(
        backends: &Backends,
        assignment: &Assignment,
        blocks: usize,
        options: &Options,
    ) -> Result<Self> {
        let first = assignment.site(Part::Input);
        let last = assignment.site(Part::Block(blocks.saturating_sub(1)));
        let state = Vec::from_iter((0..blocks).map(|block| assignment.state_site(block)));
        let (tokens, sequences) = (options.max_batch, options.max_sequences.min(options.max_batch));
        let mut tensors = BTreeMap::new();
        for (&site, backend) in backends {
            if site == first || site == last || state.contains(&site) {
                let mut context = Context::no_alloc();
                let mut vector = |len| context.tensor(DType::I32, &[len]);
                let inputs = Inputs {
                    tokens: vector(tokens)?,
                    positions: vector(tokens)?,
                    cells: vector(tokens)?,
                    starts: vector(tokens)?,
                    wanted: vector(tokens)?,
                    pages: vector(sequences * options.pages())?,
                };
                context.allocate(&backend.buffer_type())?;
                tensors.insert(site, inputs);
            }
        }
        Ok(Self { tensors, first, last, state })
    }

    pub fn pass(&self, key: Key, cache: &Cache) -> Result<Pass> {
        let per_token = |tensor: &Tensor| tensor.slice(0, 0..key.tokens);
        let state = |(&site, layer): (&Site, &KeysAndValues)| {
            let Inputs { positions, cells, starts, pages, .. } = at(&self.tensors, site)?;
            let table = PageTable {
                positions: per_token(positions)?,
                starts: per_token(starts)?,
                pages: pages.clone(),
            };
            let (keys, values) = (layer.keys.clone(), layer.values.clone());
            Ok(LayerState::Attention(AttentionState { keys, values, table, cells: per_token(cells)? }))
        };
        let first = at(&self.tensors, self.first)?;
        Ok(Pass {
            tokens: per_token(&first.tokens)?,
            positions: per_token(&first.positions)?,
            wanted: at(&self.tensors, self.last)?.wanted.slice(0, 0..key.wanted.max(1))?,
            state: self.state.iter().zip(&cache.layers).map(state).collect::<Result<_>>()?,
        })
    }

    pub fn upload(&self, batch: &Inputs<Vec<i32>>) -> Result<()> {
        let (mut data, mut transfers) = (Vec::new(), Vec::new());
        for (index, values) in batch.each().into_iter().enumerate() {
            let bytes: &[u8] = bytemuck::cast_slice(values);
            transfers.extend(self.tensors.values().map(|inputs| Transfer {
                tensor: inputs.each()[index],
                offset: 0,
                data_offset: data.len(),
                len: bytes.len(),
            }));
            data.extend_from_slice(bytes);
        }
        set_n(&transfers, &data)
    }
}
