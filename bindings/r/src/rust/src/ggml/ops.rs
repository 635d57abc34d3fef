//! ggmlR's ops, as methods of [`Tensor`].

use llamero::tensor::{Pooling, Reduction, Sliding, SortOrder, Tensor, Unary};

use super::attention;
use super::contexts::Context;
use super::node::{Node, Role};
use crate::bridge::{Args, Value};
use crate::{Result, unknown};

/// By `GGML_GLU_OP_*`.
const GATES: [(usize, Unary); 5] =
    [(0, Unary::Relu), (1, Unary::Gelu), (2, Unary::Silu), (4, Unary::GeluErf), (5, Unary::GeluQuick)];

pub fn call(name: &str, args: &Args) -> Result<Value> {
    let context = args.handle::<Context>("ctx")?;
    let name = name.trim_start_matches("ggml_");
    let op = name.trim_end_matches("_inplace");
    let given = operands(op).iter().filter(|&&operand| args.given(operand).is_some());
    let sources = given.map(|operand| args.handle::<Node>(operand)).collect::<Result<Vec<_>>>()?;

    let first = operands(op)[0];
    let a = args.tensor(first)?;
    let (tensor, role, shared) = if op != name || (args.has("inplace") && args.get("inplace").flag()?) {
        let result = compute(op, &a, args)?;
        (a.in_place(|_| Ok(result))?, Role::InPlace, Some(first))
    } else if op == "cpy" {
        (a.copy_into(&args.tensor("b")?)?, Role::InPlace, Some("b"))
    } else if op == "set_rows" {
        (a.set_rows(&args.tensor("b")?, &args.tensor("c")?)?, Role::InPlace, Some(first))
    } else if let Some(view) = view(op, &a, args)? {
        (view, Role::View, Some(first))
    } else {
        (compute(op, &a, args)?, Role::Result, None)
    };
    let mut node = Node::new(tensor, role, name, sources);
    node.owner = shared.map(|shared| args.handle::<Node>(shared)?.owner()).transpose()?;
    Ok(context.get_mut()?.add(node)?.into())
}

/// The arguments that are tensors, where the function has them.
fn operands(op: &str) -> &'static [&'static str] {
    match op {
        "view_tensor" => &["src"],
        "flash_attn_ext" => &["q", "k", "v", "mask"],
        "mul_mat_id" => &["as", "b", "ids"],
        // The `b` of the first is a number, and that of the second gives only a shape.
        "scale_bias" | "repeat" => &["a"],
        _ => &["a", "b", "c", "mask"],
    }
}

fn view(op: &str, a: &Tensor, args: &Args) -> Result<Option<Tensor>> {
    Ok(Some(match op {
        "view_tensor" => a.permute([0, 1, 2, 3])?,
        "transpose" => a.transpose()?,
        "permute" => a.permute(args.four("axis")?)?,
        _ if op.starts_with("reshape_") => a.reshape(&args.numbered("ne")?)?,
        _ if op.starts_with("view_") => strided(a, &args.numbered("ne")?, args)?,
        _ => return Ok(None),
    }))
}

/// A view at `offset` with the strides `nb1` and up. Those that are not given leave no gaps.
fn strided(a: &Tensor, shape: &[usize], args: &Args) -> Result<Tensor> {
    let (mut full, mut strides) = ([1; 4], args.numbered("nb")?);
    full[..shape.len()].copy_from_slice(shape);
    for dim in strides.len()..3 {
        strides.push(match strides.last() {
            Some(stride) => stride.saturating_mul(full[dim]),
            None => super::data::byte_len(a.dtype(), full[0])?,
        });
    }
    Ok(a.view(&full, &strides, args.size("offset")?)?)
}

fn compute(op: &str, a: &Tensor, args: &Args) -> Result<Tensor> {
    if let Some(function) = unary(op, args)? {
        return Ok(a.unary(function)?);
    }
    let (b, epsilon) = (|| args.tensor("b"), || args.float("eps"));
    Ok(match op {
        "add" => a.add(&b()?)?,
        "add1" => a.add(&b()?.reshape(&[1])?)?,
        "sub" => a.sub(&b()?)?,
        "mul" => a.mul(&b()?)?,
        "div" => a.div(&b()?)?,
        "scale" => a.scale(args.float("s")?)?,

        "glu" => a.gated_halves(args.get("op").choice(&GATES)?, args.get("swapped").flag()?)?,
        "reglu" => a.gated_halves(Unary::Relu, false)?,
        "geglu" => a.gated_halves(Unary::Gelu, false)?,
        "geglu_quick" => a.gated_halves(Unary::GeluQuick, false)?,
        "swiglu" => a.gated_halves(Unary::Silu, false)?,
        "glu_split" => a.gated(args.get("op").choice(&GATES)?, &b()?)?,
        "reglu_split" => a.gated(Unary::Relu, &b()?)?,
        "geglu_split" => a.gated(Unary::Gelu, &b()?)?,
        "swiglu_split" => a.gated(Unary::Silu, &b()?)?,

        "norm" => a.layer_norm(epsilon()?)?,
        "rms_norm" => a.rms_norm(None, epsilon()?)?,
        "l2_norm" => a.l2_norm(epsilon()?)?,
        "group_norm" => a.group_norm(args.size("n_groups")?, epsilon()?)?,
        "sum" => a.reduce(Reduction::Sum)?,
        "sum_rows" => a.reduce_rows(Reduction::Sum)?,
        "mean" => a.reduce_rows(Reduction::Mean)?,
        "argmax" => a.argmax()?,
        "argsort" => {
            a.argsort(args.get("order").choice(&[(0, SortOrder::Ascending), (1, SortOrder::Descending)])?)?
        }
        "top_k" => a.top_k(args.size("k")?)?,

        "mul_mat" => a.matmul(&b()?)?,
        "mul_mat_id" => a.routed_matmul(&b()?, &args.tensor("ids")?)?,
        "out_prod" => a.outer_product(&b()?)?,
        "conv_1d" => b()?.conv_1d(a, sliding(args, 0)?)?,
        "conv_2d" | "conv_2d_direct" => b()?.conv_2d(a, [sliding(args, 0)?, sliding(args, 1)?])?,
        "pool_1d" => a.pool_1d(pooling(args, Pooling::MeanUnpadded)?, args.size("k0")?, sliding(args, 0)?)?,
        "pool_2d" => {
            let size = [args.size("k0")?, args.size("k1")?];
            a.pool_2d(pooling(args, Pooling::Mean)?, size, [sliding(args, 0)?, sliding(args, 1)?])?
        }

        "soft_max" => a.softmax(1.0, None)?,
        "soft_max_ext" => attention::softmax(a, args.float("scale")?, args)?,
        "diag_mask_inf" => a.causal_mask(args.size("n_past")?, f32::NEG_INFINITY)?,
        "diag_mask_zero" => a.causal_mask(args.size("n_past")?, 0.0)?,
        "rope" => a.rope_at(&b()?, args.size("n_dims")?, attention::rope_style(args)?, 10_000.0)?,
        "rope_ext" => attention::scaled_rope(a, args)?,
        "flash_attn_ext" => attention::attend(a, args)?,

        "dup" | "cont" => a.cast(a.dtype())?,
        "cast" | "cast_numeric" => a.cast(args.get("type").dtype()?)?,
        "get_rows" => a.get_rows(&b()?)?,
        "concat" => a.concat(&b()?, args.size("dim")?)?,
        "repeat" => a.repeat(&b()?.shape())?,
        "pad" => a.pad([0; 4], args.four("p")?)?,
        "pad_ext" => {
            let four = |name: &str| -> Result<[usize; 4]> {
                args.get(name).sizes()?.try_into().map_err(|_| format!("`{name}` must have length 4").into())
            };
            a.pad(four("lp")?, four("rp")?)?
        }
        "set" | "set_1d" | "set_2d" => with_part_replaced(a, &b()?, args)?,
        "diag" => diagonal(a)?,
        _ => return unknown(op),
    })
}

fn unary(op: &str, args: &Args) -> Result<Option<Unary>> {
    Ok(Some(match op {
        "abs" => Unary::Abs,
        "ceil" => Unary::Ceil,
        "clamp" => Unary::Clamp { min: args.float("min_val")?, max: args.float("max_val")? },
        "cos" => Unary::Cos,
        "elu" => Unary::Elu,
        "exp" => Unary::Exp,
        "floor" => Unary::Floor,
        "gelu" => Unary::Gelu,
        "gelu_erf" => Unary::GeluErf,
        "gelu_quick" => Unary::GeluQuick,
        "hardsigmoid" => Unary::HardSigmoid,
        "hardswish" => Unary::HardSwish,
        "leaky_relu" => Unary::LeakyRelu { slope: args.float("negative_slope")? },
        "log" => Unary::Log,
        "neg" => Unary::Neg,
        "relu" => Unary::Relu,
        "round" => Unary::Round,
        "scale_bias" => Unary::Affine { scale: args.float("s")?, bias: args.float("b")? },
        "sgn" => Unary::Sign,
        "sigmoid" => Unary::Sigmoid,
        "silu" => Unary::Silu,
        "sin" => Unary::Sin,
        "softplus" => Unary::Softplus,
        "sqr" => Unary::Square,
        "sqrt" => Unary::Sqrt,
        "step" => Unary::Step,
        "tanh" => Unary::Tanh,
        "trunc" => Unary::Trunc,
        _ => return Ok(None),
    }))
}

fn sliding(args: &Args, dim: usize) -> Result<Sliding> {
    let (size, dilation) = (|letter: char| args.size(&format!("{letter}{dim}")), args.has("d0"));
    Ok(Sliding { stride: size('s')?, padding: size('p')?, dilation: if dilation { size('d')? } else { 1 } })
}

fn pooling(args: &Args, mean: Pooling) -> Result<Pooling> {
    args.get("op").choice(&[(0, Pooling::Max), (1, mean)])
}

/// A copy of `a` with `b` written into it. Strides that are not given are those of `a`.
fn with_part_replaced(a: &Tensor, b: &Tensor, args: &Args) -> Result<Tensor> {
    let (copy, mut strides) = (a.cast(a.dtype())?, args.numbered("nb")?);
    strides.extend(&copy.strides()[1 + strides.len()..]);
    Ok(b.copy_into(&copy.view(&b.shape(), &strides, args.size("offset")?)?)?.base())
}

/// With `n` zeros after each value, rows of `n` have the values on their diagonal.
fn diagonal(a: &Tensor) -> Result<Tensor> {
    let [n, rows, n2, n3] = a.shape();
    ensure!(rows == 1, "{a} must have one row to become a diagonal");
    let spaced = a.transpose()?.pad([0; 4], [n, 0, 0, 0])?;
    let [value, _, matrix, batch] = spaced.strides();
    Ok(spaced.view(&[n, n, n2, n3], &[n * value, matrix, batch], 0)?.cast(a.dtype())?)
}
