\name{ops-rows}
\alias{ops-rows}
\alias{GGML_SORT_ORDER_ASC}
\alias{GGML_SORT_ORDER_DESC}
\alias{ggml_argmax}
\alias{ggml_argsort}
\alias{ggml_group_norm}
\alias{ggml_group_norm_inplace}
\alias{ggml_l2_norm}
\alias{ggml_l2_norm_inplace}
\alias{ggml_mean}
\alias{ggml_norm}
\alias{ggml_norm_inplace}
\alias{ggml_rms_norm}
\alias{ggml_rms_norm_inplace}
\alias{ggml_sum}
\alias{ggml_sum_rows}
\alias{ggml_top_k}
\title{Norms, sums and ranks}
\description{
These work on each row, which is dimension 0, except that \code{ggml_sum} adds all values and \code{ggml_group_norm}
normalizes groups along dimension 2. Ranks are I32 indices from 0. Of equal values, \code{ggml_argmax} takes the
first.

An \code{_inplace} form writes its result over \code{a}. From then on a graph must use that result, and not \code{a}.
}
\usage{
GGML_SORT_ORDER_ASC
GGML_SORT_ORDER_DESC
ggml_argmax(ctx, a)
ggml_argsort(ctx, a, order = GGML_SORT_ORDER_ASC)
ggml_group_norm(ctx, a, n_groups, eps = 1e-5)
ggml_group_norm_inplace(ctx, a, n_groups, eps = 1e-5)
ggml_l2_norm(ctx, a, eps = 1e-5)
ggml_l2_norm_inplace(ctx, a, eps = 1e-5)
ggml_mean(ctx, a)
ggml_norm(ctx, a, eps = 1e-5)
ggml_norm_inplace(ctx, a, eps = 1e-5)
ggml_rms_norm(ctx, a, eps = 1e-5)
ggml_rms_norm_inplace(ctx, a, eps = 1e-5)
ggml_sum(ctx, a)
ggml_sum_rows(ctx, a)
ggml_top_k(ctx, a, k)
}
\arguments{
  \item{ctx}{A context.}
  \item{a}{A tensor.}
  \item{eps}{A small number that keeps the divisor from 0.}
  \item{n_groups}{The number of groups.}
  \item{order}{\code{GGML_SORT_ORDER_ASC} or \code{GGML_SORT_ORDER_DESC}.}
  \item{k}{How many of the largest values to find.}
}
\value{
A tensor of \code{ctx}. It has values once a \link[=graphs]{graph} that contains it has been computed.
}
\examples{
ctx <- ggml_init()
y <- ggml_top_k(ctx, llamero_tensor(ctx, c(3, 9, 1, 7)), 2)
ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
llamero_array(y)
ggml_free(ctx)
}
