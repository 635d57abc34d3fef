//! Reading a model's files.

use std::collections::HashMap;
use std::path::PathBuf;

use llamero::{Contents, MetadataValue, TensorEntry};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::arrays::{self, Array, reversed};
use crate::calls::detached;
use crate::error::Result;

#[pyclass(frozen, module = "llamero._native")]
pub struct Weights {
    weights: llamero::Weights,
    contents: Contents,
    positions: HashMap<String, usize>,
}

impl Weights {
    fn entry(&self, name: &str) -> PyResult<&TensorEntry> {
        let position = self.positions.get(name).ok_or_else(|| PyKeyError::new_err(name.to_owned()))?;
        Ok(&self.contents.tensors[*position])
    }
}

#[pymethods]
impl Weights {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> Result<Self> {
        detached(py, || {
            let weights = llamero::Weights::open(path)?;
            let contents = weights.contents();
            let positions = contents.tensors.iter().map(|entry| entry.name.clone()).zip(0..).collect();
            Ok(Self { weights, contents, positions })
        })
    }

    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let pairs = PyDict::new(py);
        self.contents
            .metadata
            .iter()
            .try_for_each(|entry| pairs.set_item(&entry.key, convert(py, &entry.value)?))?;
        Ok(pairs)
    }

    fn tensors(&self) -> Vec<(&str, &str, Vec<usize>, u64)> {
        let entries = self.contents.tensors.iter();
        entries
            .map(|entry| (entry.name.as_str(), entry.dtype.name(), reversed(&entry.shape), entry.size_bytes))
            .collect()
    }

    fn read<'py>(&self, py: Python<'py>, name: &str) -> Result<Array<'py>> {
        let (entry, bytes) = (self.entry(name)?, detached(py, || Ok(self.weights.read(name)?))?);
        arrays::from_bytes(py, &bytes, entry.dtype, &reversed(&entry.shape))
    }

    fn read_bytes<'py>(&self, py: Python<'py>, name: &str) -> Result<Bound<'py, PyBytes>> {
        self.entry(name)?;
        arrays::to_bytes(py, &detached(py, || Ok(self.weights.read(name)?))?)
    }
}

fn convert(py: Python<'_>, value: &MetadataValue) -> PyResult<Py<PyAny>> {
    match value {
        MetadataValue::Bool(flag) => flag.into_py_any(py),
        MetadataValue::Integer(number) => number.into_py_any(py),
        MetadataValue::Float(number) => number.into_py_any(py),
        MetadataValue::Text(text) => text.into_py_any(py),
        MetadataValue::List(items) => {
            items.iter().map(|item| convert(py, item)).collect::<PyResult<Vec<_>>>()?.into_py_any(py)
        }
        _ => Ok(py.None()),
    }
}
