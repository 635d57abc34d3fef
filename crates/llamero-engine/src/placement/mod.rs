//! Deciding which layers go on which devices.
//!
//! Nothing here knows a kind of back end. Sizes and times come from running the real engine on phantom devices,
//! which have the limits and the measured speeds of the real ones, and no memory.

mod assignment;
mod cut;
pub mod host;
mod ladder;
mod load;
mod phantom;
mod planner;
mod probe;
mod trial;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use llamero_models::Spec;
use llamero_models::checkpoint::Checkpoint;
use llamero_tensor::Backend;

pub(crate) use assignment::at;
pub use assignment::{Assignment, Backends, Borrowing, Site};
pub use cut::cut;
pub use ladder::Offload;
pub use probe::{Clock, Rates, WallClock};

use crate::{Error, Options};

/// The margin on a card is this part of its budget, up to [`LARGEST_MARGIN`].
const MARGIN_DIVISOR: u64 = 16;
const LARGEST_MARGIN: u64 = 1 << 30;
/// Layers leave only this part of the margin on a card whose paging would be noticed.
const WATCHED_MARGIN_DIVISOR: u64 = 8;

/// A GPU that a model may use.
#[derive(Clone, Debug)]
pub struct Gpu {
    /// Its back end, which holds no weights yet.
    pub backend: Arc<dyn Backend>,
    /// The bytes that were free before it was opened.
    pub budget: u64,
    /// The user's cap on them.
    pub limit: Option<u64>,
    /// Whether its memory is the host's, as an integrated GPU's is.
    pub shares_host_memory: bool,
    /// Its speeds. Without them it is filled by memory alone.
    pub rates: Option<Rates>,
}

impl Gpu {
    /// The bytes that a plan aims to stay within. The margin is for the driver and for other programs; a user who
    /// sets a limit has chosen their own.
    pub fn room(&self) -> u64 {
        self.less(self.margin() / if self.rates.is_some() { WATCHED_MARGIN_DIVISOR } else { 1 })
    }

    /// The bytes within which a context may grow. That gains no speed, so it takes no risk.
    fn room_for_growth(&self) -> u64 {
        self.less(self.margin())
    }

    fn margin(&self) -> u64 {
        (self.budget / MARGIN_DIVISOR).min(LARGEST_MARGIN)
    }

    fn less(&self, margin: u64) -> u64 {
        self.limit.map_or(self.budget - margin, |limit| limit.min(self.budget))
    }

    fn name(&self) -> &str {
        &self.backend.device().name
    }
}

/// A model, the devices that there are for it, and what the user wants.
#[derive(Clone)]
pub struct Request<'a> {
    /// The model.
    pub checkpoint: &'a Checkpoint,
    /// The session to leave room for.
    pub options: Options,
    /// Whether the context of `options` is only the most that is wanted.
    pub context_may_shrink: bool,
    /// The CPU.
    pub host: Arc<dyn Backend>,
    /// Its speeds.
    pub host_rates: Option<Rates>,
    /// The bytes of host memory that are available.
    pub host_memory: Option<u64>,
    /// The GPUs, in the order that layers go to them.
    pub gpus: Vec<Gpu>,
    /// The layers to offload, or `None` to choose.
    pub layers: Option<usize>,
    /// The first blocks whose experts stay on the host. `None` leaves that to the planner if `layers` is left to it,
    /// and otherwise means none.
    pub host_experts: Option<usize>,
    /// What was measured to be the best.
    pub remembered: Option<Offload>,
    /// Each GPU's share of the layers. They are not negative, and not all zero.
    pub split: Option<Vec<f64>>,
    /// Weights that do not follow their layer, by name.
    pub overrides: HashMap<String, Site>,
    /// Whether a layer's state follows it to a GPU.
    pub offload_state: bool,
    /// Whether the host's weights can be used from their file. Only then can they exceed its memory, or be read
    /// quickly enough to send them to a GPU for each large batch.
    pub is_mapped: bool,
}

impl<'a> Request<'a> {
    /// A request for the CPU alone.
    pub fn new(checkpoint: &'a Checkpoint, host: Arc<dyn Backend>, options: Options) -> Self {
        Self {
            checkpoint,
            options,
            context_may_shrink: false,
            host,
            host_rates: None,
            host_memory: None,
            gpus: Vec::new(),
            layers: None,
            host_experts: None,
            remembered: None,
            split: None,
            overrides: HashMap::new(),
            offload_state: true,
            is_mapped: true,
        }
    }

    /// The back end of each site that `assignment` uses, with `host` as the CPU.
    pub fn backends(&self, assignment: &Assignment, host: Arc<dyn Backend>) -> Backends {
        let gpus = self.gpus.iter().enumerate().map(|(index, gpu)| (Site::Gpu(index), gpu.backend.clone()));
        gpus.filter(|(site, _)| assignment.uses(*site)).chain([(Site::Host, host)]).collect()
    }
}

/// The bytes that a model and one session take on one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Weights.
    pub weights: u64,
    /// Keys, values and recurrent state.
    pub state: u64,
    /// The inputs and intermediate results of the largest batch.
    pub scratch: u64,
    /// What the back end holds for itself.
    pub overhead: u64,
}

impl Footprint {
    /// All of them.
    pub fn total(&self) -> u64 {
        [self.weights, self.state, self.scratch, self.overhead].into_iter().fold(0, u64::saturating_add)
    }
}

/// What can decide the number of layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    /// No more fit.
    Memory,
    /// More would fit, and are predicted to be slower.
    Speed,
    /// [`Request::remembered`].
    Remembered,
}

/// The planner's answer.
#[derive(Clone, Debug)]
pub struct Proposal {
    /// Where everything goes.
    pub assignment: Assignment,
    /// The session that there is room for.
    pub options: Options,
    /// What that takes on the host, and on each GPU in use.
    pub footprints: BTreeMap<Site, Footprint>,
    /// The bytes of weights in host memory, those of GPUs that share it included.
    pub host_weights: u64,
    /// Whether a packed copy of them fits there. Otherwise they can only run from their file.
    pub is_resident: bool,
    /// The host memory that they leave for state, if that is known.
    pub host_room: Option<u64>,
    /// What decided the number of layers, if the planner chose it.
    pub decided_by: Option<Factor>,
    /// Why, in sentences for people.
    pub reasons: Vec<String>,
    /// Where it falls short of what was asked for.
    pub warnings: Vec<String>,
}

/// The sizes of the model in `checkpoint`. No weight is read.
pub fn survey(checkpoint: &Checkpoint) -> Result<Spec, Error> {
    Ok(ladder::survey_experts(checkpoint)?.0)
}

/// Builds a model for planning. Its warnings are left for the build that counts.
fn quietly<T>(build: impl FnOnce() -> T) -> T {
    tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), build)
}
