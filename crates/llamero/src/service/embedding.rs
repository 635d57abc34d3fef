//! An embedding that a service is computing.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use llamero_engine::serving::Event;

use super::ticket::{Ticket, block_on};
use crate::Result;

/// The future embedding of one text from a [`Service`](crate::Service). Dropping it ends the work.
///
/// It gives one row, not normalized, or with [`Pooling::None`](crate::Pooling::None) a row for each token.
#[must_use = "dropping an embedding cancels it"]
pub struct PendingEmbedding {
    ticket: Ticket,
    rows: Vec<Vec<f32>>,
}

impl PendingEmbedding {
    pub(super) fn new(ticket: Ticket) -> Self {
        Self { ticket, rows: Vec::new() }
    }

    /// Blocks until it is there.
    pub fn wait(mut self) -> Result<Vec<Vec<f32>>> {
        block_on(|context| Pin::new(&mut self).poll(context))
    }
}

impl Future for PendingEmbedding {
    type Output = Result<Vec<Vec<f32>>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some(Event::Embedding(row)) = ready!(self.ticket.poll(context))? {
            self.rows.push(row);
        }
        Poll::Ready(Ok(std::mem::take(&mut self.rows)))
    }
}

impl fmt::Debug for PendingEmbedding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingEmbedding").finish_non_exhaustive()
    }
}
