//! A device that holds tensors and computes graphs.

use std::sync::{Arc, Once};

use llamero::tensor::{self, BackendOptions, Context, DType, DeviceKind, Graph, Scheduler};
use pyo3::prelude::*;

use crate::arrays::{self, Array, Encoded};
use crate::calls::{abandonable, detached};
use crate::error::Result;
use crate::locked::Locked;
use crate::numbers::Numbers;
use crate::tensor::{Tensor, dims};

/// A device, by its name in `llamero.devices()`. The CPU, with `threads`, takes the ops that a GPU lacks.
#[pyclass(frozen, module = "llamero.tensor")]
pub struct Backend {
    /// Its plans share their memory, so each is run and read under this lock.
    scheduler: Arc<Locked<Scheduler>>,
    fallback_warning: Once,
}

impl Backend {
    fn load(&self, py: Python<'_>, values: Encoded, is_weight: bool) -> Result<Tensor> {
        let Encoded { dtype, shape, bytes } = values;
        let loaded = detached(py, || {
            let backend = self.scheduler.with(|scheduler| Ok(scheduler.backends()[0].clone()))?;
            if is_weight {
                return Ok(tensor::Tensor::weight(&*backend, dtype, &dims(&shape), bytes)?);
            }
            let mut context = Context::no_alloc();
            let input = context.tensor(dtype, &dims(&shape))?;
            context.allocate(&backend.buffer_type())?;
            input.set_bytes(0, &bytes)?;
            Ok(input)
        })?;
        Ok(Tensor::new(loaded, shape.len()))
    }
}

fn optional_dtype(name: Option<&str>) -> Result<Option<DType>> {
    name.map(arrays::dtype).transpose()
}

#[pymethods]
impl Backend {
    #[new]
    #[pyo3(signature = (device = "CPU", *, threads = None))]
    fn new(py: Python<'_>, device: &str, threads: Option<usize>) -> Result<Self> {
        let options = threads.into_iter().fold(BackendOptions::new(), BackendOptions::threads);
        let scheduler = detached(py, || {
            let backend = tensor::open(device, &options)?;
            let fallback = (backend.device().kind != DeviceKind::Cpu).then(|| tensor::open("CPU", &options));
            Ok(Scheduler::new([backend].into_iter().chain(fallback.transpose()?)))
        })?;
        Ok(Self { scheduler: Arc::new(Locked::new("back end", scheduler)), fallback_warning: Once::new() })
    }

    /// Copies `values` to the device. By default integers become `i32`, and the rest `f32`.
    #[pyo3(signature = (values, dtype = None))]
    fn tensor(&self, values: &Bound<'_, PyAny>, dtype: Option<&str>) -> Result<Tensor> {
        self.load(values.py(), arrays::encode(values, optional_dtype(dtype)?)?, false)
    }

    /// Like `tensor`, for values that never change. They are held the way that the device multiplies fastest.
    #[pyo3(signature = (values, dtype = None))]
    fn weight(&self, values: &Bound<'_, PyAny>, dtype: Option<&str>) -> Result<Tensor> {
        self.load(values.py(), arrays::encode(values, optional_dtype(dtype)?)?, true)
    }

    /// A weight that is already in its stored form, such as a quantized tensor of a GGUF file.
    fn weight_from_bytes(
        &self,
        py: Python<'_>,
        data: Vec<u8>,
        dtype: &str,
        shape: Numbers<usize>,
    ) -> Result<Tensor> {
        self.load(py, Encoded { dtype: arrays::dtype(dtype)?, shape: shape.0, bytes: data }, true)
    }

    /// Prepares the computation of `outputs`, to be run any number of times.
    #[pyo3(signature = (*outputs))]
    fn plan(&self, py: Python<'_>, outputs: Vec<Tensor>) -> Result<Plan> {
        let plan = detached(py, || {
            let graph = Graph::new(outputs.iter().map(|output| &output.inner))?;
            let plan = self.scheduler.with(|scheduler| Ok(scheduler.plan(&graph)?))?;
            if let Some(split) = plan.splits().iter().find(|split| split.backend > 0) {
                let op = graph.nodes()[split.nodes.start].op;
                self.fallback_warning.call_once(|| {
                    tracing::warn!(
                        "ops that the GPU lacks, or whose operands it does not hold, run on the CPU: {op:?}"
                    );
                });
            }
            Ok(plan)
        })?;
        Ok(Plan { plan: Arc::new(Locked::new("plan", plan)), scheduler: self.scheduler.clone(), outputs })
    }

    /// Plans and runs one output, and returns its values.
    fn compute<'py>(&self, py: Python<'py>, output: Tensor) -> Result<Array<'py>> {
        Ok(self.plan(py, vec![output])?.run(py)?.swap_remove(0))
    }
}

/// A graph that is ready to run.
#[pyclass(frozen, module = "llamero.tensor")]
pub struct Plan {
    plan: Arc<Locked<tensor::Plan>>,
    scheduler: Arc<Locked<Scheduler>>,
    outputs: Vec<Tensor>,
}

#[pymethods]
impl Plan {
    /// Computes the outputs from the present values of the inputs, and returns them in order.
    fn run<'py>(&self, py: Python<'py>) -> Result<Vec<Array<'py>>> {
        let (plan, scheduler, outputs) = (self.plan.clone(), self.scheduler.clone(), self.outputs.clone());
        let results: Vec<_> = abandonable(py, move || {
            scheduler.with(|_| {
                plan.with(|plan| Ok(plan.run()?))?;
                outputs.iter().map(Tensor::bytes).collect()
            })
        })?;
        self.outputs.iter().zip(results).map(|(output, bytes)| output.array(py, &bytes)).collect()
    }
}
