//! Feed-forward layers, plain and as a mixture of experts.

use llamero_tensor::{Result, Tensor, Unary};

use super::{Layer, Linear, split_rows};
use crate::Error;
use crate::loader::Loader;

/// Makes the hidden values from the gate and from `up`.
pub(crate) type Activation = fn(&Tensor, &Tensor) -> Result<Tensor>;

enum Widen {
    Apart {
        gate: Linear,
        up: Linear,
    },
    /// The gate's rows, then those of `up`.
    Fused(Linear),
}

/// `down(activation(gate(x), up(x)))`
pub(crate) struct FeedForward {
    widen: Widen,
    activation: Activation,
    down: Linear,
}

impl FeedForward {
    pub const SWIGLU: Activation = |gate, up| gate.gated(Unary::Silu, up);
    pub const GEGLU: Activation = |gate, up| gate.gated(Unary::Gelu, up);

    pub fn load(loader: &mut Loader<'_>, block: usize, activation: Activation) -> Result<Self, Error> {
        let hidden = loader.count_in("feed_forward_length", block)?;
        Self::load_named(loader, block, "", &[hidden], activation)
    }

    /// The tensors whose names end in `suffix`. `sizes` are the hidden width, and the number of experts if any.
    pub fn load_named(
        loader: &mut Loader<'_>,
        block: usize,
        suffix: &str,
        sizes: &[usize],
        activation: Activation,
    ) -> Result<Self, Error> {
        let (width, hidden) = (loader.count("embedding_length")?, sizes[0]);
        let name = |role| format!("blk.{block}.ffn_{role}{suffix}");
        let [has_gate, has_gate_up] =
            ["gate", "gate_up"].map(|role| loader.has(&format!("{}.weight", name(role))));
        // Phi-3 calls its fused matrix `up`.
        let up_is_fused =
            !has_gate && loader.rows(&format!("{}.weight", name("up"))).is_ok_and(|rows| rows != hidden);
        let mut linear = |role, inputs, outputs| {
            Linear::load_stack(loader, &name(role), &[&[inputs, outputs], &sizes[1..]].concat())
        };
        let widen = if has_gate_up || up_is_fused {
            Widen::Fused(linear(if has_gate_up { "gate_up" } else { "up" }, width, hidden.saturating_mul(2))?)
        } else {
            Widen::Apart { gate: linear("gate", width, hidden)?, up: linear("up", width, hidden)? }
        };
        Ok(Self { widen, activation, down: linear("down", hidden, width)? })
    }

    /// `down(activation(up(x)))`, with no gate.
    pub fn load_ungated(
        loader: &mut Loader<'_>,
        block: usize,
        activation: Unary,
    ) -> Result<impl Layer + use<>, Error> {
        let (width, hidden) =
            (loader.count("embedding_length")?, loader.count_in("feed_forward_length", block)?);
        let up = Linear::load(loader, &format!("blk.{block}.ffn_up"), width, hidden)?;
        let down = Linear::load(loader, &format!("blk.{block}.ffn_down"), hidden, width)?;
        Ok(up.then(move |x: &Tensor| x.unary(activation)).then(down))
    }

    fn through(&self, x: &Tensor, choices: Option<&Tensor>) -> Result<Tensor> {
        let [gate, up] = match &self.widen {
            Widen::Apart { gate, up } => Linear::together([gate, up], x, choices)?,
            Widen::Fused(both) => {
                let [both] = Linear::together([both], x, choices)?;
                split_rows(&both, [both.shape()[0] / 2; 2])?
            }
        };
        Linear::together([&self.down], &(self.activation)(&gate, &up)?, choices).map(|[y]| y)
    }
}

impl Layer for FeedForward {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.through(x, None)
    }
}

/// Each token goes through the few experts that a router scores highest.
pub(crate) struct Experts {
    router: Box<dyn Layer>,
    stack: FeedForward,
    used: usize,
}

impl Experts {
    /// How many a model has.
    pub fn count(loader: &Loader<'_>) -> Result<usize, Error> {
        Ok(loader.optional_setting("expert_count")?.unwrap_or(0))
    }

    pub fn load(loader: &mut Loader<'_>, block: usize, activation: Activation) -> Result<Self, Error> {
        let (width, count) = (loader.count("embedding_length")?, loader.count("expert_count")?);
        let router = Linear::load(loader, &format!("blk.{block}.ffn_gate_inp"), width, count)?;
        Self::load_behind(loader, block, activation, router)
    }

    pub fn load_behind(
        loader: &mut Loader<'_>,
        block: usize,
        activation: Activation,
        router: impl Layer + 'static,
    ) -> Result<Self, Error> {
        let (count, used) = (loader.count("expert_count")?, loader.count("expert_used_count")?);
        if used > count {
            return Err(Error::Settings(format!("a token cannot use {used} of {count} experts")));
        }
        let hidden = loader.row_len(&format!("blk.{block}.ffn_down_exps.weight"))?;
        let stack = FeedForward::load_named(loader, block, "_exps", &[hidden, count], activation)?;
        Ok(Self { router: Box::new(router), stack, used })
    }

    /// The router scores `judged`, and the experts are given `x`.
    pub fn route(&self, judged: &Tensor, x: &Tensor) -> Result<Tensor> {
        let ([width, tokens, ..], scores) = (x.shape(), self.router.forward(judged)?);
        let choices = scores.top_k(self.used)?;
        self.stack.through(&x.reshape(&[width, 1, tokens])?, Some(&choices))?.blend(&scores, &choices)
    }
}

impl Layer for Experts {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.route(x, x)
    }
}
