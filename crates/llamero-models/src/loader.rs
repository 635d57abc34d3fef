//! Reading a family's settings and weights from a checkpoint, with their shapes checked.

use llamero_gguf::FromValue;
use llamero_quant::{DType, SharedBytes};
use llamero_tensor::Tensor;

use crate::Error;
use crate::checkpoint::Checkpoint;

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
    fn of(name: &str) -> Self {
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
    /// Whether it is a stack of experts' matrices, of which a token uses few.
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

pub(crate) struct Loader<'a> {
    pub checkpoint: &'a Checkpoint,
    pub architecture: &'a str,
    pub place: &'a mut dyn FnMut(Weight<'_>) -> Result<Tensor, Error>,
}

impl<'a> Loader<'a> {
    /// The setting `ARCHITECTURE.key`.
    pub fn setting<T: FromValue<'a>>(&self, key: &str) -> Result<T, Error> {
        Ok(self.checkpoint.metadata().required(&self.key(key))?)
    }

    pub fn optional_setting<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>, Error> {
        Ok(self.checkpoint.metadata().optional(&self.key(key))?)
    }

    /// A count that is given once or for each layer, or else `default`.
    pub fn per_layer(&self, key: &str, default: Option<&[usize]>) -> Result<Vec<usize>, Error> {
        let given = self.checkpoint.metadata().per_layer(&self.key(key), self.layer_count()?)?;
        given
            .or_else(|| default.map(<[usize]>::to_vec))
            .ok_or_else(|| Error::Settings(format!("{} is missing", self.key(key))))
    }

    pub fn layer_count(&self) -> Result<usize, Error> {
        let (layers, tensors) = (self.setting("block_count")?, self.checkpoint.tensors().len());
        let plausible = (1..=tensors).contains(&layers);
        plausible
            .then_some(layers)
            .ok_or_else(|| Error::Settings(format!("{layers} layers in {tensors} tensors")))
    }

    /// Fails if the checkpoint has more than `count` blocks, since the first few alone would run without a sign.
    pub fn refuse_blocks_from(&self, count: usize) -> Result<(), Error> {
        let block = |name| if let Part::Block(block) = Part::of(name) { Some(block) } else { None };
        match self.checkpoint.tensors().filter_map(|info| block(&info.name)).max() {
            Some(last) if last >= count => Err(Error::Settings(format!(
                "{} is {count}, but there are tensors for blk.{last}",
                self.key("block_count")
            ))),
            _ => Ok(()),
        }
    }

    /// The context length that the model was trained for.
    pub fn context_length(&self) -> Result<usize, Error> {
        match self.setting("context_length")? {
            0 => Err(Error::Settings(format!("{} is 0", self.key("context_length")))),
            length => Ok(length),
        }
    }

    /// A setting that must be finite and not negative.
    pub fn number(&self, key: &str) -> Result<f32, Error> {
        match self.setting::<f32>(key)? {
            number if number.is_finite() && number >= 0.0 => Ok(number),
            number => Err(Error::Settings(format!("{} cannot be {number:?}", self.key(key)))),
        }
    }

    pub fn optional_number(&self, key: &str) -> Result<Option<f32>, Error> {
        self.checkpoint.metadata().get(&self.key(key)).map(|_| self.number(key)).transpose()
    }

    pub fn has(&self, name: &str) -> bool {
        self.checkpoint.info(name).is_some()
    }

    /// The number of rows of a matrix.
    pub fn rows(&self, name: &str) -> Result<usize, Error> {
        let info = self.checkpoint.info(name).ok_or_else(|| Error::MissingTensor(name.to_owned()))?;
        Ok(info.shape.get(1).copied().unwrap_or(1))
    }

    /// A matrix of `rows` rows of `width` values, in its stored type.
    pub fn matrix(&mut self, name: &str, width: usize, rows: usize) -> Result<Tensor, Error> {
        self.matrix_for(Part::of(name), name, width, rows)
    }

    /// Like [`Loader::matrix`], for another part than the one that its name belongs to.
    pub fn matrix_for(&mut self, part: Part, name: &str, width: usize, rows: usize) -> Result<Tensor, Error> {
        let (shape, checkpoint) = ([width, rows], self.checkpoint);
        let dtype = self.check(name, &shape)?;
        if !dtype.is_quantized() && !matches!(dtype, DType::F32 | DType::F16 | DType::BF16) {
            return Err(Error::Unsupported(format!("type {dtype} for tensor {name:?}")));
        }
        Ok((self.place)(Weight {
            name,
            part,
            is_routed: false,
            dtype,
            shape: &shape,
            read: &|| Ok(checkpoint.read(name)?),
        })?
        .named(name))
    }

    /// A vector, as `f32`.
    pub fn vector(&mut self, name: &str, len: usize) -> Result<Tensor, Error> {
        let values = self.values(name, len)?;
        self.constant(name, &values)
    }

    /// The values of a vector.
    pub fn values(&self, name: &str, len: usize) -> Result<Vec<f32>, Error> {
        let dtype = self.check(name, &[len])?;
        let mut values = llamero_tensor::backend::try_vec(len)?;
        dtype.decode(&self.checkpoint.read(name)?, &mut values).map_err(llamero_tensor::Error::from)?;
        Ok(values)
    }

    /// A vector that was computed from the settings.
    pub fn constant(&mut self, name: &str, values: &[f32]) -> Result<Tensor, Error> {
        let read = || Ok(values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>().into());
        let weight = Weight {
            name,
            part: Part::of(name),
            is_routed: false,
            dtype: DType::F32,
            shape: &[values.len()],
            read: &read,
        };
        Ok((self.place)(weight)?.named(name))
    }

    fn key(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }

    fn check(&self, name: &str, expected: &[usize]) -> Result<DType, Error> {
        let info = self.checkpoint.info(name).ok_or_else(|| Error::MissingTensor(name.to_owned()))?;
        let along = |shape: &[usize], dim: usize| shape.get(dim).copied().unwrap_or(1);
        if (0..4).any(|dim| along(&info.shape, dim) != along(expected, dim)) {
            return Err(Error::Shape {
                name: name.to_owned(),
                found: info.shape.clone(),
                expected: expected.to_vec(),
            });
        }
        Ok(info.dtype)
    }
}
