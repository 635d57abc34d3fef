\name{buffers}
\alias{buffers}
\alias{ggml_backend_alloc_ctx_tensors}
\alias{ggml_backend_buffer_clear}
\alias{ggml_backend_buffer_free}
\alias{ggml_backend_buffer_get_size}
\alias{ggml_backend_buffer_get_usage}
\alias{ggml_backend_buffer_is_host}
\alias{ggml_backend_buffer_is_multi_buffer}
\alias{ggml_backend_buffer_name}
\alias{ggml_backend_buffer_reset}
\alias{ggml_backend_buffer_set_usage}
\alias{ggml_backend_buffer_usage_any}
\alias{ggml_backend_buffer_usage_compute}
\alias{ggml_backend_buffer_usage_weights}
\alias{ggml_backend_buft_get_alignment}
\alias{ggml_backend_buft_get_max_size}
\alias{ggml_backend_buft_is_host}
\alias{ggml_backend_buft_name}
\alias{ggml_backend_multi_buffer_alloc_buffer}
\alias{ggml_backend_multi_buffer_set_usage}
\title{Buffers}
\description{
\code{ggml_backend_alloc_ctx_tensors} gives zeroed memory on a back end to each tensor of a context that has none.
Those tensors end when the buffer is freed.

A multi-buffer groups buffers, and frees them with itself. A buffer keeps no state that
\code{ggml_backend_buffer_reset} could clear.
}
\usage{
ggml_backend_alloc_ctx_tensors(ctx, backend)
ggml_backend_buffer_clear(buffer, value = 0L)
ggml_backend_buffer_free(buffer)
ggml_backend_buffer_get_size(buffer)
ggml_backend_buffer_get_usage(buffer)
ggml_backend_buffer_is_host(buffer)
ggml_backend_buffer_is_multi_buffer(buffer)
ggml_backend_buffer_name(buffer)
ggml_backend_buffer_reset(buffer)
ggml_backend_buffer_set_usage(buffer, usage)
ggml_backend_buffer_usage_any()
ggml_backend_buffer_usage_compute()
ggml_backend_buffer_usage_weights()
ggml_backend_buft_get_alignment(buft)
ggml_backend_buft_get_max_size(buft)
ggml_backend_buft_is_host(buft)
ggml_backend_buft_name(buft)
ggml_backend_multi_buffer_alloc_buffer(buffers)
ggml_backend_multi_buffer_set_usage(buffer, usage)
}
\arguments{
  \item{ctx}{A context.}
  \item{backend}{A back end.}
  \item{buffer}{A buffer.}
  \item{buffers}{A list of buffers.}
  \item{buft}{A buffer type from \code{\link{ggml_backend_dev_buffer_type}}.}
  \item{value}{The byte to fill it with.}
  \item{usage}{What a \code{ggml_backend_buffer_usage_*} function returns. A scheduler runs ops where their weights
    are.}
}
\value{
Allocating returns a buffer. Sizes and alignments are bytes.
}
\examples{
ctx <- ggml_init(no_alloc = TRUE)
x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 100)
buffer <- ggml_backend_alloc_ctx_tensors(ctx, ggml_backend_cpu_init())
ggml_backend_buffer_get_size(buffer)
ggml_backend_buffer_free(buffer)
ggml_free(ctx)
}
