\name{tensors}
\alias{tensors}
\alias{ggml_are_same_layout}
\alias{ggml_are_same_shape}
\alias{ggml_are_same_stride}
\alias{ggml_can_repeat}
\alias{ggml_dup_tensor}
\alias{ggml_element_size}
\alias{ggml_get_name}
\alias{ggml_is_contiguous}
\alias{ggml_is_contiguous_0}
\alias{ggml_is_contiguous_1}
\alias{ggml_is_contiguous_2}
\alias{ggml_is_contiguous_channels}
\alias{ggml_is_contiguous_rows}
\alias{ggml_is_contiguous_to_1}
\alias{ggml_is_contiguous_to_2}
\alias{ggml_is_contiguous_to_3}
\alias{ggml_is_contiguously_allocated}
\alias{ggml_is_permuted}
\alias{ggml_is_transposed}
\alias{ggml_n_dims}
\alias{ggml_nbytes}
\alias{ggml_nelements}
\alias{ggml_new_f32}
\alias{ggml_new_i32}
\alias{ggml_new_tensor}
\alias{ggml_new_tensor_1d}
\alias{ggml_new_tensor_2d}
\alias{ggml_new_tensor_3d}
\alias{ggml_new_tensor_4d}
\alias{ggml_nrows}
\alias{ggml_set_input}
\alias{ggml_set_name}
\alias{ggml_set_output}
\alias{ggml_tensor_nb}
\alias{ggml_tensor_shape}
\alias{ggml_tensor_type}
\title{Tensors}
\description{
Makes tensors, which start as zeros, and describes them. \code{ggml_dup_tensor} copies a type and a shape, but no
values.

\code{ggml_set_output} keeps a result readable after a \link[=schedulers]{scheduler or allocator} has run its graph.
Inputs always are, marked or not.
}
\usage{
ggml_are_same_layout(a, b)
ggml_are_same_shape(a, b)
ggml_are_same_stride(a, b)
ggml_can_repeat(a, b)
ggml_dup_tensor(ctx, tensor)
ggml_element_size(tensor)
ggml_get_name(tensor)
ggml_is_contiguous(tensor)
ggml_is_contiguous_0(tensor)
ggml_is_contiguous_1(tensor)
ggml_is_contiguous_2(tensor)
ggml_is_contiguous_channels(tensor)
ggml_is_contiguous_rows(tensor)
ggml_is_contiguous_to_1(tensor)
ggml_is_contiguous_to_2(tensor)
ggml_is_contiguous_to_3(tensor)
ggml_is_contiguously_allocated(tensor)
ggml_is_permuted(tensor)
ggml_is_transposed(tensor)
ggml_n_dims(tensor)
ggml_nbytes(tensor)
ggml_nelements(tensor)
ggml_new_f32(ctx, value)
ggml_new_i32(ctx, value)
ggml_new_tensor(ctx, type = GGML_TYPE_F32, n_dims, ne)
ggml_new_tensor_1d(ctx, type = GGML_TYPE_F32, ne0)
ggml_new_tensor_2d(ctx, type = GGML_TYPE_F32, ne0, ne1)
ggml_new_tensor_3d(ctx, type = GGML_TYPE_F32, ne0, ne1, ne2)
ggml_new_tensor_4d(ctx, type = GGML_TYPE_F32, ne0, ne1, ne2, ne3)
ggml_nrows(tensor)
ggml_set_input(tensor)
ggml_set_name(tensor, name)
ggml_set_output(tensor)
ggml_tensor_nb(tensor)
ggml_tensor_shape(tensor)
ggml_tensor_type(tensor)
}
\arguments{
  \item{ctx}{A context.}
  \item{tensor}{A tensor.}
  \item{type}{A type, such as \code{\link{GGML_TYPE_F32}}.}
  \item{ne0, ne1, ne2, ne3}{The shape, fastest dimension first. None may be 0.}
  \item{n_dims, ne}{The number of dimensions, 1 to 4, and the shape.}
  \item{value}{One number.}
  \item{name}{A name.}
  \item{a, b}{Tensors. \code{ggml_can_repeat} asks whether \code{a} tiles \code{b}.}
}
\details{
\code{ggml_is_contiguous_1} and \code{_2} allow gaps along dimensions 1 to that number.
\code{ggml_is_contiguous_to_1}, \code{_2} and \code{_3} ask only about that many leading dimensions.
}
\value{
Making, naming and marking return the tensor. Shapes and strides are four doubles. \code{ggml_nbytes} spans the gaps
of a view. \code{ggml_get_name} returns \code{NULL} for no name.
}
\examples{
ctx <- ggml_init()
x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 4, 3)
ggml_tensor_shape(x)
ggml_nbytes(x)
ggml_is_contiguous(ggml_transpose(ctx, x))
ggml_free(ctx)
}
