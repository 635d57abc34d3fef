//! One model cut by blocks over several processes.
//!
//! The last stage is an [`Engine`]. It keeps the only ledger, and it has the head, so no logits ever travel. Each
//! earlier one is a [`Stage`], which holds its blocks' weights and state, and knows nothing of sequences. A message
//! goes from the engine through them in order, and back to the engine.

mod message;

use std::sync::Arc;

use llamero_models::{Model, Spec};

use self::message::{Greeting, Message};
#[cfg(doc)]
use crate::Engine;
use crate::cache::Cache;
use crate::flight::Order;
use crate::ledger::Limits;
use crate::placement::{Assignment, Backends};
use crate::runner::{Output, Runner};
use crate::{Error, Options};

/// The way through the earlier stages.
pub trait Transport: Send {
    /// Starts `message` on its way, without waiting for it.
    fn send(&mut self, message: Vec<u8>);

    /// Waits for what the stages have made of the oldest message, or says why it will never come.
    fn receive(&mut self) -> Result<Vec<u8>, String>;
}

/// Some blocks of a model, other than its last.
pub struct Stage {
    model: Arc<dyn Model>,
    fingerprint: u64,
    options: Options,
    cache: Cache,
    runner: Runner,
    /// A stage that was restarted has lost its state, and must not go on as if it had not.
    is_greeted: bool,
}

impl Stage {
    /// Reserves memory as [`Engine::spread`] does. `fingerprint` is that of the whole model.
    pub fn new(
        model: Arc<dyn Model>,
        fingerprint: u64,
        backends: Backends,
        assignment: &Assignment,
        options: Options,
    ) -> Result<Self, Error> {
        if model.spec().has_head() {
            return Err(Error::Invalid("a model's last blocks run in a session, not in a stage".to_owned()));
        }
        options.validate(model.spec())?;
        let limits = Limits::new(model.spec(), options);
        let cache = Cache::new(model.spec(), &limits, &backends, assignment)?;
        let runner = Runner::new(model.clone(), backends, assignment, &cache, &limits)?;
        Ok(Self { model, fingerprint, options: limits.options, cache, runner, is_greeted: false })
    }

    /// Takes a message from the engine or the stage before, and gives that for the next.
    pub fn run(&mut self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let spec = self.model.spec();
        match Message::decode(message).map_err(Error::Invalid)? {
            Message::Greeting(greeting) => {
                greeting.check(self.fingerprint, spec).map_err(Error::Invalid)?;
                self.is_greeted = true;
                let sizes = greeting.within(self.options);
                Ok(Greeting::new(self.fingerprint, greeting.stages + 1, spec.blocks.end, sizes).encode())
            }
            Message::Pass(..) if !self.is_greeted => {
                Err(Error::Invalid("this stage has none of the session's state".to_owned()))
            }
            Message::Pass(mut order, stream) => {
                let tokens = order.inputs.len();
                let expected = if spec.blocks.start > 0 { tokens * spec.width } else { 0 };
                if !(1..=self.options.max_batch).contains(&tokens) || stream.len() != expected {
                    return Err(Error::Invalid("the pass is not for this stage".to_owned()));
                }
                order.inputs.wanted = (0..tokens as i32).collect();
                self.cache.copy_units(order.copies.iter().copied())?;
                self.runner.run(&order.inputs, &stream, Output::Hidden, &self.cache)?;
                Ok(message::pass(&order, self.runner.rows()))
            }
        }
    }
}

/// An engine's hold on the stages before it.
pub struct Link {
    transport: Box<dyn Transport>,
    stages: usize,
    /// After one, the stages' state is unknown.
    failure: Option<String>,
}

impl Link {
    /// Checks that the stages hold the blocks before those of `spec`, in order, and reduces `options` to what all
    /// of them have room for.
    pub fn open(
        mut transport: Box<dyn Transport>,
        fingerprint: u64,
        spec: &Spec,
        options: &mut Options,
    ) -> Result<Self, Error> {
        options.validate(spec)?;
        transport.send(Greeting::new(fingerprint, 0, 0, *options).encode());
        let reply = transport.receive().and_then(|reply| Message::decode(&reply)).map_err(Error::Stage)?;
        let Message::Greeting(greeting) = reply else {
            return Err(Error::Stage("it did not return the greeting".to_owned()));
        };
        greeting.check(fingerprint, spec).map_err(Error::Invalid)?;
        *options = greeting.within(*options);
        Ok(Self { transport, stages: greeting.stages, failure: None })
    }

    pub(crate) fn stages(&self) -> usize {
        self.stages
    }

    pub(crate) fn send(&mut self, order: &Order) {
        if self.failure.is_none() {
            self.transport.send(message::pass(order, &[]));
        }
    }

    /// The stream that the stages have made for `order`, which is the oldest that was sent.
    pub(crate) fn receive(&mut self, order: &Order, width: usize) -> Result<Vec<f32>, Error> {
        let stream = match self.failure.clone() {
            Some(failure) => Err(failure),
            None => self.transport.receive().and_then(|reply| stream_for(order, width, &reply)),
        };
        self.failure = stream.as_ref().err().cloned();
        stream.map_err(Error::Stage)
    }
}

fn stream_for(order: &Order, width: usize, reply: &[u8]) -> Result<Vec<f32>, String> {
    match Message::decode(reply)? {
        Message::Pass(echo, stream)
            if message::is_same_pass(&echo, order) && stream.len() == order.inputs.len() * width =>
        {
            Ok(stream)
        }
        _ => Err("it answered another message".to_owned()),
    }
}
