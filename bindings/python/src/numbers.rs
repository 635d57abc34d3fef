//! Lists of whole numbers from Python, such as tokens and shapes.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};

use crate::error::Failure;

/// Unlike a `Vec`, it does not take `bytes` for numbers, nor abort at a length that cannot be allocated.
pub struct Numbers<T>(pub Vec<T>);

impl<'py, T: FromPyObjectOwned<'py>> FromPyObject<'_, 'py> for Numbers<T> {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if given.is_instance_of::<PyBytes>() || given.is_instance_of::<PyByteArray>() {
            return Err(PyTypeError::new_err("bytes are neither text nor a list of numbers"));
        }
        let (len, mut numbers) = (given.len()?, Vec::new());
        numbers.try_reserve_exact(len).map_err(|_| {
            Failure::Library(llamero::ErrorKind::OutOfMemory, format!("{len} numbers do not fit in memory"))
        })?;
        for index in 0..len {
            numbers.push(given.get_item(index)?.extract().map_err(Into::into)?);
        }
        Ok(Self(numbers))
    }
}
