\name{llamero-package}
\alias{llamero-package}
\alias{llamero}
\title{Tensors and language models}
\description{
Run a language model with \code{\link{llamero_model}}, or compute with tensors through the low-level functions of
ggmlR: start with \link{contexts}, \link{tensors} and \link{graphs}.

As in ggml, a shape lists the fastest dimension first, indices count from 0, and offsets and strides are in bytes. A
tensor therefore has the \code{dim} of the R array with the same values, and what ggml calls a row is that array's
column.
}
\details{
Contexts, tensors, models and the like are handles: external pointers that the garbage collector releases. R cannot
see how much memory they hold, so free large ones yourself. Freeing twice, or in any order, is harmless. Using a
handle that is freed or of the wrong kind is an error.

A handle works only in the process that made it. It does not survive \code{saveRDS}, and a child of
\code{parallel::mclapply} must make its own. GPU drivers do not survive a fork either, so give GPU work to a socket
cluster.

ggmlR's layers, autograd, optimizers, ONNX and single-cell tools are not part of this package.
}
\examples{
ctx <- ggml_init()
x <- llamero_tensor(ctx, matrix(1:6, 3))
y <- ggml_mul_mat(ctx, x, x)
ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
llamero_array(y)
ggml_free(ctx)
}
