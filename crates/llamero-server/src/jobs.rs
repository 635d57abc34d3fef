//! A request's jobs on the engine's thread. Dropping them, as a client's leaving does, ends their work.

use std::sync::Arc;

use llamero_engine::serving::{Event, Job, Sink, Task};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::app::{App, Place};
use crate::error::{Error, Result};
use crate::model::Model;

/// A [`Job`] that has no sink yet.
pub(crate) struct Order {
    pub tokens: Vec<u32>,
    pub task: Task,
    pub slot: Option<usize>,
    pub reuse: bool,
}

/// The context bounds what a slow client can leave unread.
struct Channel(usize, UnboundedSender<(usize, Event)>);

impl Sink for Channel {
    fn send(&self, event: Event) {
        let _ = self.1.send((self.0, event));
    }

    fn is_closed(&self) -> bool {
        self.1.is_closed()
    }
}

pub(crate) struct Jobs {
    pub model: Arc<Model>,
    app: Arc<App>,
    events: UnboundedReceiver<(usize, Event)>,
    unfinished: usize,
    _place: Place,
}

impl Jobs {
    pub fn submit(app: Arc<App>, place: Place, model: Arc<Model>, orders: Vec<Order>) -> Result<Self> {
        let status = model.service.status();
        if let Some(failure) = status.failure {
            return Err(llamero_engine::Error::Unavailable(failure).into());
        }
        if let Some(slot) =
            orders.iter().filter_map(|order| order.slot).find(|&slot| slot >= status.slots.len())
        {
            return Err(Error::invalid(format_args!("there is no slot {slot}")));
        }
        let ((sender, events), unfinished) = (mpsc::unbounded_channel(), orders.len());
        let job = |(index, Order { tokens, task, slot, reuse })| Job {
            tokens,
            task,
            slot,
            reuse,
            sink: Box::new(Channel(index, sender.clone())),
        };
        model.service.submit(orders.into_iter().enumerate().map(job).collect());
        Ok(Self { model, app, events, unfinished, _place: place })
    }

    /// The next event and the number of its order, until all are done. The first failure is the request's.
    pub async fn next(&mut self) -> Result<Option<(usize, Event)>> {
        if self.unfinished == 0 {
            return Ok(None);
        }
        let (index, event) =
            self.events.recv().await.ok_or_else(|| Error::internal("the engine's thread has ended"))?;
        match &event {
            Event::Failed(error) => return Err(Error::from(&**error)),
            Event::Done(outcome) => {
                self.unfinished -= 1;
                self.app.metrics.observe(&outcome.usage);
            }
            _ => {}
        }
        Ok(Some((index, event)))
    }
}
