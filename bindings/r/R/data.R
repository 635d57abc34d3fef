# Moving values in and out of tensors.

define(
  "data",
  ggml_set_f32(tensor, data),
  ggml_get_f32(tensor),
  ggml_set_i32(tensor, data),
  ggml_get_i32(tensor),
  ggml_set_zero(tensor),
  ggml_tensor_set_f32_scalar(tensor, value),
  ggml_set_f32_nd(tensor, i0, i1 = 0, i2 = 0, i3 = 0, value),
  ggml_get_f32_nd(tensor, i0, i1 = 0, i2 = 0, i3 = 0),
  ggml_set_i32_nd(tensor, i0, i1 = 0, i2 = 0, i3 = 0, value),
  ggml_get_i32_nd(tensor, i0, i1 = 0, i2 = 0, i3 = 0),
  ggml_tensor_copy(dst, src),
  ggml_backend_tensor_set_data(tensor, data, offset = 0),
  ggml_backend_tensor_get_data(tensor, offset = 0, n_elements = NULL),
  ggml_backend_tensor_get_f32_first(tensor),
  ggml_backend_tensor_get_and_sync(backend, tensor, offset = 0, size),
  ggml_backend_tensor_set_async(backend, tensor, data, offset = 0, size = NULL),
  ggml_backend_tensor_get_async(backend, tensor, offset = 0, size),
  ggml_backend_tensor_copy_async(backend_src, backend_dst, src, dst),
  llamero_set_n(tensors, values, offsets = 0),
  llamero_copy_n(from, to)
)

llamero_get_n <- function(tensors, offsets = 0, n_elements = NULL) {
  values <- invoke("data", "llamero_get_n", list(tensors = tensors, offsets = offsets, n_elements = n_elements))
  names(values) <- names(tensors)
  values
}

llamero_tensor <- function(ctx, x, type = GGML_TYPE_F32) {
  shape <- if (is.null(dim(x))) length(x) else dim(x)
  invoke("tensors", "tensor_from_array", list(ctx = ctx, x = x, type = type, dim = shape))
}

llamero_array <- function(tensor) {
  array(ggml_backend_tensor_get_data(tensor), ggml_tensor_shape(tensor)[seq_len(max(2, ggml_n_dims(tensor)))])
}

ggml_cpu_add <- function(a, b) pair_up(`+`, a, b)
ggml_cpu_mul <- function(a, b) pair_up(`*`, a, b)

pair_up <- function(operator, a, b) {
  if (ggml_nelements(a) != ggml_nelements(b)) stop("`a` and `b` must have the same number of elements", call. = FALSE)
  operator(ggml_get_f32(a), ggml_get_f32(b))
}
