# Every op against base R. A tensor's rows are an array's columns.

x <- random(6, 4)
y <- random(6, 4)
gelu <- function(x) 0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
silu <- function(x) x * plogis(x)
relu <- function(x) pmax(x, 0)

test_that("functions of one value", {
  functions <- list(
    abs = abs, ceil = ceiling, cos = cos, exp = exp, floor = floor, sgn = sign, sin = sin, tanh = tanh, trunc = trunc,
    round = round, dup = identity, cont = identity, gelu = gelu, silu = silu, relu = relu, sigmoid = plogis,
    neg = function(x) -x,
    sqr = function(x) x^2,
    step = function(x) (x > 0) + 0,
    elu = function(x) ifelse(x > 0, x, expm1(x)),
    softplus = function(x) log1p(exp(x)),
    gelu_erf = function(x) x * pnorm(x),
    gelu_quick = function(x) x * plogis(1.702 * x),
    hardsigmoid = function(x) pmin(pmax(x / 6 + 0.5, 0), 1),
    hardswish = function(x) x * pmin(pmax(x / 6 + 0.5, 0), 1)
  )
  for (op in names(functions)) expect_op(op, list(3 * x), functions[[op]](3 * x))
  expect_op("log", list(abs(x)), log(abs(x)))
  expect_op("sqrt", list(abs(x)), sqrt(abs(x)))
  expect_op("round", list(array(c(-2.5, 0.5, 2.5))), c(-3, 1, 3))
  expect_op("scale", list(x, 2.5), 2.5 * x)
  expect_op("scale_bias", list(x, 2.5, -1), 2.5 * x - 1)
  expect_op("clamp", list(x, -0.5, 0.25), pmin(pmax(x, -0.5), 0.25))
  expect_op("leaky_relu", list(x), ifelse(x > 0, x, 0.01 * x))
})

test_that("arithmetic repeats the shorter operand", {
  operators <- list(add = `+`, sub = `-`, mul = `*`, div = `/`)
  for (op in names(operators)) {
    expect_op(op, list(x, y), operators[[op]](x, y))
    expect_op(op, list(x, array(y[, 1])), operators[[op]](x, y[, 1]))
  }
  expect_op("add1", list(x, array(2)), x + 2)
})

test_that("gated units", {
  gates <- list(reglu = relu, geglu = gelu, swiglu = silu)
  for (op in names(gates)) {
    expect_op(op, list(x), gates[[op]](x[1:3, ]) * x[4:6, ])
    expect_op(paste0(op, "_split"), list(x, y), gates[[op]](x) * y)
  }
  expect_op("geglu_quick", list(x), x[1:3, ] * plogis(1.702 * x[1:3, ]) * x[4:6, ])
  expect_op("glu", list(x, GGML_GLU_OP_SWIGLU, TRUE), silu(x[4:6, ]) * x[1:3, ])
  expect_op("glu_split", list(x, y, GGML_GLU_OP_GEGLU_ERF), x * pnorm(x) * y)
})

test_that("norms and reductions", {
  standardize <- function(v) (v - mean(v)) / sqrt(mean((v - mean(v))^2) + 1e-5)
  expect_op("norm", list(x), apply(x, 2, standardize))
  expect_op("rms_norm", list(x, 0.1), apply(x, 2, function(v) v / sqrt(mean(v^2) + 0.1)))
  expect_op("l2_norm", list(x), apply(x, 2, function(v) v / sqrt(sum(v^2))))
  image <- random(3, 2, 4)
  expect_op("group_norm", list(image, 2), array(apply(matrix(image, 12), 2, standardize), dim(image)))
  expect_op("sum", list(x), sum(x))
  expect_op("sum_rows", list(x), t(colSums(x)))
  expect_op("mean", list(x), t(colMeans(x)))
  expect_op("argmax", list(x), apply(x, 2, which.max) - 1)
  expect_op("argsort", list(x), apply(x, 2, order) - 1)
  expect_op("argsort", list(x, GGML_SORT_ORDER_DESC), apply(-x, 2, order) - 1)
  expect_op("top_k", list(x, 2), apply(-x, 2, order)[1:2, ] - 1)
})

test_that("products", {
  expect_op("mul_mat", list(x, y[, 1:3]), crossprod(x, y[, 1:3]))
  expect_op("out_prod", list(x, y[1:5, ]), tcrossprod(x, y[1:5, ]))
  experts <- random(6, 5, 3)
  chosen <- c(2L, 0L, 1L, 2L)
  routed <- sapply(1:4, function(token) crossprod(experts[, , chosen[token] + 1], x[, token]))
  expect_op("mul_mat_id", list(experts, array(x, c(6, 1, 4)), t(chosen)), array(routed, c(5, 1, 4)))
})

test_that("convolution and pooling", {
  signal <- random(9, 2)
  kernel <- random(3, 2, 4)
  padded <- rbind(0, signal, 0)
  at <- function(position, filter) sum(padded[2 * position - 1 + c(0, 2, 4), ] * kernel[, , filter])
  expect_op("conv_1d", list(kernel, signal, 2, 1, 2), outer(1:4, 1:4, Vectorize(at)))

  image <- random(7, 5, 2)
  kernel <- random(3, 2, 2)
  at <- function(i, j) sum(image[2 * i - 1 + 0:2, j + c(0, 2), ] * kernel)
  for (op in c("conv_2d", "conv_2d_direct")) {
    expect_op(op, list(kernel, image, s0 = 2, d1 = 2), outer(1:3, 1:3, Vectorize(at)))
  }

  expect_op("pool_1d", list(x, GGML_OP_POOL_MAX, 2), pmax(x[c(1, 3, 5), ], x[c(2, 4, 6), ]))
  expect_op("pool_1d", list(array(c(2, 4, 6, 8)), GGML_OP_POOL_AVG, 2, p0 = 1), c(2, 5, 8))
  at <- function(i, j) mean(x[3 * i - 2:0, j + 0:1])
  expect_op("pool_2d", list(x, GGML_OP_POOL_AVG, 3, 2, s1 = 1), outer(1:2, 1:3, Vectorize(at)))
})

test_that("softmax, masks and ALiBi", {
  expect_op("soft_max", list(x), apply(x, 2, softmax))
  expect_op("soft_max_ext", list(x, y, 0.5), apply(0.5 * x + y, 2, softmax))
  expect_op("diag_mask_inf", list(x, 1), ifelse(row(x) > col(x) + 1, -Inf, x))
  expect_op("diag_mask_zero", list(x, 0), ifelse(row(x) > col(x), 0, x))
  scores <- random(6, 4, 6)
  slopes <- 2^-c(2, 4, 6, 8, 1, 3)
  expect_op("soft_max_ext", list(scores, y, 1, 8), apply(scores + outer(y, slopes), 2:3, softmax))
})

test_that("attention shares key heads, and caps its scores", {
  q <- random(8, 3, 4)
  k <- random(8, 5, 2)
  v <- random(6, 5, 2)
  mask <- random(5, 3)
  attend <- function(cap, slopes = rep(1, 4)) {
    one <- function(head, token) {
      shared <- (head + 1) %/% 2
      v[, , shared] %*% softmax(cap(0.4 * crossprod(k[, , shared], q[, token, head])) + slopes[head] * mask[, token])
    }
    array(mapply(one, rep(1:4, 3), rep(1:3, each = 4)), c(6, 4, 3))
  }
  expect_op("flash_attn_ext", list(q, k, v, mask, 0.4), attend(identity))
  expect_op("flash_attn_ext", list(q, k, v, mask, 0.4, 8, 2), attend(function(s) 2 * tanh(s / 2), 4^-(1:4)))
})

test_that("RoPE turns pairs as complex numbers", {
  heads <- random(10, 2, 3)
  positions <- array(c(0L, 3L, 17L))
  turn <- function(real, imaginary, frequencies, magnitude = 1) {
    for (token in 1:3) {
      pairs <- complex(real = heads[real, , token], imaginary = heads[imaginary, , token])
      pairs <- pairs * magnitude * exp(1i * positions[token] * frequencies)
      heads[real, , token] <- Re(pairs)
      heads[imaginary, , token] <- Im(pairs)
    }
    heads
  }
  plain <- 10^-(0:3)
  expect_op("rope", list(heads, positions, 8), turn(c(1, 3, 5, 7), c(2, 4, 6, 8), plain))
  expect_op("rope", list(heads, positions, 8, GGML_ROPE_TYPE_NEOX), turn(1:4, 5:8, plain))
  linear <- list(heads, positions, array(c(1, 2, 4, 8)), 8, 2, freq_base = 16, freq_scale = 0.5, attn_factor = 3)
  expect_op("rope_ext", linear, turn(1:4, 5:8, 0.5 * 4^-(0:3), 3))
  # In 4,096 positions, pair 1.3 would turn 32 times and pair 2.8 once, so YaRN's ramp runs from pair 1 to pair 3.
  yarn <- list(heads, positions, NULL, 8, 2, 4096, freq_scale = 0.25, ext_factor = 1)
  expect_op("rope_ext", yarn, turn(1:4, 5:8, plain * c(1, 1, 0.625, 0.25), 1 + 0.1 * log(4)))
})

test_that("moving values", {
  expect_op("get_rows", list(x, array(c(3L, 0L, 3L))), x[, c(4, 1, 4)])
  expect_op("set_rows", list(x, y[, 1:2], array(c(3L, 0L))), cbind(y[, 2], x[, 2:3], y[, 1]))
  expect_op("concat", list(x, y), rbind(x, y))
  expect_op("concat", list(x, y, 1), cbind(x, y))
  expect_op("repeat", list(x, random(12, 8)), x[c(1:6, 1:6), c(1:4, 1:4)])
  expect_op("pad", list(x, 1, 2), cbind(rbind(x, 0), 0, 0))
  expect_op("pad_ext", list(x, c(1, 0, 0, 0), c(0, 1, 0, 0)), cbind(rbind(0, x), 0))
  expect_op("diag", list(array(x[, 1])), diag(x[, 1]))
  for (op in c("cast", "cast_numeric")) expect_op(op, list(3 * x, GGML_TYPE_I32), trunc(3 * x))
  expect_op("set_1d", list(x, array(c(7, 8)), 4), replace(x, 2:3, 7:8))
  expect_op("set_2d", list(x, y[1:2, 1:2], 24, 4), replace(x, c(2, 3, 8, 9), y[1:2, 1:2]))
  expect_op("set", list(x, y[1:2, 1:2], 48, 96, 96, 0), replace(x, c(1, 2, 13, 14), y[1:2, 1:2]))
})

test_that("views", {
  block <- random(2, 3, 4, 5)
  expect_op("transpose", list(x), t(x))
  expect_op("view_tensor", list(x), x)
  expect_op("permute", list(block, 2, 0, 3, 1), aperm(block, c(2, 4, 1, 3)))
  for (shape in list(24, c(8, 3), c(2, 4, 3), c(2, 2, 3, 2))) {
    expect_op(sprintf("reshape_%dd", length(shape)), c(list(x), shape), array(x, shape))
  }
  expect_op("view_1d", list(x, 5, 8), x[3:7])
  expect_op("view_2d", list(x, 2, 3, 24, 28), x[2:3, 2:4])
  expect_op("view_3d", list(block, 2, 2, 2, 8, 24, 8), block[, 2:3, 1:2, 1])
  expect_op("view_4d", list(block, 2, 2, 3, 2, 8, 24, 96, 96), block[, 1:2, 1:3, 2:3])
})

test_that("a write through a view reaches its parent", {
  ctx <- ggml_init()
  parent <- llamero_tensor(ctx, x)
  compute(ctx, ggml_cpy(ctx, llamero_tensor(ctx, 1:6), ggml_view_1d(ctx, parent, 6, 24)))
  compute(ctx, ggml_leaky_relu(ctx, ggml_view_1d(ctx, parent, 6), 0.5, inplace = TRUE))
  expect_equal(llamero_array(parent), cbind(pmax(x[, 1], x[, 1] / 2), 1:6, x[, 3:4]), tolerance = 1e-6)
})
