//! The models of a server: one that is always loaded, or many that are loaded on demand.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use llamero_engine::serving::StoreOptions;

use crate::app::blocking;
use crate::error::{Error, Result};
use crate::model::{Loaded, Model};

/// Where models come from.
pub trait Catalog: Send + Sync + 'static {
    /// The names that requests can give.
    fn names(&self) -> Vec<String>;

    /// How many models may be loaded at once. `None` means that there is only one, which is loaded at the start and
    /// answers to any name.
    fn capacity(&self) -> Option<usize>;

    /// Loads the model of one of those names.
    fn load(&self, name: &str) -> Result<Loaded, String>;

    /// Called once that model takes requests.
    fn ready(&self, _name: &str) {}
}

pub(crate) struct Models {
    pub catalog: Box<dyn Catalog>,
    store: StoreOptions,
    /// The most recently used is last.
    loaded: Mutex<Vec<(Arc<Model>, JoinHandle<()>)>>,
    /// One model is loaded at a time, so that each sees the memory that the others have left.
    loading: Arc<tokio::sync::Mutex<()>>,
}

impl Models {
    pub fn new(catalog: Box<dyn Catalog>, mut store: StoreOptions) -> Self {
        store.memory /= catalog.capacity().unwrap_or(1).min(catalog.names().len()).max(1) as u64;
        Self { catalog, store, loaded: Mutex::default(), loading: Arc::default() }
    }

    pub fn is_on_demand(&self) -> bool {
        self.catalog.capacity().is_some()
    }

    pub fn loaded(&self) -> Vec<Arc<Model>> {
        self.lock().iter().map(|(model, _)| model.clone()).collect()
    }

    /// The model that a request names. Without a name it is the only one, or else the one last used.
    pub async fn get(self: &Arc<Self>, name: Option<&str>) -> Result<Arc<Model>> {
        let name = name.filter(|name| !name.is_empty());
        if !self.is_on_demand() {
            return self.find(None).ok_or_else(|| Error::unavailable("Loading model"));
        }
        if let Some(model) = self.find(name) {
            return Ok(model);
        }
        let names = self.catalog.names();
        let name = match (name, &names[..]) {
            (Some(name), _) => {
                names.iter().find(|known| *known == name).ok_or_else(|| Error::unknown_model(name))?
            }
            (None, [only]) => only,
            (None, _) => return Err(Error::invalid("name a model: /v1/models lists them")),
        };
        // The turn goes with the work, which does not stop if the client leaves.
        let (turn, models, name) = (self.loading.clone().lock_owned().await, self.clone(), name.clone());
        blocking(move || {
            let _turn = turn;
            models.find(Some(&name)).map_or_else(|| models.load(&name).map_err(Error::internal), Ok)
        })
        .await
    }

    /// Loads a model, after those used longest ago have finished their requests and made room.
    pub fn load(&self, name: &str) -> Result<Arc<Model>, String> {
        self.unload_all_but(self.catalog.capacity().unwrap_or(1).saturating_sub(1));
        let started = Model::start(name.to_owned(), self.catalog.load(name)?, &self.store);
        let (model, thread) = started.map_err(|error| error.to_string())?;
        let model = Arc::new(model);
        self.lock().push((model.clone(), thread));
        self.catalog.ready(name);
        Ok(model)
    }

    pub fn unload_all_but(&self, count: usize) {
        let mut loaded = self.lock();
        let excess = loaded.len().saturating_sub(count);
        let threads = Vec::from_iter(loaded.drain(..excess).map(|(_, thread)| thread));
        drop(loaded);
        // One that panicked has said so already.
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }

    fn find(&self, name: Option<&str>) -> Option<Arc<Model>> {
        let mut loaded = self.lock();
        let index = loaded.iter().rposition(|(model, _)| name.is_none_or(|name| model.name == name))?;
        loaded[index..].rotate_left(1);
        loaded.last().map(|(model, _)| model.clone())
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Arc<Model>, JoinHandle<()>)>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
