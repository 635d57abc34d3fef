# Making tensors, and asking about them.

define(
  "tensors",
  ggml_new_tensor(ctx, type = GGML_TYPE_F32, n_dims, ne),
  ggml_new_tensor_1d(ctx, type = GGML_TYPE_F32, ne0),
  ggml_new_tensor_2d(ctx, type = GGML_TYPE_F32, ne0, ne1),
  ggml_new_tensor_3d(ctx, type = GGML_TYPE_F32, ne0, ne1, ne2),
  ggml_new_tensor_4d(ctx, type = GGML_TYPE_F32, ne0, ne1, ne2, ne3),
  ggml_new_f32(ctx, value),
  ggml_new_i32(ctx, value),
  ggml_dup_tensor(ctx, tensor),
  ggml_set_name(tensor, name),
  ggml_are_same_shape(a, b),
  ggml_are_same_stride(a, b),
  ggml_are_same_layout(a, b),
  ggml_can_repeat(a, b)
)

define_alike("tensors", template = f(tensor), paste0("ggml_", c(
  "get_name", "set_input", "set_output", "nelements", "nbytes", "nrows", "n_dims", "element_size", "tensor_type",
  "tensor_shape", "tensor_nb", "is_transposed", "is_permuted", "is_contiguously_allocated",
  paste0("is_contiguous", c("", "_0", "_1", "_2", "_to_1", "_to_2", "_to_3", "_rows", "_channels"))
)))
