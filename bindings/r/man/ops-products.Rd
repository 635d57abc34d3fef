\name{ops-products}
\alias{ops-products}
\alias{GGML_OP_POOL_AVG}
\alias{GGML_OP_POOL_MAX}
\alias{ggml_conv_1d}
\alias{ggml_conv_2d}
\alias{ggml_conv_2d_direct}
\alias{ggml_mul_mat}
\alias{ggml_mul_mat_id}
\alias{ggml_out_prod}
\alias{ggml_pool_1d}
\alias{ggml_pool_2d}
\title{Products, convolution and pooling}
\description{
\code{ggml_mul_mat} is R's \code{crossprod(a, b)}, and \code{ggml_out_prod} is \code{tcrossprod(a, b)}. \code{a} may
be quantized. \code{ggml_mul_mat_id} multiplies by the experts that \code{ids} chooses.

A convolution slides the kernel \code{a}, \code{[size, channels, filters]}, over \code{b}, \code{[length, channels,
batch]}; in two dimensions the first extent of each is two. An average counts padding in two dimensions, but not in
one.
}
\usage{
GGML_OP_POOL_AVG
GGML_OP_POOL_MAX
ggml_conv_1d(ctx, a, b, s0 = 1L, p0 = 0L, d0 = 1L)
ggml_conv_2d(ctx, a, b, s0 = 1L, s1 = 1L, p0 = 0L, p1 = 0L, d0 = 1L, d1 = 1L)
ggml_conv_2d_direct(ctx, a, b, s0 = 1L, s1 = 1L, p0 = 0L, p1 = 0L, d0 = 1L, d1 = 1L)
ggml_mul_mat(ctx, a, b)
ggml_mul_mat_id(ctx, as, b, ids)
ggml_out_prod(ctx, a, b)
ggml_pool_1d(ctx, a, op, k0, s0 = k0, p0 = 0L)
ggml_pool_2d(ctx, a, op, k0, k1, s0 = k0, s1 = k1, p0 = 0, p1 = 0)
}
\arguments{
  \item{ctx}{A context.}
  \item{a, b}{Tensors.}
  \item{as}{The experts' matrices, \code{[K, M, experts]}.}
  \item{ids}{I32 choices, \code{[used, tokens]}.}
  \item{op}{\code{GGML_OP_POOL_MAX} or \code{GGML_OP_POOL_AVG}.}
  \item{k0, k1}{The window's size.}
  \item{s0, s1, p0, p1, d0, d1}{The stride, padding and dilation along each dimension.}
}
\value{
A tensor of \code{ctx}. It has values once a \link[=graphs]{graph} that contains it has been computed.
}
\examples{
ctx <- ggml_init()
y <- ggml_conv_1d(ctx, llamero_tensor(ctx, c(-1, 1)), llamero_tensor(ctx, (1:5)^2))
ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
llamero_array(y)
ggml_free(ctx)
}
