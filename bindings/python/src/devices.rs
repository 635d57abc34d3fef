//! The devices of this machine.

use llamero::system::{DeviceFacts, survey};
use pyo3::prelude::*;

use crate::calls::detached;
use crate::error::Result;

#[derive(IntoPyObject)]
pub struct Device {
    name: String,
    description: String,
    kind: String,
    driver: Option<String>,
    free_bytes: Option<u64>,
}

#[pyfunction]
pub fn devices(py: Python<'_>) -> Result<Vec<Device>> {
    let describe = |DeviceFacts { name, description, class, driver, free_bytes, .. }| Device {
        name,
        description,
        kind: class.to_string(),
        driver,
        free_bytes,
    };
    detached(py, || Ok(survey().devices.into_iter().map(describe).collect()))
}
