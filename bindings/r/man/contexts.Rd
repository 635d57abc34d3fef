\name{contexts}
\alias{contexts}
\alias{ggml_estimate_memory}
\alias{ggml_free}
\alias{ggml_get_first_tensor}
\alias{ggml_get_max_tensor_size}
\alias{ggml_get_mem_size}
\alias{ggml_get_next_tensor}
\alias{ggml_get_no_alloc}
\alias{ggml_graph_overhead}
\alias{ggml_init}
\alias{ggml_init_auto}
\alias{ggml_print_mem_status}
\alias{ggml_print_objects}
\alias{ggml_reset}
\alias{ggml_set_no_alloc}
\alias{ggml_tensor_num}
\alias{ggml_tensor_overhead}
\alias{ggml_used_mem}
\alias{ggml_with_temp_ctx}
\title{Contexts}
\description{
A context owns tensors and graphs, which end when it is freed or reset. Each takes a small overhead out of the
context's memory, and a tensor takes its values' bytes too.

A tensor made under \code{no_alloc} has no memory until \code{\link{ggml_backend_alloc_ctx_tensors}}, a graph
allocator or a \link[=schedulers]{scheduler} gives it some.
}
\usage{
ggml_estimate_memory(type = GGML_TYPE_F32, ne0, ne1 = 1, ne2 = 1, ne3 = 1)
ggml_free(ctx)
ggml_get_first_tensor(ctx)
ggml_get_max_tensor_size(ctx)
ggml_get_mem_size(ctx)
ggml_get_next_tensor(ctx, tensor)
ggml_get_no_alloc(ctx)
ggml_graph_overhead()
ggml_init(mem_size = 16 * 1024 * 1024, no_alloc = FALSE)
ggml_init_auto(..., extra_mb = 10, type = GGML_TYPE_F32, no_alloc = FALSE)
ggml_print_mem_status(ctx)
ggml_print_objects(ctx)
ggml_reset(ctx)
ggml_set_no_alloc(ctx, no_alloc)
ggml_tensor_num(ctx)
ggml_tensor_overhead()
ggml_used_mem(ctx)
ggml_with_temp_ctx(mem_size, expr)
}
\arguments{
  \item{type}{A type, such as \code{\link{GGML_TYPE_F32}}.}
  \item{ctx}{A context.}
  \item{tensor}{A tensor.}
  \item{mem_size}{The context's bytes.}
  \item{no_alloc}{Whether new tensors are left without memory.}
  \item{ne0, ne1, ne2, ne3}{A tensor's shape.}
  \item{...}{The shapes of the tensors to make room for.}
  \item{extra_mb}{Further room, in MiB.}
  \item{expr}{Code to run with a context named \code{ctx}, which is then freed.}
}
\value{
The \code{ggml_init} functions return a context, and sizes are bytes. \code{ggml_get_first_tensor} and
\code{ggml_get_next_tensor} return \code{NULL} at the end. \code{ggml_print_mem_status} returns \code{total},
\code{used} and \code{free} in a list.
}
\examples{
ctx <- ggml_init_auto(c(100, 100), extra_mb = 1)
x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 100, 100)
ggml_print_mem_status(ctx)
ggml_free(ctx)
}
