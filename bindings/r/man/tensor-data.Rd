\name{tensor-data}
\alias{tensor-data}
\alias{ggml_backend_tensor_copy_async}
\alias{ggml_backend_tensor_get_and_sync}
\alias{ggml_backend_tensor_get_async}
\alias{ggml_backend_tensor_get_data}
\alias{ggml_backend_tensor_get_f32_first}
\alias{ggml_backend_tensor_set_async}
\alias{ggml_backend_tensor_set_data}
\alias{ggml_cpu_add}
\alias{ggml_cpu_mul}
\alias{ggml_get_f32}
\alias{ggml_get_f32_nd}
\alias{ggml_get_i32}
\alias{ggml_get_i32_nd}
\alias{ggml_set_f32}
\alias{ggml_set_f32_nd}
\alias{ggml_set_i32}
\alias{ggml_set_i32_nd}
\alias{ggml_set_zero}
\alias{ggml_tensor_copy}
\alias{ggml_tensor_set_f32_scalar}
\title{A tensor's values}
\description{
Reads and writes values at once, on any device. Numbers are converted to and from the tensor's type, and a raw vector
is written as it is. \code{NA} is an error; \code{NaN} is not.

Values and offsets count in the tensor's own order, also for a view with gaps. The \code{_async} functions have
finished when they return. As in ggmlR, \code{set_async} and \code{get_async} convert nothing: they move the bytes of
an R vector, and the second gives them as doubles.
}
\usage{
ggml_backend_tensor_copy_async(backend_src, backend_dst, src, dst)
ggml_backend_tensor_get_and_sync(backend, tensor, offset = 0, size)
ggml_backend_tensor_get_async(backend, tensor, offset = 0, size)
ggml_backend_tensor_get_data(tensor, offset = 0, n_elements = NULL)
ggml_backend_tensor_get_f32_first(tensor)
ggml_backend_tensor_set_async(backend, tensor, data, offset = 0, size = NULL)
ggml_backend_tensor_set_data(tensor, data, offset = 0)
ggml_cpu_add(a, b)
ggml_cpu_mul(a, b)
ggml_get_f32(tensor)
ggml_get_f32_nd(tensor, i0, i1 = 0, i2 = 0, i3 = 0)
ggml_get_i32(tensor)
ggml_get_i32_nd(tensor, i0, i1 = 0, i2 = 0, i3 = 0)
ggml_set_f32(tensor, data)
ggml_set_f32_nd(tensor, i0, i1 = 0, i2 = 0, i3 = 0, value)
ggml_set_i32(tensor, data)
ggml_set_i32_nd(tensor, i0, i1 = 0, i2 = 0, i3 = 0, value)
ggml_set_zero(tensor)
ggml_tensor_copy(dst, src)
ggml_tensor_set_f32_scalar(tensor, value)
}
\arguments{
  \item{tensor}{A tensor.}
  \item{data}{The values. \code{ggml_set_f32} and \code{ggml_set_i32} take exactly as many as the tensor has.}
  \item{value}{One number.}
  \item{i0, i1, i2, i3}{A value's indices, from 0.}
  \item{offset, size}{A range, in bytes.}
  \item{n_elements}{The values to read. The default is all that remain.}
  \item{src, dst}{Tensors of one type and size.}
  \item{a, b}{Tensors to add or multiply without a graph.}
  \item{backend, backend_src, backend_dst}{Back ends.}
}
\value{
Integers from a tensor of integers of up to 32 bits, and doubles from others. \code{ggml_backend_tensor_get_and_sync}
gives raw bytes.
}
\examples{
ctx <- ggml_init()
x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
ggml_set_f32(x, 1:6)
ggml_set_f32_nd(x, 0, 1, value = 40)
ggml_backend_tensor_get_data(x, offset = 8, n_elements = 2)
ggml_free(ctx)
}
