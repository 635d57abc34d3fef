\name{ops-views}
\alias{ops-views}
\alias{ggml_permute}
\alias{ggml_reshape_1d}
\alias{ggml_reshape_2d}
\alias{ggml_reshape_3d}
\alias{ggml_reshape_4d}
\alias{ggml_transpose}
\alias{ggml_view_1d}
\alias{ggml_view_2d}
\alias{ggml_view_3d}
\alias{ggml_view_4d}
\alias{ggml_view_tensor}
\title{Views}
\description{
Other shapes over the memory of a tensor. Nothing is copied, and a write to a view reaches its parent. Only a
contiguous tensor can be reshaped; see \code{\link{ggml_cont}}.
}
\usage{
ggml_permute(ctx, a, axis0, axis1, axis2, axis3)
ggml_reshape_1d(ctx, a, ne0)
ggml_reshape_2d(ctx, a, ne0, ne1)
ggml_reshape_3d(ctx, a, ne0, ne1, ne2)
ggml_reshape_4d(ctx, a, ne0, ne1, ne2, ne3)
ggml_transpose(ctx, a)
ggml_view_1d(ctx, a, ne0, offset = 0)
ggml_view_2d(ctx, a, ne0, ne1, nb1, offset = 0)
ggml_view_3d(ctx, a, ne0, ne1, ne2, nb1, nb2, offset = 0)
ggml_view_4d(ctx, a, ne0, ne1, ne2, ne3, nb1, nb2, nb3, offset = 0)
ggml_view_tensor(ctx, src)
}
\arguments{
  \item{ctx}{A context.}
  \item{a, src}{A tensor.}
  \item{ne0, ne1, ne2, ne3}{The shape.}
  \item{nb1, nb2, nb3}{The bytes between neighbours along dimensions 1 to 3.}
  \item{offset}{The bytes before the first value.}
  \item{axis0, axis1, axis2, axis3}{The position, from 0, that each dimension moves to.}
}
\value{
A tensor of \code{ctx}.
}
\examples{
ctx <- ggml_init()
x <- llamero_tensor(ctx, matrix(1:12, 4))
llamero_array(ggml_view_2d(ctx, x, 2, 3, nb1 = 16, offset = 4))
ggml_free(ctx)
}
