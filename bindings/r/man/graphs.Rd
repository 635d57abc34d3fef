\name{graphs}
\alias{graphs}
\alias{ggml_backend_graph_compute}
\alias{ggml_backend_graph_compute_async}
\alias{ggml_backend_graph_plan_compute}
\alias{ggml_backend_graph_plan_create}
\alias{ggml_backend_graph_plan_free}
\alias{ggml_build_forward_expand}
\alias{ggml_graph_clear}
\alias{ggml_graph_compute}
\alias{ggml_graph_compute_with_ctx}
\alias{ggml_graph_cpy}
\alias{ggml_graph_dump_dot}
\alias{ggml_graph_dup}
\alias{ggml_graph_expand}
\alias{ggml_graph_get_tensor}
\alias{ggml_graph_n_nodes}
\alias{ggml_graph_node}
\alias{ggml_graph_print}
\title{Graphs}
\description{
A graph holds the ops behind its roots: the tensor that it was built from, and those that \code{ggml_graph_expand}
adds. They run in the order in which they were made. A graph can be computed again after its inputs change.

\code{ggml_graph_compute} uses the CPU. \code{ggml_backend_graph_compute} uses a back end, and leaves to the CPU the
ops that it lacks and those on tensors in host memory. The first time, it warns.
}
\usage{
ggml_backend_graph_compute(backend, graph)
ggml_backend_graph_compute_async(backend, graph)
ggml_backend_graph_plan_compute(backend, plan)
ggml_backend_graph_plan_create(backend, graph)
ggml_backend_graph_plan_free(backend, plan)
ggml_build_forward_expand(ctx, tensor)
ggml_graph_clear(graph)
ggml_graph_compute(ctx, graph)
ggml_graph_compute_with_ctx(ctx, graph, n_threads = 0L)
ggml_graph_cpy(src, dst)
ggml_graph_dump_dot(graph, leafs = NULL, filename)
ggml_graph_dup(ctx, graph, force_grads = FALSE)
ggml_graph_expand(graph, tensor)
ggml_graph_get_tensor(graph, name)
ggml_graph_n_nodes(graph)
ggml_graph_node(graph, i)
ggml_graph_print(graph)
}
\arguments{
  \item{backend}{A back end.}
  \item{graph}{A graph.}
  \item{ctx}{A context.}
  \item{tensor}{A root.}
  \item{i}{A node's position, from 0, or if negative from the end.}
  \item{name}{A tensor's name.}
  \item{n_threads}{The threads, or 0 for those of \code{\link{ggml_set_n_threads}}.}
  \item{src, dst}{Graphs.}
  \item{force_grads}{Must be \code{FALSE}.}
  \item{plan}{A plan from \code{ggml_backend_graph_plan_create}.}
  \item{filename}{The Graphviz file to write.}
  \item{leafs}{Accepted for compatibility.}
}
\value{
Building returns a graph. Computing on a back end returns 0, since a failure is an error.
\code{ggml_graph_get_tensor} returns \code{NULL} if no tensor has the name.
}
\examples{
ctx <- ggml_init()
x <- llamero_tensor(ctx, c(-1, 2))
y <- ggml_relu(ctx, ggml_scale(ctx, x, 10))
graph <- ggml_build_forward_expand(ctx, y)
ggml_graph_print(graph)
ggml_graph_compute(ctx, graph)
ggml_get_f32(y)
ggml_free(ctx)
}
