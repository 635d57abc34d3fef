\name{ops-moving}
\alias{ops-moving}
\alias{ggml_cast}
\alias{ggml_cast_numeric}
\alias{ggml_concat}
\alias{ggml_cont}
\alias{ggml_cpy}
\alias{ggml_diag}
\alias{ggml_dup}
\alias{ggml_dup_inplace}
\alias{ggml_get_rows}
\alias{ggml_pad}
\alias{ggml_pad_ext}
\alias{ggml_repeat}
\alias{ggml_set}
\alias{ggml_set_1d}
\alias{ggml_set_2d}
\alias{ggml_set_rows}
\title{Copying, joining and selecting}
\description{
\code{ggml_dup}, \code{ggml_cont} and both casts make a contiguous copy, and the casts convert its values.
\code{ggml_cpy} writes \code{a} into \code{b}, converting its type. The \code{ggml_set} functions give a copy of
\code{a} with \code{b} written into it.

\code{ggml_get_rows} takes the rows of \code{a} that \code{b} names, and \code{ggml_set_rows} writes the rows
\code{b} into those of \code{a} that \code{c} names. \code{ggml_repeat} tiles \code{a} to the shape of \code{b},
\code{ggml_pad} adds zeros, and \code{ggml_diag} makes a diagonal matrix of a vector.
}
\usage{
ggml_cast(ctx, a, type)
ggml_cast_numeric(ctx, a, type)
ggml_concat(ctx, a, b, dim = 0)
ggml_cont(ctx, a)
ggml_cpy(ctx, a, b)
ggml_diag(ctx, a)
ggml_dup(ctx, a)
ggml_dup_inplace(ctx, a)
ggml_get_rows(ctx, a, b)
ggml_pad(ctx, a, p0 = 0L, p1 = 0L, p2 = 0L, p3 = 0L)
ggml_pad_ext(ctx, a, lp = c(0L, 0L, 0L, 0L), rp = c(0L, 0L, 0L, 0L))
ggml_repeat(ctx, a, b)
ggml_set(ctx, a, b, nb1, nb2, nb3, offset)
ggml_set_1d(ctx, a, b, offset)
ggml_set_2d(ctx, a, b, nb1, offset)
ggml_set_rows(ctx, a, b, c)
}
\arguments{
  \item{ctx}{A context.}
  \item{type}{A type, such as \code{\link{GGML_TYPE_F32}}.}
  \item{a, b, c}{Tensors. Indices are I32, and count from 0.}
  \item{dim}{The dimension to join along, from 0.}
  \item{p0, p1, p2, p3}{The zeros to add after each dimension.}
  \item{lp, rp}{The zeros to add before and after each of the four dimensions.}
  \item{nb1, nb2, nb3, offset}{The strides and the start, in bytes, of the part to replace.}
}
\value{
A tensor of \code{ctx}. It has values once a \link[=graphs]{graph} that contains it has been computed.
}
\examples{
ctx <- ggml_init()
x <- llamero_tensor(ctx, matrix(1:6, 2))
y <- ggml_get_rows(ctx, x, llamero_tensor(ctx, c(2, 0), GGML_TYPE_I32))
ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
llamero_array(y)
ggml_free(ctx)
}
