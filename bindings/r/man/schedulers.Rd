\name{schedulers}
\alias{schedulers}
\alias{ggml_backend_sched_alloc_graph}
\alias{ggml_backend_sched_free}
\alias{ggml_backend_sched_get_backend}
\alias{ggml_backend_sched_get_n_backends}
\alias{ggml_backend_sched_get_n_copies}
\alias{ggml_backend_sched_get_n_splits}
\alias{ggml_backend_sched_get_tensor_backend}
\alias{ggml_backend_sched_graph_compute}
\alias{ggml_backend_sched_graph_compute_async}
\alias{ggml_backend_sched_new}
\alias{ggml_backend_sched_reserve}
\alias{ggml_backend_sched_reset}
\alias{ggml_backend_sched_set_tensor_backend}
\alias{ggml_backend_sched_synchronize}
\alias{ggml_gallocr_alloc_graph}
\alias{ggml_gallocr_free}
\alias{ggml_gallocr_get_buffer_size}
\alias{ggml_gallocr_new}
\alias{ggml_gallocr_new_buft}
\alias{ggml_gallocr_reserve}
\title{Graph allocators and schedulers}
\description{
Both give memory to the tensors of a graph that lack it. Inputs get their own, so set them after \code{alloc_graph}.
Results share memory: after a run, only the graph's roots and those marked by \code{\link{ggml_set_output}} can be
read, until another graph runs in that memory.

A scheduler also spreads a graph over back ends. An op runs where it was pinned with \code{set_tensor_backend}, else
where it writes in place, else where its weights are, else where its largest input is. \code{reset} forgets the pins.
Every computation has finished when its call returns.
}
\usage{
ggml_backend_sched_alloc_graph(sched, graph)
ggml_backend_sched_free(sched)
ggml_backend_sched_get_backend(sched, index = 0L)
ggml_backend_sched_get_n_backends(sched)
ggml_backend_sched_get_n_copies(sched)
ggml_backend_sched_get_n_splits(sched)
ggml_backend_sched_get_tensor_backend(sched, tensor)
ggml_backend_sched_graph_compute(sched, graph)
ggml_backend_sched_graph_compute_async(sched, graph)
ggml_backend_sched_new(backends, parallel = TRUE, graph_size = 2048)
ggml_backend_sched_reserve(sched, graph)
ggml_backend_sched_reset(sched)
ggml_backend_sched_set_tensor_backend(sched, tensor, backend)
ggml_backend_sched_synchronize(sched)
ggml_gallocr_alloc_graph(galloc, graph)
ggml_gallocr_free(galloc)
ggml_gallocr_get_buffer_size(galloc, buffer_id = 0L)
ggml_gallocr_new()
ggml_gallocr_new_buft(buft)
ggml_gallocr_reserve(galloc, graph)
}
\arguments{
  \item{graph}{A graph.}
  \item{tensor}{A tensor.}
  \item{backend}{A back end.}
  \item{galloc}{A graph allocator.}
  \item{sched}{A scheduler.}
  \item{buft}{A buffer type from \code{\link{ggml_backend_dev_buffer_type}}.}
  \item{buffer_id}{0, the only buffer.}
  \item{backends}{A list of back ends, most preferred first. The CPU is added last.}
  \item{parallel, graph_size}{Accepted for compatibility.}
  \item{index}{A back end's position, from 0.}
}
\value{
\code{reserve} and \code{alloc_graph} return \code{TRUE} and computing returns 0, since a failure is an error. The
splits and copies are those of the last graph. \code{get_tensor_backend} returns \code{NULL} for a tensor with no
place yet.
}
\examples{
ctx <- ggml_init(no_alloc = TRUE)
x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3)
y <- ggml_sqr(ctx, x)
graph <- ggml_build_forward_expand(ctx, y)
sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init()))
ggml_backend_sched_alloc_graph(sched, graph)
ggml_backend_tensor_set_data(x, 1:3)
ggml_backend_sched_graph_compute(sched, graph)
ggml_backend_tensor_get_data(y)
ggml_backend_sched_free(sched)
ggml_free(ctx)
}
