//! Reading a family's settings and weights from a checkpoint, with their shapes checked.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Range;

use llamero_gguf::{FromValue, printable};
use llamero_quant::{DType, SharedBytes};
use llamero_tensor::Tensor;

use crate::Error;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::adapter::{ADAPTER_SETTINGS, adapter_names, is_adapter};

/// The part of a model that uses a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// What comes before the blocks, or serves them all.
    Input,
    /// The block with this number.
    Block(usize),
    /// The final norm and the output head.
    Head,
}

impl Part {
    pub(crate) fn of(name: &str) -> Self {
        let block = name.strip_prefix("blk.").and_then(|rest| rest.split('.').next()?.parse().ok());
        block.map_or(if name.starts_with("output") { Self::Head } else { Self::Input }, Self::Block)
    }
}

/// A weight on its way to a back end. Nothing is read until [`Weight::read`].
pub struct Weight<'a> {
    /// Its GGUF name.
    pub name: &'a str,
    /// What uses it. A tied embedding comes twice, for the input and for the head.
    pub part: Part,
    /// Whether it belongs to the experts, of which a token uses few.
    pub is_routed: bool,
    /// Its type.
    pub dtype: DType,
    /// Its shape, innermost first.
    pub shape: &'a [usize],
    read: &'a dyn Fn() -> Result<SharedBytes, Error>,
}

impl Weight<'_> {
    /// The bytes.
    pub fn read(&self) -> Result<SharedBytes, Error> {
        (self.read)()
    }
}

/// A change of low rank to a matrix: `scale * up(down(x))` is added to its product.
pub(crate) struct Adapter {
    pub down: Tensor,
    pub up: Tensor,
    pub scale: f32,
}

type Place<'a> = &'a mut dyn FnMut(Weight<'_>) -> Result<Tensor, Error>;

pub(crate) struct Loader<'a> {
    pub architecture: &'a str,
    checkpoint: &'a Checkpoint,
    place: Place<'a>,
    /// The tensors that the family has asked for.
    used: RefCell<HashSet<String>>,
    /// Whether the embedding's matrices are loaded. Most families need them only in the first stage.
    pub embeds: bool,
}

/// Settings. Each is stored as `ARCHITECTURE.key`.
impl<'a> Loader<'a> {
    /// Fails if the checkpoint has more blocks than it says, since the first few alone would run without a sign.
    pub fn new(checkpoint: &'a Checkpoint, architecture: &'a str, place: Place<'a>) -> Result<Self, Error> {
        let embeds = checkpoint.stage.as_ref().is_none_or(|blocks| blocks.start == 0);
        let loader = Self { checkpoint, architecture, place, used: RefCell::default(), embeds };
        let count = loader.stored_blocks()?;
        let block = |name| if let Part::Block(block) = Part::of(name) { Some(block) } else { None };
        match checkpoint.tensors().filter_map(|info| block(&info.name)).max() {
            Some(last) if last >= count => Err(Error::Settings(format!(
                "{} is {count}, but there are tensors for blk.{last}",
                loader.key("block_count")
            ))),
            _ => Ok(loader),
        }
    }

    pub fn optional_setting<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>, Error> {
        Ok(self.checkpoint.metadata().optional(&self.key(key))?)
    }

    /// A whole number above zero.
    pub fn count(&self, key: &str) -> Result<usize, Error> {
        self.above_zero(key, self.checkpoint.metadata().required(&self.key(key))?)
    }

    /// A [`Loader::count`] that is given once or for each block.
    pub fn count_in(&self, key: &str, block: usize) -> Result<usize, Error> {
        self.optional_count_in(key, block)?
            .ok_or_else(|| Error::Settings(format!("{} is missing", self.key(key))))
    }

    pub fn optional_count_in(&self, key: &str, block: usize) -> Result<Option<usize>, Error> {
        let counts = self.checkpoint.metadata().per_layer(&self.key(key), self.stored_blocks()?)?;
        counts.map(|counts| self.above_zero(key, counts[block])).transpose()
    }

    /// A setting that must be finite and not negative.
    pub fn number(&self, key: &str) -> Result<f32, Error> {
        match self.checkpoint.metadata().required::<f32>(&self.key(key))? {
            number if number.is_finite() && number >= 0.0 => Ok(number),
            number => Err(Error::Settings(format!("{} cannot be {number:?}", self.key(key)))),
        }
    }

    pub fn optional_number(&self, key: &str) -> Result<Option<f32>, Error> {
        self.checkpoint.metadata().get(&self.key(key)).map(|_| self.number(key)).transpose()
    }

    /// The numbers of the model's blocks: one or more. Those after them only draft further tokens.
    pub fn blocks(&self) -> Result<Range<usize>, Error> {
        let drafting = self.optional_setting("nextn_predict_layers")?.unwrap_or(0);
        Ok(0..self.above_zero("block_count", self.stored_blocks()?.saturating_sub(drafting))?)
    }

    /// Those of the blocks whose weights are loaded.
    pub fn stage(&self) -> Result<Range<usize>, Error> {
        let all = self.blocks()?;
        match self.checkpoint.stage.clone() {
            Some(blocks) if blocks.is_empty() || blocks.end > all.end => {
                Err(Error::Stage(format!("{blocks:?} are not some of its {} blocks", all.end)))
            }
            blocks => Ok(blocks.unwrap_or(all)),
        }
    }

    fn stored_blocks(&self) -> Result<usize, Error> {
        let (blocks, tensors) = (self.count("block_count")?, self.checkpoint.tensors().len());
        (blocks <= tensors)
            .then_some(blocks)
            .ok_or_else(|| Error::Settings(format!("{blocks} layers in {tensors} tensors")))
    }

    fn above_zero(&self, key: &str, count: usize) -> Result<usize, Error> {
        (count > 0).then_some(count).ok_or_else(|| Error::Settings(format!("{} is 0", self.key(key))))
    }

    fn key(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }
}

/// Tensors.
impl Loader<'_> {
    pub fn has(&self, name: &str) -> bool {
        self.checkpoint.info(name).is_some()
    }

    /// The length of a matrix's rows.
    pub fn row_len(&self, name: &str) -> Result<usize, Error> {
        Ok(along(&self.info(name)?.shape, 0))
    }

    /// The number of a matrix's rows.
    pub fn rows(&self, name: &str) -> Result<usize, Error> {
        Ok(along(&self.info(name)?.shape, 1))
    }

    /// A matrix in its stored type, or with a third dimension one for each expert.
    pub fn matrix(&mut self, part: Part, name: &str, shape: &[usize]) -> Result<Tensor, Error> {
        let (dtype, checkpoint) = (self.check(name, shape)?, self.checkpoint);
        if !dtype.is_quantized() && !matches!(dtype, DType::F32 | DType::F16 | DType::BF16) {
            return Err(Error::Unsupported(format!("type {dtype} for tensor {name:?}")));
        }
        let read = || Ok(checkpoint.read(name)?);
        self.admit(Weight { name, part, is_routed: shape.len() > 2, dtype, shape, read: &read }, self.embeds)
    }

    /// A small tensor, as `f32`.
    pub fn floats(&mut self, name: &str, shape: &[usize]) -> Result<Tensor, Error> {
        let values = self.values(name, shape)?;
        self.constant(name, shape, &values)
    }

    /// The values of a small tensor.
    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, Error> {
        let dtype = self.check(name, shape)?;
        let mut values = llamero_tensor::backend::try_vec(shape.iter().product())?;
        dtype.decode(&self.checkpoint.read(name)?, &mut values).map_err(llamero_tensor::Error::from)?;
        Ok(values)
    }

    /// A tensor that was computed while loading.
    pub fn constant(&mut self, name: &str, shape: &[usize], values: &[f32]) -> Result<Tensor, Error> {
        let read = || Ok(values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>().into());
        // The experts' biases and scales go where their matrices do.
        let is_routed = name.contains("_exps.");
        let weight = Weight { name, part: Part::of(name), is_routed, dtype: DType::F32, shape, read: &read };
        // RoPE's tables are inputs that every stage needs.
        self.admit(weight, true)
    }

    /// The adapters of the matrix `name`, which has `shape`.
    pub fn adapters(&mut self, part: Part, name: &str, shape: &[usize]) -> Result<Vec<Adapter>, Error> {
        let stacked = |pair: [usize; 2]| [&pair, &shape[2..]].concat();
        self.adapters_shaped(part, name, |rank| [[shape[0], rank], [rank, shape[1]]].map(stacked))
    }

    /// The adapters of a table whose rows are looked up. So are those of each `down`.
    pub fn table_adapters(&mut self, name: &str, [width, rows]: [usize; 2]) -> Result<Vec<Adapter>, Error> {
        self.adapters_shaped(Part::Input, name, |rank| [vec![rank, rows], vec![rank, width]])
    }

    /// Marks the tensors whose names start with `prefix` as needless.
    pub fn pass_over(&self, prefix: &str) {
        let names = self.checkpoint.tensors().map(|info| &info.name).filter(|name| name.starts_with(prefix));
        self.used.borrow_mut().extend(names.cloned());
    }

    /// Warns of the tensors of blocks and adapters that were never asked for, since the results may then be wrong.
    pub fn finish(self) -> Result<(), Error> {
        let (blocks, used) = (self.blocks()?, self.used.borrow());
        // An `input_scale` is for hardware that rounds activations to 4 bits.
        let matters = |name: &str| match Part::of(name) {
            Part::Block(block) => blocks.contains(&block) && !name.ends_with(".input_scale"),
            _ => is_adapter(name),
        };
        let mut unused =
            self.checkpoint.tensors().filter(|info| !used.contains(&info.name) && matters(&info.name));
        if let Some(first) = unused.next() {
            let (name, others) = (printable(&first.name), unused.count());
            let others = if others > 0 { format!(", and neither are {others} more") } else { String::new() };
            tracing::warn!("tensor {name} is not applied{others}, so the results may be wrong");
        }
        Ok(())
    }

    /// Places a weight of this stage. One of another stage has no memory, and no pass reads it.
    fn admit(&mut self, weight: Weight<'_>, with_inputs: bool) -> Result<Tensor, Error> {
        let is_needed = match (weight.part, &self.checkpoint.stage) {
            (_, None) => true,
            (Part::Input, _) => with_inputs,
            (Part::Block(block), Some(blocks)) => blocks.contains(&block),
            (Part::Head, Some(blocks)) => blocks.end == self.blocks()?.end,
        };
        let name = weight.name;
        let tensor = if is_needed { (self.place)(weight)? } else { Tensor::new(weight.dtype, weight.shape)? };
        Ok(tensor.named(name))
    }

    fn adapters_shaped(
        &mut self,
        part: Part,
        name: &str,
        shapes: impl Fn(usize) -> [Vec<usize>; 2],
    ) -> Result<Vec<Adapter>, Error> {
        let [scales, alphas] = ADAPTER_SETTINGS.map(|key| self.optional_setting::<Vec<f32>>(key));
        let mut adapters = Vec::new();
        for (number, (scale, alpha)) in
            scales?.into_iter().flatten().zip(alphas?.into_iter().flatten()).enumerate()
        {
            let [down, up] = adapter_names(name, number);
            let Ok(rank) = self.row_len(&up) else { continue };
            let [down_shape, up_shape] = shapes(rank);
            adapters.push(Adapter {
                down: self.matrix(part, &down, &down_shape)?,
                up: self.matrix(part, &up, &up_shape)?,
                scale: if alpha == 0.0 { scale } else { scale * alpha / rank as f32 },
            });
        }
        Ok(adapters)
    }

    fn info(&self, name: &str) -> Result<&llamero_gguf::TensorInfo, Error> {
        self.checkpoint.info(name).ok_or_else(|| Error::MissingTensor(name.to_owned()))
    }

    fn check(&self, name: &str, expected: &[usize]) -> Result<DType, Error> {
        let info = self.info(name)?;
        if (0..4).any(|dim| along(&info.shape, dim) != along(expected, dim)) {
            return Err(Error::Shape {
                name: name.to_owned(),
                found: info.shape.clone(),
                expected: expected.to_vec(),
            });
        }
        self.used.borrow_mut().insert(name.to_owned());
        Ok(info.dtype)
    }
}

fn along(shape: &[usize], dim: usize) -> usize {
    shape.get(dim).copied().unwrap_or(1)
}
