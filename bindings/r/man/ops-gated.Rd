\name{ops-gated}
\alias{ops-gated}
\alias{GGML_GLU_OP_GEGLU}
\alias{GGML_GLU_OP_GEGLU_ERF}
\alias{GGML_GLU_OP_GEGLU_QUICK}
\alias{GGML_GLU_OP_REGLU}
\alias{GGML_GLU_OP_SWIGLU}
\alias{ggml_geglu}
\alias{ggml_geglu_quick}
\alias{ggml_geglu_split}
\alias{ggml_glu}
\alias{ggml_glu_split}
\alias{ggml_reglu}
\alias{ggml_reglu_split}
\alias{ggml_swiglu}
\alias{ggml_swiglu_split}
\title{Gated units}
\description{
An activation of the first half of each row, times the second half. The \code{_split} forms take the halves as two
tensors.
}
\usage{
GGML_GLU_OP_GEGLU
GGML_GLU_OP_GEGLU_ERF
GGML_GLU_OP_GEGLU_QUICK
GGML_GLU_OP_REGLU
GGML_GLU_OP_SWIGLU
ggml_geglu(ctx, a)
ggml_geglu_quick(ctx, a)
ggml_geglu_split(ctx, a, b)
ggml_glu(ctx, a, op, swapped = FALSE)
ggml_glu_split(ctx, a, b, op)
ggml_reglu(ctx, a)
ggml_reglu_split(ctx, a, b)
ggml_swiglu(ctx, a)
ggml_swiglu_split(ctx, a, b)
}
\arguments{
  \item{ctx}{A context.}
  \item{a, b}{Tensors.}
  \item{op}{One of the \code{GGML_GLU_OP_*} activations.}
  \item{swapped}{Whether the activation is of the second half.}
}
\value{
A tensor of \code{ctx}. It has values once a \link[=graphs]{graph} that contains it has been computed.
}
\examples{
ctx <- ggml_init()
y <- ggml_reglu(ctx, llamero_tensor(ctx, c(-1, 2, 10, 10)))
ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
llamero_array(y)
ggml_free(ctx)
}
