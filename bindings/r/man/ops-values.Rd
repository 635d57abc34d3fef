\name{ops-values}
\alias{ops-values}
\alias{ggml_abs}
\alias{ggml_abs_inplace}
\alias{ggml_add}
\alias{ggml_add1}
\alias{ggml_add_inplace}
\alias{ggml_ceil}
\alias{ggml_ceil_inplace}
\alias{ggml_clamp}
\alias{ggml_clamp_inplace}
\alias{ggml_cos}
\alias{ggml_div}
\alias{ggml_div_inplace}
\alias{ggml_elu}
\alias{ggml_elu_inplace}
\alias{ggml_exp}
\alias{ggml_exp_inplace}
\alias{ggml_floor}
\alias{ggml_floor_inplace}
\alias{ggml_gelu}
\alias{ggml_gelu_erf}
\alias{ggml_gelu_inplace}
\alias{ggml_gelu_quick}
\alias{ggml_hardsigmoid}
\alias{ggml_hardswish}
\alias{ggml_leaky_relu}
\alias{ggml_log}
\alias{ggml_log_inplace}
\alias{ggml_mul}
\alias{ggml_mul_inplace}
\alias{ggml_neg}
\alias{ggml_neg_inplace}
\alias{ggml_relu}
\alias{ggml_relu_inplace}
\alias{ggml_round}
\alias{ggml_round_inplace}
\alias{ggml_scale}
\alias{ggml_scale_bias}
\alias{ggml_scale_inplace}
\alias{ggml_sgn}
\alias{ggml_sigmoid}
\alias{ggml_sigmoid_inplace}
\alias{ggml_silu}
\alias{ggml_silu_inplace}
\alias{ggml_sin}
\alias{ggml_softplus}
\alias{ggml_softplus_inplace}
\alias{ggml_sqr}
\alias{ggml_sqr_inplace}
\alias{ggml_sqrt}
\alias{ggml_sqrt_inplace}
\alias{ggml_step}
\alias{ggml_sub}
\alias{ggml_sub_inplace}
\alias{ggml_tanh}
\alias{ggml_tanh_inplace}
\alias{ggml_trunc}
\title{Arithmetic and activations}
\description{
These work value by value on F32, F16 or BF16 tensors. In arithmetic the shorter operand repeats along each
dimension. \code{ggml_round} takes halves away from zero, and \code{ggml_gelu} is the approximation by \code{tanh}.

An \code{_inplace} form writes its result over \code{a}. From then on a graph must use that result, and not \code{a}.
}
\usage{
ggml_abs(ctx, a)
ggml_abs_inplace(ctx, a)
ggml_add(ctx, a, b)
ggml_add1(ctx, a, b)
ggml_add_inplace(ctx, a, b)
ggml_ceil(ctx, a)
ggml_ceil_inplace(ctx, a)
ggml_clamp(ctx, a, min_val, max_val)
ggml_clamp_inplace(ctx, a, min_val, max_val)
ggml_cos(ctx, a)
ggml_div(ctx, a, b)
ggml_div_inplace(ctx, a, b)
ggml_elu(ctx, a)
ggml_elu_inplace(ctx, a)
ggml_exp(ctx, a)
ggml_exp_inplace(ctx, a)
ggml_floor(ctx, a)
ggml_floor_inplace(ctx, a)
ggml_gelu(ctx, a)
ggml_gelu_erf(ctx, a)
ggml_gelu_inplace(ctx, a)
ggml_gelu_quick(ctx, a)
ggml_hardsigmoid(ctx, a)
ggml_hardswish(ctx, a)
ggml_leaky_relu(ctx, a, negative_slope = 0.01, inplace = FALSE)
ggml_log(ctx, a)
ggml_log_inplace(ctx, a)
ggml_mul(ctx, a, b)
ggml_mul_inplace(ctx, a, b)
ggml_neg(ctx, a)
ggml_neg_inplace(ctx, a)
ggml_relu(ctx, a)
ggml_relu_inplace(ctx, a)
ggml_round(ctx, a)
ggml_round_inplace(ctx, a)
ggml_scale(ctx, a, s)
ggml_scale_bias(ctx, a, s, b)
ggml_scale_inplace(ctx, a, s)
ggml_sgn(ctx, a)
ggml_sigmoid(ctx, a)
ggml_sigmoid_inplace(ctx, a)
ggml_silu(ctx, a)
ggml_silu_inplace(ctx, a)
ggml_sin(ctx, a)
ggml_softplus(ctx, a)
ggml_softplus_inplace(ctx, a)
ggml_sqr(ctx, a)
ggml_sqr_inplace(ctx, a)
ggml_sqrt(ctx, a)
ggml_sqrt_inplace(ctx, a)
ggml_step(ctx, a)
ggml_sub(ctx, a, b)
ggml_sub_inplace(ctx, a, b)
ggml_tanh(ctx, a)
ggml_tanh_inplace(ctx, a)
ggml_trunc(ctx, a)
}
\arguments{
  \item{ctx}{A context.}
  \item{a, b}{Tensors. For \code{ggml_add1}, \code{b} has one value, and for \code{ggml_scale_bias} it is a number to
    add.}
  \item{s}{A factor.}
  \item{min_val, max_val}{The bounds.}
  \item{negative_slope}{The factor of negative values.}
  \item{inplace}{Whether to write over \code{a}.}
}
\value{
A tensor of \code{ctx}. It has values once a \link[=graphs]{graph} that contains it has been computed.
}
\examples{
ctx <- ggml_init()
x <- llamero_tensor(ctx, matrix(-2:3, 2))
y <- ggml_relu(ctx, ggml_mul(ctx, x, llamero_tensor(ctx, c(1, 10))))
ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
llamero_array(y)
ggml_free(ctx)
}
