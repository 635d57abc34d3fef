//! The sizes of a session, and reserving memory for them.

use std::sync::Arc;

use llamero_engine::placement::host::{fitting_context, mebibytes};
use llamero_engine::placement::{Assignment, Backends, Site};
use llamero_engine::stages::{Link, Transport};
use llamero_engine::{Engine, Options};
use llamero_tensor::Backend;

#[cfg(doc)]
use super::Session;
use crate::error::Internal;
use crate::{DType, Error, ErrorKind, Model, Result, platform};

/// The sizes that a [`Session`] reserves memory for, and its threads.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SessionOptions {
    context: Option<usize>,
    batch_size: Option<usize>,
    max_sequences: Option<usize>,
    checkpoints: Option<usize>,
    threads: Option<usize>,
    key_type: Option<DType>,
    value_type: Option<DType>,
}

impl SessionOptions {
    /// The defaults that each method describes, unless the model was [planned for](crate::ModelOptions::plan_for)
    /// others.
    pub fn new() -> Self {
        Self::default()
    }

    /// The tokens that all sequences together can hold. One sequence may use them all.
    ///
    /// The default is the model's trained length, reduced with a warning if that would not fit in memory. A context
    /// that is set here is reduced only to what a model with a fixed number of positions can use.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// The most tokens in one pass through the model: 512 by default. On the CPU it changes no result. A model
    /// that reads a text whole, as BERT does, takes the longest text that it can in one pass.
    pub fn batch_size(self, tokens: usize) -> Self {
        Self { batch_size: Some(tokens), ..self }
    }

    /// How many sequences can exist at once: 1 by default.
    pub fn max_sequences(self, sequences: usize) -> Self {
        Self { max_sequences: Some(sequences), ..self }
    }

    /// How many [checkpoints](Session::checkpoint) each sequence keeps: 4 by default. Only a model with recurrent
    /// layers or sliding windows reserves memory for them.
    pub fn checkpoints(self, checkpoints: usize) -> Self {
        Self { checkpoints: Some(checkpoints), ..self }
    }

    /// The threads that compute: [one for each core](crate::system::default_threads) by default. It changes no
    /// result.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The type that attention's keys are stored in: `F16` by default. `Q8_0` takes about half the memory, and
    /// `Q4_0` about a quarter, at some cost in accuracy.
    pub fn key_type(self, dtype: DType) -> Self {
        Self { key_type: Some(dtype), ..self }
    }

    /// Like [`SessionOptions::key_type`], for attention's values.
    pub fn value_type(self, dtype: DType) -> Self {
        Self { value_type: Some(dtype), ..self }
    }

    pub(crate) fn has_context(&self) -> bool {
        self.context.is_some()
    }

    pub(crate) fn given_context(&self) -> Option<usize> {
        self.context
    }

    pub(crate) fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(platform::default_threads)
    }

    /// The engine's options, with this `context` if none is set.
    pub(crate) fn for_engine(&self, context: usize) -> Options {
        let defaults = Options::new(context);
        Options {
            context: self.context.unwrap_or(context),
            max_batch: self.batch_size.unwrap_or(defaults.max_batch),
            max_sequences: self.max_sequences.unwrap_or(defaults.max_sequences),
            checkpoints: self.checkpoints.unwrap_or(defaults.checkpoints),
            key_type: self.key_type.unwrap_or(defaults.key_type),
            value_type: self.value_type.unwrap_or(defaults.value_type),
        }
    }

    /// These options, with what they leave unset taken from `defaults`.
    pub(crate) fn or(&self, defaults: &Self) -> Self {
        Self {
            context: self.context.or(defaults.context),
            batch_size: self.batch_size.or(defaults.batch_size),
            max_sequences: self.max_sequences.or(defaults.max_sequences),
            checkpoints: self.checkpoints.or(defaults.checkpoints),
            threads: self.threads.or(defaults.threads),
            key_type: self.key_type.or(defaults.key_type),
            value_type: self.value_type.or(defaults.value_type),
        }
    }

    /// Reserves these sizes for `model`, whose part on the CPU runs on `host`.
    pub(crate) fn open_engine(&self, model: &Model, host: Arc<dyn Backend>) -> Result<Engine> {
        if !model.0.placed.network.spec().is_whole() {
            return Err(Error::new(ErrorKind::InvalidInput, "only one stage of the model is loaded"));
        }
        spread(model, host, self.resolve(model)?)
    }

    /// The same, for the last stage of a model.
    pub(super) fn open_last_stage(
        &self,
        model: &Model,
        host: Arc<dyn Backend>,
        earlier: Box<dyn Transport>,
    ) -> Result<Engine> {
        let spec = model.0.placed.network.spec();
        if !spec.has_head() {
            return Err(Error::new(ErrorKind::InvalidInput, "a session needs the model's last blocks"));
        }
        let mut options = self.resolve(model)?;
        let own = options.context;
        let link = Link::open(earlier, model.0.fingerprint, spec, &mut options).map_err(Internal::public)?;
        if options.context < own {
            tracing::warn!(
                "the context is reduced to {} tokens, which is all that an earlier stage holds",
                options.context
            );
        }
        Ok(spread(model, host, options)?.behind(link))
    }

    pub(crate) fn resolve(&self, model: &Model) -> Result<Options> {
        let (placed, trained) = (&model.0.placed, model.trained_context());
        let mut options = self.for_engine(trained);
        let spec = placed.network.spec();
        if self.has_context() {
            let longest = options.longest_context(spec);
            if spec.has_fixed_context && (1..options.context).contains(&longest) {
                tracing::warn!(
                    "the context is reduced to {longest} tokens: the model has only {trained} positions"
                );
                options.context = longest;
            }
            return Ok(options);
        }
        let (wanted, longest) = (options, trained.min(Options::MAX_CONTEXT));
        let state_bytes = |context| Options { context, ..wanted }.state_bytes(spec, |_| true);
        let host_room = [placed.memory_left, platform::available_memory()].into_iter().flatten().min();
        let shortage;
        (options.context, shortage) = match host_room {
            _ if !placed.gpus.is_empty() => {
                (placed.placement.context, "which do not fit beside the layers".to_owned())
            }
            Some(room) => (
                fitting_context(longest, room, state_bytes).map_err(Internal::public)?,
                format!("and {} are spare", mebibytes(room)),
            ),
            None => return Ok(options),
        };
        if options.context < trained {
            tracing::warn!(
                "the context is reduced to {} tokens: the trained {trained} need {}, {shortage}",
                options.context,
                mebibytes(state_bytes(longest).map_err(Internal::public)?),
            );
        }
        Ok(options)
    }
}

fn spread(model: &Model, host: Arc<dyn Backend>, options: Options) -> Result<Engine> {
    let (context, trained) = (options.context, model.trained_context());
    let engine = reserve(model, host, options, Engine::spread)?;
    if context > trained.saturating_mul(options.max_sequences) {
        tracing::warn!("the context of {context} tokens is longer than the {trained} that the model knows");
    }
    Ok(engine)
}

/// Calls `open`, which takes the memory for `options`, with all that is known of where `model` is.
pub(crate) fn reserve<T>(
    model: &Model,
    host: Arc<dyn Backend>,
    options: Options,
    open: impl FnOnce(
        Arc<dyn llamero_models::Model>,
        Backends,
        &Assignment,
        Options,
    ) -> Result<T, llamero_engine::Error>,
) -> Result<T> {
    let placed = &model.0.placed;
    let mut backends = placed.gpus.clone();
    backends.insert(Site::Host, host);
    open(placed.network.clone(), backends, &placed.assignment, options).map_err(|error| match error.class() {
        kind @ ErrorKind::OutOfMemory => Error::new(
            kind,
            format_args!("a context of {} tokens does not fit in memory: {error}", options.context),
        ),
        _ => error.public(),
    })
}
