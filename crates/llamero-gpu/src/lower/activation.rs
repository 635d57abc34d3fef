//! The functions of one value that kernels can apply.

use llamero_tensor::Unary;

use crate::dispatch::Dispatch;

/// A function that `activation.wgsl` knows.
#[derive(Clone)]
pub(super) struct Activation {
    formula: &'static str,
    parameters: Vec<(&'static str, f32)>,
}

impl Activation {
    pub fn new(function: Unary) -> Option<Self> {
        let (formula, parameters) = match function {
            Unary::Affine { scale, bias } => ("AFFINE", vec![("factor", scale), ("bias", bias)]),
            Unary::Clamp { min, max } => ("CLAMP", vec![("least", min), ("most", max)]),
            Unary::Sigmoid => ("SIGMOID", Vec::new()),
            Unary::Silu => ("SILU", Vec::new()),
            Unary::Gelu => ("GELU", Vec::new()),
            Unary::GeluErf => ("GELU_ERF", Vec::new()),
            Unary::GeluQuick => ("GELU_QUICK", Vec::new()),
            Unary::Tanh => ("TANH", Vec::new()),
            Unary::Softplus => ("SOFTPLUS", Vec::new()),
            _ => return None,
        };
        Some(Self { formula, parameters })
    }

    pub fn argument_count(&self) -> usize {
        self.parameters.len()
    }

    /// Makes it the function of a kernel that includes `activation` as `name`.
    pub fn add_to(&self, dispatch: Dispatch, name: &str) -> Dispatch {
        let dispatch =
            dispatch.flag(&format!("{name}_ACTIVATED"), true).flag(&format!("{name}_{}", self.formula), true);
        self.parameters.iter().fold(dispatch, |dispatch, &(parameter, value)| {
            dispatch.float(&format!("{name}_{parameter}"), value)
        })
    }
}
