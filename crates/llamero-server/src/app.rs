//! What all requests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::model::Model;
use crate::models::Models;
use crate::{Catalog, Config};

pub(crate) struct App {
    pub config: Config,
    pub models: Arc<Models>,
    pub metrics: Metrics,
    pub started: u64,
    places: Arc<Semaphore>,
    is_draining: AtomicBool,
}

/// A request's place among those that the server has accepted.
pub(crate) type Place = OwnedSemaphorePermit;

impl App {
    pub fn new(mut config: Config, catalog: Box<dyn Catalog>) -> Self {
        config.limits.requests = config.limits.requests.min(Semaphore::MAX_PERMITS);
        Self {
            models: Arc::new(Models::new(catalog, config.store.clone())),
            metrics: Metrics::default(),
            started: now(),
            places: Arc::new(Semaphore::new(config.limits.requests)),
            is_draining: AtomicBool::new(false),
            config,
        }
    }

    pub fn admit(&self) -> Result<Place> {
        self.check_open()?;
        self.places.clone().try_acquire_owned().map_err(|_| {
            let most = self.config.limits.requests;
            Error::new(StatusCode::TOO_MANY_REQUESTS, format_args!("the server has {most} requests already"))
        })
    }

    /// The model for a route that only looks at one. Only if that may load it does the request need a place.
    pub async fn model_to_describe(&self, name: Option<&str>) -> Result<Arc<Model>> {
        let _place = self.models.is_on_demand().then(|| self.admit()).transpose()?;
        self.models.get(name).await
    }

    pub fn check_open(&self) -> Result<()> {
        if self.is_draining.load(Ordering::Relaxed) {
            Err(Error::unavailable("the server is shutting down"))
        } else {
            Ok(())
        }
    }

    /// Refuses all later requests.
    pub fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    pub fn accepted(&self) -> usize {
        self.config.limits.requests - self.places.available_permits()
    }
}

/// Runs work that would hold up the other connections.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Error::internal("a request panicked, which is a bug in llamero"))?
}

/// Seconds since 1970.
pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

pub(crate) fn fresh_id(prefix: &str) -> String {
    prefix.chars().chain(std::iter::repeat_with(fastrand::alphanumeric).take(24)).collect()
}
