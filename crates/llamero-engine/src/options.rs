//! The sizes that an engine plans for.

use llamero_models::Spec;
use llamero_tensor::{DType, PAGE_TOKENS};

use crate::Error;
use crate::cache::Form;
use crate::ledger::{Kind, Limits};

/// Positions and cells are `i32` on every device; this leaves room to spare.
const MAX_CONTEXT: usize = 1 << 26;
const MAX_SEQUENCES: usize = 1 << 12;
const MAX_CHECKPOINTS: usize = 1 << 10;

/// The worst case that an [`Engine`](crate::Engine) reserves memory for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Tokens that the cache holds, shared by all sequences. One sequence may use them all.
    pub context: usize,
    /// Tokens in one pass. For a model that is not causal, this grows to the longest sequence.
    pub max_batch: usize,
    /// Sequences that exist at once.
    pub max_sequences: usize,
    /// Checkpoints that each sequence keeps, if the model has windows or recurrent layers.
    pub checkpoints: usize,
    /// The type that keys are stored in.
    pub key_type: DType,
    /// The type that values are stored in.
    pub value_type: DType,
}

impl Options {
    /// The longest context.
    pub const MAX_CONTEXT: usize = MAX_CONTEXT;

    /// One sequence of up to `context` tokens, with `f16` state.
    pub fn new(context: usize) -> Self {
        Self {
            context,
            max_batch: 512,
            max_sequences: 1,
            checkpoints: 4,
            key_type: DType::F16,
            value_type: DType::F16,
        }
    }

    /// The most context that a model can use.
    pub fn longest_context(&self, spec: &Spec) -> usize {
        let each = if spec.has_fixed_context { spec.trained_context } else { MAX_CONTEXT };
        each.saturating_mul(self.max_sequences).min(MAX_CONTEXT)
    }

    /// The bytes of state that an engine reserves for those blocks of a model that `counts`.
    pub fn state_bytes(&self, spec: &Spec, counts: impl Fn(usize) -> bool) -> Result<u64, Error> {
        self.validate(spec)?;
        let limits = Limits::new(spec, *self);
        let layers = spec.loaded_layers().filter(|&(block, _)| counts(block));
        let forms = layers.flat_map(|(_, layer)| Form::of(layer, [self.key_type, self.value_type]));
        let sizes = forms.map(|(kind, form)| form.bytes(limits.capacity(kind) * kind.rows()));
        Ok(sizes.map(|size| size.map_or(u64::MAX, |size| size as u64)).fold(0, u64::saturating_add))
    }

    /// Pages in the cache. Each further sequence can leave one page partly used.
    pub(crate) fn pages(&self) -> usize {
        self.context.div_ceil(PAGE_TOKENS) + self.max_sequences - 1
    }

    pub(crate) fn validate(&self, spec: &Spec) -> Result<(), Error> {
        for (what, value, limit) in [
            ("the context", self.context, MAX_CONTEXT),
            ("the batch size", self.max_batch, MAX_CONTEXT),
            ("the number of sequences", self.max_sequences, MAX_SEQUENCES),
        ] {
            if !(1..=limit).contains(&value) {
                return Err(Error::Invalid(format!("{what} must be between 1 and {limit}, not {value}")));
            }
        }
        if self.checkpoints > MAX_CHECKPOINTS {
            let asked = self.checkpoints;
            return Err(Error::Invalid(format!(
                "a sequence keeps at most {MAX_CHECKPOINTS} checkpoints, not {asked}"
            )));
        }
        if !spec.is_causal && spec.layers.iter().filter_map(Kind::of).any(|kind| kind != Kind::Full) {
            return Err(Error::Invalid("a model that is not causal can have only full attention".to_owned()));
        }
        // Forks share pages, so every sequence of a batch may list them all.
        if self.max_sequences.min(self.max_batch).saturating_mul(self.pages()) > i32::MAX as usize {
            let Self { max_sequences, context, .. } = self;
            return Err(Error::Invalid(format!(
                "{max_sequences} sequences are too many for a context of {context}"
            )));
        }
        let forms = spec.layers.iter().flat_map(|layer| Form::of(layer, [self.key_type, self.value_type]));
        for (_, Form { dtype, width, .. }) in forms {
            let holds_reals = dtype.is_quantized() || matches!(dtype, DType::F32 | DType::F16 | DType::BF16);
            if !holds_reals || !dtype.can_encode() {
                return Err(Error::Invalid(format!("keys and values cannot be stored as {dtype}")));
            }
            if dtype.row_bytes(width).is_none() {
                return Err(Error::Invalid(format!("heads of {width} values cannot be stored as {dtype}")));
            }
        }
        Ok(())
    }
}
