\name{llamero_set_n}
\alias{llamero_set_n}
\alias{llamero_copy_n}
\alias{llamero_get_n}
\title{Batched transfers}
\description{
Writes, reads or copies many tensors with one call to each device. A batch is checked whole before a byte moves. A
copy reads every source before it writes, so tensors can swap.
}
\usage{
llamero_copy_n(from, to)
llamero_get_n(tensors, offsets = 0, n_elements = NULL)
llamero_set_n(tensors, values, offsets = 0)
}
\arguments{
  \item{tensors}{A list of tensors.}
  \item{values}{A list with numbers, or raw bytes, for each tensor.}
  \item{offsets}{The byte at which to start: one for all tensors, or one for each.}
  \item{n_elements}{The values to read, likewise. The default is all that remain.}
  \item{from, to}{Lists of tensors. Each pair has one type and shape.}
}
\value{
\code{llamero_get_n} returns a list of vectors with the names of \code{tensors}.
}
\examples{
ctx <- ggml_init()
pair <- list(a = ggml_new_tensor_1d(ctx, ne0 = 2), b = ggml_new_tensor_1d(ctx, ne0 = 2))
llamero_set_n(pair, list(1:2, 3:4))
llamero_copy_n(pair, rev(pair))
llamero_get_n(pair)
ggml_free(ctx)
}
