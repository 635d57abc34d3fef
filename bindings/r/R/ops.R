# Ops. Each adds a tensor to a context, and computes nothing until a graph runs.

# Each name as an op, and as an op in place.
both <- function(...) paste0("ggml_", outer(c(...), c("", "_inplace"), paste0))

define_alike("ops", template = f(ctx, a), c(
  both("abs", "ceil", "dup", "elu", "exp", "floor", "gelu", "log", "neg", "relu", "round", "sigmoid", "silu"),
  both("soft_max", "softplus", "sqr", "sqrt", "tanh"),
  paste0("ggml_", c(
    "cos", "gelu_erf", "gelu_quick", "hardsigmoid", "hardswish", "sgn", "sin", "step", "trunc",
    "reglu", "geglu", "geglu_quick", "swiglu", "sum", "sum_rows", "mean", "argmax", "cont", "diag", "transpose"
  ))
))

define_alike("ops", template = f(ctx, a, b), c(
  both("add", "sub", "mul", "div"),
  paste0("ggml_", c(
    "add1", "reglu_split", "geglu_split", "swiglu_split", "mul_mat", "out_prod", "cpy", "get_rows", "repeat"
  ))
))

define_alike("ops", both("scale"), f(ctx, a, s))
define_alike("ops", both("clamp"), f(ctx, a, min_val, max_val))
define_alike("ops", both("norm", "rms_norm", "l2_norm"), f(ctx, a, eps = 1e-5))
define_alike("ops", both("group_norm"), f(ctx, a, n_groups, eps = 1e-5))
define_alike("ops", both("soft_max_ext"), f(ctx, a, mask = NULL, scale = 1, max_bias = 0))
define_alike("ops", c(both("diag_mask_inf"), "ggml_diag_mask_zero"), f(ctx, a, n_past))
define_alike("ops", both("rope"), f(ctx, a, b, n_dims, mode = 0L))
define_alike("ops", both("rope_ext"), f(
  ctx, a, b, c = NULL, n_dims, mode = 0L, n_ctx_orig = 0L, freq_base = 10000, freq_scale = 1,
  ext_factor = 0, attn_factor = 1, beta_fast = 32, beta_slow = 1
))
define_alike("ops", c("ggml_conv_2d", "ggml_conv_2d_direct"), f(
  ctx, a, b, s0 = 1L, s1 = 1L, p0 = 0L, p1 = 0L, d0 = 1L, d1 = 1L
))

define(
  "ops",
  ggml_scale_bias(ctx, a, s, b),
  ggml_leaky_relu(ctx, a, negative_slope = 0.01, inplace = FALSE),
  ggml_glu(ctx, a, op, swapped = FALSE),
  ggml_glu_split(ctx, a, b, op),
  ggml_argsort(ctx, a, order = GGML_SORT_ORDER_ASC),
  ggml_top_k(ctx, a, k),
  ggml_mul_mat_id(ctx, as, b, ids),
  ggml_flash_attn_ext(ctx, q, k, v, mask = NULL, scale, max_bias = 0, logit_softcap = 0),
  ggml_conv_1d(ctx, a, b, s0 = 1L, p0 = 0L, d0 = 1L),
  ggml_pool_1d(ctx, a, op, k0, s0 = k0, p0 = 0L),
  ggml_pool_2d(ctx, a, op, k0, k1, s0 = k0, s1 = k1, p0 = 0, p1 = 0),
  ggml_cast(ctx, a, type),
  ggml_cast_numeric(ctx, a, type),
  ggml_concat(ctx, a, b, dim = 0),
  ggml_pad(ctx, a, p0 = 0L, p1 = 0L, p2 = 0L, p3 = 0L),
  ggml_pad_ext(ctx, a, lp = c(0L, 0L, 0L, 0L), rp = c(0L, 0L, 0L, 0L)),
  ggml_set(ctx, a, b, nb1, nb2, nb3, offset),
  ggml_set_1d(ctx, a, b, offset),
  ggml_set_2d(ctx, a, b, nb1, offset),
  ggml_set_rows(ctx, a, b, c),
  ggml_permute(ctx, a, axis0, axis1, axis2, axis3),
  ggml_reshape_1d(ctx, a, ne0),
  ggml_reshape_2d(ctx, a, ne0, ne1),
  ggml_reshape_3d(ctx, a, ne0, ne1, ne2),
  ggml_reshape_4d(ctx, a, ne0, ne1, ne2, ne3),
  ggml_view_tensor(ctx, src),
  ggml_view_1d(ctx, a, ne0, offset = 0),
  ggml_view_2d(ctx, a, ne0, ne1, nb1, offset = 0),
  ggml_view_3d(ctx, a, ne0, ne1, ne2, nb1, nb2, offset = 0),
  ggml_view_4d(ctx, a, ne0, ne1, ne2, ne3, nb1, nb2, nb3, offset = 0)
)
