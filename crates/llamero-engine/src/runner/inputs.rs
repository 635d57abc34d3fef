//! The input data of a pass, and the tensors that receive it on each device.

use std::collections::BTreeMap;

use llamero_models::{AttentionState, LayerState, Part, Pass, RecurrentState, Spec, StateShape};
use llamero_tensor::{Context, DType, PAGE_TOKENS, PageTable, Result, SlotTable, Tensor, Transfer, set_n};

use super::Key;
use crate::cache::Cache;
use crate::ledger::{Growth, Limits};
use crate::placement::{Assignment, Backends, Site, at};

/// The inputs of a [`Pass`], as host data or as the tensors that receive it. Those that a model lacks are empty.
#[derive(Default)]
pub(crate) struct Inputs<T> {
    tokens: T,
    positions: T,
    /// The last position that each token sees, if that is not its own.
    horizons: T,
    /// Where each token's page lists start. Both have an entry for every page of the sequence.
    starts: T,
    cells: T,
    pages: T,
    window_cells: T,
    window_pages: T,
    sources: T,
    targets: T,
    pub wanted: T,
}

impl<T> From<[T; 11]> for Inputs<T> {
    /// In the order of [`Inputs::each`].
    fn from(all: [T; 11]) -> Self {
        let [
            tokens,
            positions,
            horizons,
            starts,
            cells,
            pages,
            window_cells,
            window_pages,
            sources,
            targets,
            wanted,
        ] = all;
        Self {
            tokens,
            positions,
            horizons,
            starts,
            cells,
            pages,
            window_cells,
            window_pages,
            sources,
            targets,
            wanted,
        }
    }
}

impl<T> Inputs<T> {
    pub fn each(&self) -> [&T; 11] {
        let Self {
            tokens,
            positions,
            horizons,
            starts,
            cells,
            pages,
            window_cells,
            window_pages,
            sources,
            targets,
            wanted,
        } = self;
        [
            tokens,
            positions,
            horizons,
            starts,
            cells,
            pages,
            window_cells,
            window_pages,
            sources,
            targets,
            wanted,
        ]
    }
}

impl Inputs<Vec<i32>> {
    /// Adds the `tokens` of the current pass of `growth`. The last `wanted` of them get a row of the result.
    pub fn push(&mut self, growth: &Growth, tokens: &[u32], wanted: usize, is_causal: bool) {
        let (Growth { positions, holdings, .. }, start) = (growth, self.pages.len());
        let numbers = 0..positions.end.div_ceil(PAGE_TOKENS);
        let cells = |pages: &[i32]| {
            let cell = |at| pages[start + at / PAGE_TOKENS] * PAGE_TOKENS as i32 + (at % PAGE_TOKENS) as i32;
            Vec::from_iter(positions.clone().map(cell))
        };
        self.tokens.extend(tokens.iter().map(|&token| token as i32));
        let len = self.tokens.len();
        self.positions.extend(positions.clone().map(|position| position as i32));
        self.starts.resize(len, start as i32);
        self.pages.extend(holdings.pages[numbers.clone()].iter().map(|&page| page as i32));
        self.cells.extend(cells(&self.pages));
        self.wanted.extend((len - wanted..len).map(|row| row as i32));
        if !holdings.recent.is_empty() {
            self.window_pages.resize(self.pages.len(), 0);
            for (number, &page) in holdings.recent.range(numbers) {
                self.window_pages[start + number] = page as i32;
            }
            self.window_cells.extend(cells(&self.window_pages));
        }
        if let Some(target) = growth.target {
            self.sources.resize(len, growth.source.map_or(-1, |slot| slot as i32));
            self.targets.resize(len, target as i32);
        }
        if !is_causal {
            self.horizons.resize(len, positions.end as i32 - 1);
        }
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// Whether lists from another process have the lengths that [`Inputs::push`] gives. The ops check their values.
    pub fn is_consistent(&self) -> bool {
        let is_per_token = |list: &Vec<i32>| list.len() == self.len();
        [&self.positions, &self.starts, &self.cells].into_iter().all(is_per_token)
            && [&self.horizons, &self.window_cells, &self.targets]
                .into_iter()
                .all(|list| list.is_empty() || is_per_token(list))
            && self.sources.len() == self.targets.len()
    }

    /// Two batches that do the same for a causal model when they run in order.
    pub(super) fn halves(&self) -> [Self; 2] {
        let (middle, end) = (self.len() as i32 / 2, self.len() as i32);
        let [first, mut second] = [0..middle, middle..end].map(|rows| {
            let part =
                |values: &[i32]| values.get(rows.start as usize..rows.end as usize).unwrap_or(&[]).to_vec();
            let wanted = self.wanted.iter().filter(|row| rows.contains(row));
            Self {
                tokens: part(&self.tokens),
                positions: part(&self.positions),
                horizons: part(&self.horizons),
                starts: part(&self.starts),
                cells: part(&self.cells),
                pages: self.pages.clone(),
                window_cells: part(&self.window_cells),
                window_pages: self.window_pages.clone(),
                sources: part(&self.sources),
                targets: part(&self.targets),
                wanted: wanted.map(|row| row - rows.start).collect(),
            }
        });
        // A run that was cut goes on from the slot that its first part wrote.
        let cut = second.targets.iter().take_while(|&target| Some(target) == first.targets.last()).count();
        second.sources[..cut].copy_from_slice(&second.targets[..cut]);
        [first, second]
    }
}

/// Each device that reads inputs has its own, so a pass sends it only the values in use, in one transfer.
pub(super) struct Receivers {
    tensors: BTreeMap<Site, Inputs<Tensor>>,
    /// For a later stage, at the first site.
    stream: Option<Tensor>,
    first: Site,
    last: Site,
    state: Vec<Site>,
}

impl Receivers {
    pub fn new(backends: &Backends, assignment: &Assignment, spec: &Spec, limits: &Limits) -> Result<Self> {
        let (blocks, options) = (spec.layers.len(), &limits.options);
        let first = assignment.site(Part::Input);
        let last = assignment.site(Part::Block(spec.blocks.end.saturating_sub(1)));
        let state = Vec::from_iter((0..blocks).map(|block| assignment.state_site(block)));
        let (tokens, pages) =
            (options.max_batch, options.max_sequences.min(options.max_batch) * options.pages());
        let (mut tensors, mut stream) = (BTreeMap::new(), None);
        for (&site, backend) in backends {
            if site == first || site == last || state.contains(&site) {
                let mut context = Context::no_alloc();
                let mut vector = |len, is_used| match is_used {
                    true => context.tensor(DType::I32, &[len]),
                    false => Tensor::new(DType::I32, &[len]),
                };
                let inputs = Inputs {
                    tokens: vector(tokens, true)?,
                    positions: vector(tokens, true)?,
                    horizons: vector(tokens, !spec.is_causal)?,
                    starts: vector(tokens, true)?,
                    cells: vector(tokens, true)?,
                    pages: vector(pages, true)?,
                    window_cells: vector(tokens, limits.window.is_some())?,
                    window_pages: vector(pages, limits.window.is_some())?,
                    sources: vector(tokens, limits.is_recurrent)?,
                    targets: vector(tokens, limits.is_recurrent)?,
                    wanted: vector(tokens, true)?,
                };
                if site == first && spec.blocks.start > 0 {
                    stream = Some(context.tensor(DType::F32, &[spec.width, tokens])?);
                }
                context.allocate(&backend.buffer_type())?;
                tensors.insert(site, inputs);
            }
        }
        Ok(Self { tensors, stream, first, last, state })
    }

    pub fn pass(&self, key: Key, spec: &Spec, cache: &Cache) -> Result<Pass> {
        let per_token = |tensor: &Tensor| tensor.slice(0, 0..key.tokens);
        let mut state = vec![LayerState::Borrowed; spec.layers.len()];
        for [first, second] in cache.sheets.as_chunks().0 {
            let inputs = at(&self.tensors, self.state[first.block])?;
            state[first.block] = match spec.layers[first.block] {
                StateShape::Borrowed(_) => LayerState::Borrowed,
                StateShape::Attention(shape) => {
                    let (cells, pages) = match shape.window {
                        Some(_) => (&inputs.window_cells, &inputs.window_pages),
                        None => (&inputs.cells, &inputs.pages),
                    };
                    let table = PageTable {
                        positions: per_token(if spec.is_causal {
                            &inputs.positions
                        } else {
                            &inputs.horizons
                        })?,
                        starts: per_token(&inputs.starts)?,
                        pages: pages.clone(),
                    };
                    let (keys, values) = (first.tensor.clone(), second.tensor.clone());
                    LayerState::Attention(AttentionState { keys, values, table, cells: per_token(cells)? })
                }
                StateShape::Recurrent(shape) => {
                    let unfold =
                        |rows: &Tensor, dims: &[usize]| rows.reshape(&[dims, &[rows.shape()[1]]].concat());
                    LayerState::Recurrent(RecurrentState {
                        history: unfold(&first.tensor, &shape.history)?,
                        memory: unfold(&second.tensor, &shape.memory)?,
                        slots: SlotTable {
                            sources: per_token(&inputs.sources)?,
                            targets: per_token(&inputs.targets)?,
                        },
                    })
                }
            };
        }
        let first = at(&self.tensors, self.first)?;
        Ok(Pass {
            tokens: per_token(&first.tokens)?,
            positions: per_token(&first.positions)?,
            wanted: at(&self.tensors, self.last)?.wanted.slice(0, 0..key.wanted.max(1))?,
            stream: self.stream.as_ref().map(|stream| stream.slice(1, 0..key.tokens)).transpose()?,
            state,
        })
    }

    pub fn upload(&self, batch: &Inputs<Vec<i32>>, stream: &[f32]) -> Result<()> {
        let (mut data, mut transfers) = (Vec::new(), Vec::new());
        for (index, values) in batch.each().into_iter().enumerate().filter(|(_, values)| !values.is_empty()) {
            let bytes: &[u8] = bytemuck::cast_slice(values);
            transfers.extend(self.tensors.values().map(|inputs| Transfer {
                tensor: inputs.each()[index],
                offset: 0,
                data_offset: data.len(),
                len: bytes.len(),
            }));
            data.extend_from_slice(bytes);
        }
        if let Some(tensor) = self.stream.as_ref().filter(|_| !stream.is_empty()) {
            transfers.push(Transfer { tensor, offset: 0, data_offset: data.len(), len: size_of_val(stream) });
            data.extend_from_slice(bytemuck::cast_slice(stream));
        }
        set_n(&transfers, &data)
    }
}
