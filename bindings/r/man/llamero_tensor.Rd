\name{llamero_tensor}
\alias{llamero_tensor}
\alias{llamero_array}
\title{R's arrays as tensors}
\description{
Copies a vector, matrix or array into a new tensor of the same dimensions, and back. \code{ggml_mul_mat(ctx, a, b)}
is then \code{crossprod(a, b)}.
}
\usage{
llamero_array(tensor)
llamero_tensor(ctx, x, type = GGML_TYPE_F32)
}
\arguments{
  \item{tensor}{A tensor.}
  \item{type}{A type, such as \code{\link{GGML_TYPE_F32}}.}
  \item{ctx}{A context. The tensor takes its memory, even under \code{no_alloc}.}
  \item{x}{Numbers without \code{NA}, in up to four dimensions.}
}
\value{
A tensor, or an array of at least two dimensions.
}
\examples{
ctx <- ggml_init()
x <- llamero_tensor(ctx, matrix(1:6, 2))
llamero_array(ggml_transpose(ctx, x))
ggml_free(ctx)
}
