//! NumPy arrays, by way of bytes. Shapes here are NumPy's: outermost first.

use llamero::DType;
use llamero::tensor::backend::try_vec;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyByteArray, PyBytes};

use crate::calls::detached;
use crate::error::{Result, invalid};

pub type Array<'py> = Bound<'py, PyAny>;

/// The types that NumPy has too.
const PLAIN: [(DType, &str); 7] = [
    (DType::F32, "float32"),
    (DType::F16, "float16"),
    (DType::F64, "float64"),
    (DType::I8, "int8"),
    (DType::I16, "int16"),
    (DType::I32, "int32"),
    (DType::I64, "int64"),
];

fn numpy_name(dtype: DType) -> Option<&'static str> {
    PLAIN.iter().find(|plain| plain.0 == dtype).map(|plain| plain.1)
}

pub fn reversed(shape: &[usize]) -> Vec<usize> {
    shape.iter().rev().copied().collect()
}

pub fn from_floats<'py>(py: Python<'py>, values: &[f32], shape: &[usize]) -> Result<Array<'py>> {
    wrap(py, bytemuck::cast_slice(values), "float32", shape)
}

/// A type that NumPy lacks is decoded to `float32`.
pub fn from_bytes<'py>(py: Python<'py>, bytes: &[u8], dtype: DType, shape: &[usize]) -> Result<Array<'py>> {
    if let Some(name) = numpy_name(dtype) {
        return wrap(py, bytes, name, shape);
    }
    let values = detached(py, || {
        let mut values = try_vec(shape.iter().product())?;
        dtype.decode(bytes, &mut values).map(|()| values).map_err(invalid)
    })?;
    from_floats(py, &values, shape)
}

fn wrap<'py>(py: Python<'py>, bytes: &[u8], dtype: &str, shape: &[usize]) -> Result<Array<'py>> {
    let buffer = PyByteArray::new_with(py, bytes.len(), |buffer| {
        buffer.copy_from_slice(bytes);
        Ok(())
    })?;
    Ok(py.import("numpy")?.call_method1("ndarray", (shape, dtype, buffer))?)
}

/// Unlike `PyBytes::new`, this survives a lack of memory.
pub fn to_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> Result<Bound<'py, PyBytes>> {
    Ok(PyBytes::new_with(py, bytes.len(), |buffer| {
        buffer.copy_from_slice(bytes);
        Ok(())
    })?)
}

pub fn dtype(name: &str) -> Result<DType> {
    name.parse().map_err(invalid)
}

/// The values of an array, as a tensor stores them.
pub struct Encoded {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// With no `dtype`, integers become `i32` and the rest `f32`, which is what ops take.
pub fn encode(values: &Bound<'_, PyAny>, dtype: Option<DType>) -> Result<Encoded> {
    let (py, numpy) = (values.py(), values.py().import("numpy")?);
    let given = numpy.call_method1("asarray", (values,))?;
    let kind: char = given.getattr("dtype")?.getattr("kind")?.extract()?;
    if !"biuf".contains(kind) {
        return Err(invalid(format_args!("a tensor holds real numbers, not {}", given.getattr("dtype")?)));
    }
    let dtype = dtype.unwrap_or(if "iu".contains(kind) { DType::I32 } else { DType::F32 });
    let array = given.call_method1("astype", (numpy_name(dtype).unwrap_or("float32"),))?;
    let is_integer = numpy_name(dtype).is_some_and(|name| name.starts_with("int"));
    if is_integer && !numpy.call_method1("array_equal", (&array, &given))?.is_truthy()? {
        return Err(invalid(format_args!("some of the values do not fit in {dtype}")));
    }
    let shape: Vec<usize> = array.getattr("shape")?.extract()?;
    let plain: PyBackedBytes = array.call_method0("tobytes")?.extract().map_err(PyErr::from)?;
    let bytes = detached(py, || {
        let count = shape.iter().product();
        let len = dtype.row_bytes(shape.last().copied().unwrap_or(1)).and(dtype.row_bytes(count));
        let ragged =
            || invalid(format_args!("a row of {dtype} is a multiple of {} values", dtype.block_len()));
        let mut bytes = try_vec(len.ok_or_else(ragged)?)?;
        if numpy_name(dtype).is_some() {
            bytes.copy_from_slice(&plain);
        } else {
            let mut floats = try_vec::<f32>(count)?;
            bytemuck::cast_slice_mut(&mut floats).copy_from_slice(&plain);
            dtype.encode(&floats, &mut bytes).map_err(invalid)?;
        }
        Ok(bytes)
    })?;
    Ok(Encoded { dtype, shape, bytes })
}
