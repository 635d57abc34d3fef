//! Where each part of a model is.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use llamero_models::checkpoint::Checkpoint;
use llamero_models::{Model, Part, Weight};
use llamero_tensor::{Backend, ErrorKind, Tensor};

use super::Offload;
use crate::Error;

/// A device. GPUs sort before the host, which is the order in which a scheduler prefers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Site {
    /// The GPU with this number.
    Gpu(usize),
    /// The CPU.
    Host,
}

/// The back end of each site.
pub type Backends = BTreeMap<Site, Arc<dyn Backend>>;

/// The use of a GPU for the host's layers, whose weights are sent to it a layer at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Borrowing {
    /// The smallest batch for which that pays.
    pub min_tokens: usize,
}

/// The site of every layer. The layers are the blocks and then the output head, and the host has the first ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    layers: Vec<Site>,
    /// The number of the block that is the first layer: zero, unless these are a later stage's.
    pub first_block: usize,
    /// Whether a block's state is where the block is, and not on the host.
    pub offload_state: bool,
    /// The first blocks, whose experts are on the host wherever the rest of them is.
    pub host_experts: usize,
    /// Weights that do not follow their layer, by name.
    pub overrides: HashMap<String, Site>,
    /// Whether large batches borrow the first GPU.
    pub borrowing: Option<Borrowing>,
}

/// A model whose weights have been given to back ends.
pub(super) struct Placed {
    pub model: Arc<dyn Model>,
    /// Each weight, once for each part that uses it.
    pub weights: Vec<(Site, Part, Tensor)>,
}

impl Assignment {
    /// Gives each GPU in turn its count of the last layers of a model with this many `blocks`.
    pub fn new(blocks: usize, counts: &[usize]) -> Self {
        let offloaded = counts.iter().enumerate().flat_map(|(gpu, &count)| std::iter::repeat_n(gpu, count));
        let offloaded = Vec::from_iter(offloaded.take(blocks + 1).map(Site::Gpu));
        let layers = [vec![Site::Host; blocks + 1 - offloaded.len()], offloaded].concat();
        Self {
            layers,
            first_block: 0,
            offload_state: true,
            host_experts: 0,
            overrides: HashMap::new(),
            borrowing: None,
        }
    }

    /// The site of each layer.
    pub fn layers(&self) -> &[Site] {
        &self.layers
    }

    /// The number of layers on GPUs.
    pub fn gpu_layers(&self) -> usize {
        self.layers.len() - self.layers_at(Site::Host)
    }

    /// How much is on GPUs.
    pub fn offload(&self) -> Offload {
        Offload { layers: self.gpu_layers(), host_experts: self.host_experts }
    }

    /// The number of layers at `site`.
    pub fn layers_at(&self, site: Site) -> usize {
        self.layers.iter().filter(|&&used| used == site).count()
    }

    /// The same, with large batches borrowing the first GPU or not.
    #[must_use]
    pub fn with_borrowing(self, borrowing: Option<Borrowing>) -> Self {
        Self { borrowing, ..self }
    }

    /// Whether any weight is at `site`.
    pub fn uses(&self, site: Site) -> bool {
        self.layers.iter().chain(self.overrides.values()).any(|&used| used == site)
    }

    /// Gives the weights of the model in `checkpoint` to `backends`.
    pub fn load(&self, checkpoint: &Checkpoint, backends: &Backends) -> Result<Arc<dyn Model>, Error> {
        Ok(self.place_on(checkpoint, backends)?.model)
    }

    /// The first offloaded layer, numbered as blocks are, and its GPU.
    pub(crate) fn first_offloaded(&self) -> Option<(usize, Site)> {
        (self.first_block..).zip(self.layers.iter().copied()).find(|&(_, site)| site != Site::Host)
    }

    /// The embedding goes with the first block, so that no token crosses to a device more often than it must.
    pub(crate) fn site(&self, part: Part) -> Site {
        let layer = match part {
            Part::Input => self.layers.first(),
            Part::Block(block) => {
                block.checked_sub(self.first_block).and_then(|layer| self.layers.get(layer))
            }
            Part::Head => self.layers.last(),
        };
        layer.copied().unwrap_or(Site::Host)
    }

    pub(crate) fn state_site(&self, block: usize) -> Site {
        if self.offload_state { self.site(Part::Block(block)) } else { Site::Host }
    }

    pub(super) fn place_on(&self, checkpoint: &Checkpoint, backends: &Backends) -> Result<Placed, Error> {
        self.place(checkpoint, |site, weight| {
            Ok(Tensor::weight(&**at(backends, site)?, weight.dtype, weight.shape, weight.read()?)?)
        })
    }

    /// A matrix that is both the embedding and the head is made once for each site that needs it.
    pub(super) fn place(
        &self,
        checkpoint: &Checkpoint,
        mut make: impl FnMut(Site, &Weight<'_>) -> Result<Tensor, llamero_models::Error>,
    ) -> Result<Placed, Error> {
        let (mut made, mut weights) = (HashMap::<_, Tensor>::new(), Vec::new());
        let model = llamero_models::load(checkpoint, &mut |weight| {
            let site = match (self.overrides.get(weight.name), weight.part) {
                (Some(&site), _) => site,
                (None, Part::Block(block))
                    if weight.is_routed && block < self.first_block + self.host_experts =>
                {
                    Site::Host
                }
                (None, part) => self.site(part),
            };
            let key = (site, weight.name.to_owned());
            let tensor = made.get(&key).cloned().map_or_else(|| make(site, &weight), Ok)?;
            made.insert(key, tensor.clone());
            weights.push((site, weight.part, tensor.clone()));
            Ok(tensor)
        })?;
        Ok(Placed { model: model.into(), weights })
    }
}

/// What `sites` has for `site`.
pub(crate) fn at<T>(sites: &BTreeMap<Site, T>, site: Site) -> llamero_tensor::Result<&T> {
    let missing = || llamero_tensor::Error::new(ErrorKind::Invalid, format_args!("{site:?} has no back end"));
    sites.get(&site).ok_or_else(missing)
}
