//! Tensors and their ops. The library counts dimensions from the innermost, and here they are turned round.

use llamero::tensor::backend::try_vec;
use llamero::tensor::{self, Binary, Pooling, Reduction, RopeStyle, Sliding, SortOrder, Unary};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use crate::arrays::{self, Array, reversed};
use crate::calls::detached;
use crate::error::{Result, choose, invalid};
use crate::numbers::Numbers;

const UNARY: [(&str, Unary); 25] = [
    ("abs", Unary::Abs),
    ("neg", Unary::Neg),
    ("sign", Unary::Sign),
    ("step", Unary::Step),
    ("square", Unary::Square),
    ("sqrt", Unary::Sqrt),
    ("exp", Unary::Exp),
    ("log", Unary::Log),
    ("sin", Unary::Sin),
    ("cos", Unary::Cos),
    ("tanh", Unary::Tanh),
    ("floor", Unary::Floor),
    ("ceil", Unary::Ceil),
    ("round", Unary::Round),
    ("trunc", Unary::Trunc),
    ("sigmoid", Unary::Sigmoid),
    ("hard_sigmoid", Unary::HardSigmoid),
    ("hard_swish", Unary::HardSwish),
    ("relu", Unary::Relu),
    ("elu", Unary::Elu),
    ("softplus", Unary::Softplus),
    ("silu", Unary::Silu),
    ("gelu", Unary::Gelu),
    ("gelu_erf", Unary::GeluErf),
    ("gelu_quick", Unary::GeluQuick),
];
const REDUCTIONS: [(&str, Reduction); 3] =
    [("sum", Reduction::Sum), ("mean", Reduction::Mean), ("max", Reduction::Max)];
const POOLINGS: [(&str, Pooling); 3] =
    [("max", Pooling::Max), ("mean", Pooling::Mean), ("mean_unpadded", Pooling::MeanUnpadded)];

/// An array of up to four axes on a device, in NumPy's order. Ops only describe work, which a `Backend` computes.
#[pyclass(frozen, from_py_object, module = "llamero.tensor")]
#[derive(Clone)]
pub struct Tensor {
    pub inner: tensor::Tensor,
    /// The library's tensors all have four dimensions.
    ndim: usize,
}

/// The library's form of a NumPy shape.
pub fn dims(shape: &[usize]) -> Vec<usize> {
    if shape.is_empty() { vec![1] } else { reversed(shape) }
}

impl Tensor {
    /// It has at least `ndim` axes.
    pub fn new(inner: tensor::Tensor, ndim: usize) -> Self {
        let needed = inner.shape().iter().rposition(|&len| len > 1).map_or(0, |last| last + 1);
        Self { inner, ndim: ndim.clamp(needed, 4) }
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = try_vec(self.inner.byte_len())?;
        self.inner.get_bytes(0, &mut bytes)?;
        Ok(bytes)
    }

    pub fn array<'py>(&self, py: Python<'py>, bytes: &[u8]) -> Result<Array<'py>> {
        arrays::from_bytes(py, bytes, self.inner.dtype(), &self.extents())
    }

    fn extents(&self) -> Vec<usize> {
        reversed(&self.inner.shape()[..self.ndim])
    }

    /// A result with as many axes as this tensor.
    fn like(&self, result: tensor::Result<tensor::Tensor>) -> Result<Self> {
        Ok(Self::new(result?, self.ndim))
    }

    fn dim(&self, axis: isize) -> Result<usize> {
        let dim = usize::try_from(if axis < 0 { !axis } else { self.ndim as isize - 1 - axis });
        let absent = || invalid(format_args!("a tensor of shape {:?} has no axis {axis}", self.extents()));
        dim.ok().filter(|&dim| dim < self.ndim).ok_or_else(absent)
    }

    fn binary(&self, op: Binary, other: &Self) -> Result<Self> {
        Ok(Self::new(self.inner.binary(op, &other.inner)?, self.ndim.max(other.ndim)))
    }
}

#[pymethods]
impl Tensor {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.extents())
    }

    /// The type's name, such as `f32` or `q4_0`.
    #[getter]
    fn dtype(&self) -> &'static str {
        self.inner.dtype().name()
    }

    fn __repr__(&self) -> String {
        format!("Tensor({}, {:?})", self.dtype(), self.extents())
    }

    /// A copy of an input's values. A type that NumPy lacks comes as `float32`.
    fn numpy<'py>(&self, py: Python<'py>) -> Result<Array<'py>> {
        self.array(py, &detached(py, || self.bytes())?)
    }

    /// An input's values as they are stored.
    fn tobytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        arrays::to_bytes(py, &detached(py, || self.bytes())?)
    }

    /// Replaces an input's values with others of the same shape.
    fn set(&self, values: &Bound<'_, PyAny>) -> Result<()> {
        let encoded = arrays::encode(values, Some(self.inner.dtype()))?;
        if encoded.shape != self.extents() {
            return Err(invalid(format_args!("the shape is {:?}, not {:?}", self.extents(), encoded.shape)));
        }
        detached(values.py(), || Ok(self.inner.set_bytes(0, &encoded.bytes)?))
    }

    fn __add__(&self, other: &Self) -> Result<Self> {
        self.binary(Binary::Add, other)
    }

    fn __sub__(&self, other: &Self) -> Result<Self> {
        self.binary(Binary::Sub, other)
    }

    fn __mul__(&self, other: &Self) -> Result<Self> {
        self.binary(Binary::Mul, other)
    }

    fn __truediv__(&self, other: &Self) -> Result<Self> {
        self.binary(Binary::Div, other)
    }

    /// `self * factor + bias`.
    #[pyo3(signature = (factor, bias = 0.0))]
    fn scale(&self, factor: f32, bias: f32) -> Result<Self> {
        self.like(self.inner.unary(Unary::Affine { scale: factor, bias }))
    }

    fn clamp(&self, min: f32, max: f32) -> Result<Self> {
        self.like(self.inner.clamp(min, max))
    }

    /// A function of each value, by a name such as `exp` or `silu`.
    fn unary(&self, op: &str) -> Result<Self> {
        self.like(self.inner.unary(choose("the op", op, &UNARY)?))
    }

    fn leaky_relu(&self, slope: f32) -> Result<Self> {
        self.like(self.inner.unary(Unary::LeakyRelu { slope }))
    }

    /// `self.unary(op) * up`.
    fn gated(&self, op: &str, up: &Self) -> Result<Self> {
        self.like(self.inner.gated(choose("the op", op, &UNARY)?, &up.inner))
    }

    /// Row `i` keeps `past + i + 1` values, and the rest become minus infinity.
    #[pyo3(signature = (past = 0))]
    fn causal_mask(&self, past: usize) -> Result<Self> {
        self.like(self.inner.causal_mask(past, f32::NEG_INFINITY))
    }

    #[pyo3(signature = (epsilon = 1e-5))]
    fn layer_norm(&self, epsilon: f32) -> Result<Self> {
        self.like(self.inner.layer_norm(epsilon))
    }

    #[pyo3(signature = (weight = None, epsilon = 1e-5))]
    fn rms_norm(&self, weight: Option<&Self>, epsilon: f32) -> Result<Self> {
        self.like(self.inner.rms_norm(weight.map(|weight| &weight.inner), epsilon))
    }

    #[pyo3(signature = (epsilon = 1e-12))]
    fn l2_norm(&self, epsilon: f32) -> Result<Self> {
        self.like(self.inner.l2_norm(epsilon))
    }

    /// A layer norm over each group of channels of `(batch, channels, height, width)`.
    #[pyo3(signature = (groups, epsilon = 1e-5))]
    fn group_norm(&self, groups: usize, epsilon: f32) -> Result<Self> {
        self.like(self.inner.group_norm(groups, epsilon))
    }

    /// The softmax of `self * scale + mask` along the last axis.
    #[pyo3(signature = (scale = 1.0, mask = None))]
    fn softmax(&self, scale: f32, mask: Option<&Self>) -> Result<Self> {
        self.like(self.inner.softmax(scale, mask.map(|mask| &mask.inner)))
    }

    /// The `sum`, `mean` or `max` of all values.
    fn reduce(&self, op: &str) -> Result<Self> {
        Ok(Self::new(self.inner.reduce(choose("the op", op, &REDUCTIONS)?)?, 0))
    }

    /// The same along the last axis, which is kept.
    fn reduce_rows(&self, op: &str) -> Result<Self> {
        self.like(self.inner.reduce_rows(choose("the op", op, &REDUCTIONS)?))
    }

    #[pyo3(signature = (*, descending = false))]
    fn argsort(&self, descending: bool) -> Result<Self> {
        self.like(self.inner.argsort(if descending { SortOrder::Descending } else { SortOrder::Ascending }))
    }

    /// The indices of the `k` largest values along the last axis, largest first.
    fn top_k(&self, k: usize) -> Result<Self> {
        self.like(self.inner.top_k(k))
    }

    fn argmax(&self) -> Result<Self> {
        Ok(Self::new(self.inner.argmax()?, self.ndim.saturating_sub(1)))
    }

    /// `self @ weight.mT`: `(..., N, K)` and `(..., M, K)` give `(..., N, M)`. The weight may be quantized.
    fn linear(&self, weight: &Self) -> Result<Self> {
        self.like(weight.inner.matmul(&self.inner))
    }

    /// Rotates the first `rotated` values of each head of `(tokens, heads, width)` by the token's position.
    #[pyo3(signature = (positions, rotated, style = "halves", base = 10000.0))]
    fn rope(&self, positions: &Self, rotated: usize, style: &str, base: f32) -> Result<Self> {
        let style =
            choose("the style", style, &[("adjacent", RopeStyle::Adjacent), ("halves", RopeStyle::Halves)])?;
        self.like(self.inner.rope_at(&positions.inner, rotated, style, base))
    }

    /// Queries `(heads, tokens, width)` over `(kv_heads, cells, width)` give `(tokens, heads, value_width)`.
    #[pyo3(signature = (keys, values, scale, mask = None))]
    fn attention(&self, keys: &Self, values: &Self, scale: f32, mask: Option<&Self>) -> Result<Self> {
        let mask = mask.map(|mask| &mask.inner);
        Ok(Self::new(self.inner.attention(&keys.inner, &values.inner, mask, scale)?, self.ndim.max(3)))
    }

    /// `(batch, channels, length)` and `(filters, channels, taps)` give `(batch, filters, positions)`.
    #[pyo3(signature = (kernel, *, stride = 1, padding = 0, dilation = 1))]
    fn conv_1d(&self, kernel: &Self, stride: usize, padding: usize, dilation: usize) -> Result<Self> {
        self.like(self.inner.conv_1d(&kernel.inner, Sliding { stride, padding, dilation }))
    }

    /// The same with a height and a width.
    #[pyo3(signature = (kernel, *, stride = 1, padding = 0, dilation = 1))]
    fn conv_2d(&self, kernel: &Self, stride: usize, padding: usize, dilation: usize) -> Result<Self> {
        self.like(self.inner.conv_2d(&kernel.inner, [Sliding { stride, padding, dilation }; 2]))
    }

    /// The `max`, `mean` or `mean_unpadded` under a `(height, width)` window over the last two axes.
    #[pyo3(signature = (op, size, *, stride = 1, padding = 0))]
    fn pool_2d(&self, op: &str, size: (usize, usize), stride: usize, padding: usize) -> Result<Self> {
        let sliding = [Sliding { stride, padding, dilation: 1 }; 2];
        self.like(self.inner.pool_2d(choose("the op", op, &POOLINGS)?, [size.1, size.0], sliding))
    }

    fn cast(&self, dtype: &str) -> Result<Self> {
        self.like(self.inner.cast(arrays::dtype(dtype)?))
    }

    fn contiguous(&self) -> Result<Self> {
        self.like(self.inner.contiguous())
    }

    /// The rows that `indices` name: `(R, K)` and `(N,)` give `(N, K)`.
    fn get_rows(&self, indices: &Self) -> Result<Self> {
        Ok(Self::new(self.inner.get_rows(&indices.inner)?, indices.ndim + 1))
    }

    fn concat(&self, other: &Self, axis: isize) -> Result<Self> {
        self.like(self.inner.concat(&other.inner, self.dim(axis)?))
    }

    /// Tiles it to `shape`.
    fn repeat(&self, shape: Numbers<usize>) -> Result<Self> {
        let Numbers(shape) = shape;
        Ok(Self::new(self.inner.repeat(&dims(&shape))?, shape.len()))
    }

    /// Adds zeros `before` and `after` the values along one axis.
    fn pad(&self, axis: isize, before: usize, after: usize) -> Result<Self> {
        let (dim, mut widths) = (self.dim(axis)?, [[0; 4]; 2]);
        (widths[0][dim], widths[1][dim]) = (before, after);
        self.like(self.inner.pad(widths[0], widths[1]))
    }

    /// A view of a contiguous tensor.
    fn reshape(&self, shape: Numbers<usize>) -> Result<Self> {
        let Numbers(shape) = shape;
        Ok(Self::new(self.inner.reshape(&dims(&shape))?, shape.len()))
    }

    /// A view with two axes exchanged.
    fn swapaxes(&self, first: isize, second: isize) -> Result<Self> {
        let mut axes = [0, 1, 2, 3];
        axes.swap(self.dim(first)?, self.dim(second)?);
        self.like(self.inner.permute(axes))
    }

    /// A view of the indices from `start` to just before `stop` along one axis.
    fn slice(&self, axis: isize, start: usize, stop: usize) -> Result<Self> {
        self.like(self.inner.slice(self.dim(axis)?, start..stop))
    }
}
