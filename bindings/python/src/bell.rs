//! How the engine wakes asyncio without taking the GIL: it rings a numbered bell, which one Python thread listens for.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Wake, Waker};

use pyo3::prelude::*;

static RUNG: Mutex<Vec<u64>> = Mutex::new(Vec::new());
static SOUND: Condvar = Condvar::new();

struct Bell(u64);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        RUNG.lock().unwrap_or_else(PoisonError::into_inner).push(self.0);
        SOUND.notify_all();
    }
}

pub fn waker(number: u64) -> Waker {
    Arc::new(Bell(number)).into()
}

/// Waits for a bell, and returns all that have rung.
#[pyfunction]
pub fn next_ring(py: Python<'_>) -> Vec<u64> {
    py.detach(|| {
        let rung = RUNG.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::take(
            &mut *SOUND.wait_while(rung, |rung| rung.is_empty()).unwrap_or_else(PoisonError::into_inner),
        )
    })
}
