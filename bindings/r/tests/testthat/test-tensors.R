test_that("a context counts its memory, and refuses what does not fit", {
  ctx <- ggml_init(2^16)
  expect_identical(c(ggml_get_mem_size(ctx), ggml_used_mem(ctx)), c(2^16, 0))
  a <- ggml_new_tensor_1d(ctx, ne0 = 1000)
  b <- ggml_new_tensor(ctx, GGML_TYPE_F16, 2, c(3, 5, 7))
  expect_true(ggml_used_mem(ctx) >= 4030 && ggml_used_mem(ctx) <= 4030 + 2 * ggml_tensor_overhead())
  expect_identical(ggml_get_max_tensor_size(ctx), 4000)
  expect_identical(ggml_tensor_num(ctx), 2L)
  expect_identical(ggml_get_first_tensor(ctx), a)
  expect_identical(ggml_get_next_tensor(ctx, a), b)
  expect_null(ggml_get_next_tensor(ctx, b))
  expect_output(ggml_print_objects(ctx), "f16[3, 5]", fixed = TRUE)
  expect_output(expect_named(ggml_print_mem_status(ctx), c("total", "used", "free")), "0.06 MB")
  expect_error(ggml_new_tensor_1d(ctx, ne0 = 2^14), "Not enough memory")
  ggml_reset(ctx)
  expect_identical(ggml_used_mem(ctx), 0)
  expect_error(ggml_get_f32(a), "reset")
})

test_that("estimates are enough", {
  ctx <- ggml_init_auto(c(33, 7), 5, extra_mb = 0)
  expect_identical(ggml_nelements(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 33, 7)), 231)
  expect_identical(ggml_nelements(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 5)), 5)
  expect_error(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 100), "Not enough memory")
  expect_error(ggml_get_f32(ggml_with_temp_ctx(1024, ggml_new_f32(ctx, 1))), "ended with its context")
})

test_that("a tensor describes itself with ggmlR's types", {
  ctx <- ggml_init()
  a <- ggml_new_tensor_3d(ctx, GGML_TYPE_Q8_0, 64, 3, 2)
  expect_identical(ggml_tensor_shape(a), c(64, 3, 2, 1))
  expect_identical(ggml_tensor_nb(a), c(34, 68, 204, 408))
  expect_identical(c(ggml_nelements(a), ggml_nbytes(a), ggml_nrows(a), ggml_element_size(a)), c(384, 408, 6, 34))
  expect_identical(c(ggml_n_dims(a), ggml_tensor_type(a)), c(3L, 8L))
  expect_null(ggml_get_name(a))
  expect_identical(ggml_get_name(ggml_set_name(a, "weights")), "weights")
  expect_true(ggml_are_same_layout(a, ggml_dup_tensor(ctx, a)))
})

test_that("layouts", {
  ctx <- ggml_init()
  a <- ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 4, 3, 2)
  rows <- ggml_view_3d(ctx, a, 2, 3, 2, 16, 48)
  sheets <- ggml_view_3d(ctx, a, 4, 2, 2, 16, 48)
  channels <- ggml_permute(ctx, a, 2, 0, 1, 3)
  ask <- function(question) vapply(list(a, rows, sheets, ggml_transpose(ctx, a), channels), question, NA) + 0
  expect_equal(ask(ggml_is_contiguous), c(1, 0, 0, 0, 0))
  expect_equal(ask(ggml_is_contiguous_1), c(1, 1, 0, 0, 0))
  expect_equal(ask(ggml_is_contiguous_2), c(1, 1, 1, 0, 0))
  expect_equal(ask(ggml_is_contiguous_to_2), c(1, 0, 1, 0, 0))
  expect_equal(ask(ggml_is_contiguous_rows), c(1, 1, 1, 0, 0))
  expect_equal(ask(ggml_is_contiguous_channels), c(0, 0, 0, 0, 1))
  expect_equal(ask(ggml_is_contiguously_allocated), c(1, 0, 0, 1, 1))
  expect_equal(ask(ggml_is_transposed), c(0, 0, 0, 1, 0))
  expect_equal(ask(ggml_is_permuted), c(0, 0, 0, 1, 1))
  expect_equal(ask(function(b) ggml_can_repeat(b, a)), c(1, 1, 0, 0, 0))
  expect_equal(ask(function(b) ggml_are_same_shape(b, a)), c(1, 0, 0, 0, 0))
  expect_identical(ggml_nbytes(rows), 88)
})

test_that("values go in and come out", {
  ctx <- ggml_init()
  for (type in c(GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_F64, GGML_TYPE_I64)) {
    expect_identical(llamero_array(llamero_tensor(ctx, matrix(-2:3, 2), type)), matrix(-2:3 + 0, 2))
  }
  for (type in c(GGML_TYPE_I8, GGML_TYPE_I16, GGML_TYPE_I32)) {
    expect_identical(llamero_array(llamero_tensor(ctx, array(-4:3, c(2, 2, 2)), type)), array(-4:3, c(2, 2, 2)))
  }
  expect_identical(ggml_get_f32(llamero_tensor(ctx, c(pi, NaN, -Inf), GGML_TYPE_F64)), c(pi, NaN, -Inf))
  expect_identical(ggml_get_i32(ggml_new_i32(ctx, 2^24 + 1)), 16777217L)
  expect_error(llamero_tensor(ctx, 128, GGML_TYPE_I8), "cannot hold 128")
  expect_error(llamero_tensor(ctx, c(1, NA)), "NA")

  a <- llamero_tensor(ctx, matrix(1:6, 3))
  expect_error(ggml_set_f32(a, 1:5), "does not match")
  expect_error(ggml_get_i32(a), "must be I32")
  ggml_set_f32_nd(a, 1, 1, value = 50)
  expect_identical(ggml_get_f32_nd(ggml_transpose(ctx, a), 1, 1), 50)
  expect_error(ggml_get_f32_nd(a, 3), "no value at")
  ggml_backend_tensor_set_data(a, c(20, 30), offset = 4)
  expect_identical(ggml_backend_tensor_get_data(a, 8, 3), c(30, 4, 50))
  expect_error(ggml_backend_tensor_set_data(a, 1:2, offset = 20))
  expect_identical(ggml_backend_tensor_get_and_sync(NULL, a, 4, 4), writeBin(20, raw(), size = 4))
  b <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 6)
  ggml_tensor_copy(b, a)
  ggml_tensor_set_f32_scalar(a, 2)
  expect_identical(ggml_cpu_mul(a, b), 2 * c(1, 20, 30, 4, 50, 6))
  ggml_set_zero(b)
  expect_identical(ggml_cpu_add(a, b), rep(2, 6))
})

test_that("the asynchronous transfers move bytes, and I64 stays exact or says so", {
  ctx <- ggml_init(no_alloc = TRUE)
  backend <- ggml_backend_cpu_init()
  a <- llamero_tensor(ctx, -2^53, GGML_TYPE_I64)
  expect_identical(ggml_backend_tensor_get_data(a), -2^53)
  expect_error(ggml_backend_tensor_set_data(a, 0.5), "whole numbers")
  ggml_backend_tensor_set_async(backend, a, c(256L, 16777216L))
  expect_warning(expect_identical(ggml_backend_tensor_get_data(a), 2^56 + 256), "rounded")
  expect_identical(writeBin(ggml_backend_tensor_get_async(backend, a, 1, 2), raw()), c(as.raw(1), raw(7)))
  ggml_backend_tensor_set_async(backend, a, pi)
  expect_identical(ggml_backend_tensor_get_async(backend, a, size = 8), pi)
})

test_that("a batch moves whole or not at all", {
  ctx <- ggml_init()
  tensors <- list(a = llamero_tensor(ctx, 1:3), b = llamero_tensor(ctx, 4:6), i = ggml_new_i32(ctx, 0))
  llamero_set_n(tensors, list(c(20, 30), 40, 7), offsets = c(4, 0, 0))
  expect_error(llamero_set_n(tensors, list(0, 0, 1:2)), class = "llamero_error")
  llamero_copy_n(tensors[c("a", "b")], tensors[c("b", "a")])
  expect_identical(llamero_get_n(tensors), list(a = c(40, 5, 6), b = c(1, 20, 30), i = 7L))
  expect_identical(llamero_get_n(tensors[1:2], c(4, 8), 1), list(a = 5, b = 30))
  expect_identical(llamero_get_n(list()), list())
})

test_that("each type constant names its type", {
  for (constant in grep("^GGML_TYPE_", getNamespaceExports("llamero"), value = TRUE)) {
    expect_identical(paste0("GGML_TYPE_", toupper(ggml_type_name(get(constant)))), constant)
  }
  expected <- list(type_name = "q4_K", type_size = 144L, block_size = 256L, is_quantized = TRUE)
  expect_identical(ggml_quant_block_info(GGML_TYPE_Q4_K), expected)
  expect_identical(ggml_type_sizef(GGML_TYPE_Q4_0), 18 / 32)
  expect_identical(ggml_ftype_to_ggml_type(7), GGML_TYPE_Q8_0)
})

test_that("Q8_0 blocks are a half-precision scale and 32 bytes", {
  codes <- c(127L, -15:15)
  block <- c(as.raw(c(0x00, 0x38)), writeBin(codes, raw(), size = 1))
  expect_identical(ggml_quantize_chunk(GGML_TYPE_Q8_0, codes / 2, 1, 32), block)
  expect_identical(dequantize_row_q8_0(block, 32), codes / 2)
  expect_error(dequantize_row_q8_0(block, 64), "too short")
  expect_error(quantize_q8_0(1:33, 1, 33), "multiples of 32")
  ctx <- ggml_init()
  weights <- ggml_new_tensor_1d(ctx, GGML_TYPE_Q8_0, 32)
  ggml_backend_tensor_set_data(weights, block)
  expect_identical(ggml_get_f32_nd(weights, 2), -7)
})

test_that("quantizing errs by less than one step of its grid", {
  values <- runif(512, -1, 1)
  for (type in llamero:::written_types) {
    step <- 2 / 2^as.integer(sub("\\D*(\\d).*", "\\1", type))
    quantize <- get(paste0("quantize_", type))
    plain <- get(sprintf("quantize_row_%s_ref", type))(values, 512)
    for (bytes in list(plain, quantize(values, 2, 256), quantize(values, 2, 256, runif(256, 1, 2)))) {
      expect_lt(sqrt(mean((get(paste0("dequantize_row_", type))(bytes, 512) - values)^2)), step / 2, label = type)
    }
  }
})

test_that("a GGUF file reads back as it was written", {
  metadata <- list(count = 3L, rate = 0.5, flag = TRUE, name = "caf\u00e9", words = c("a", "b"), ids = 1:3)
  weights <- matrix(1:6 / 4, 2)
  path <- write_gguf(tempfile(), metadata, list(w = weights, v = array(1:3, c(3, 1))))
  for (file in list(gguf_load(path), gguf_load_raw(readBin(path, "raw", 1e4)))) {
    expect_identical(file[c("version", "n_tensors", "n_kv")], list(version = 3L, n_tensors = 2L, n_kv = 6L))
    expect_identical(gguf_metadata(file), metadata)
    expect_identical(gguf_tensor_names(file), c("w", "v"))
    expect_identical(gguf_tensor_info(file, "w"), list(name = "w", shape = 2:3, type = "f32", size_bytes = 24))
    expect_identical(gguf_tensor_ne(file, "v"), 3L)
    expect_identical(gguf_tensor_data(file, "w"), weights)
    expect_error(gguf_tensor_data(file, "missing"), "not found")
    expect_output(print(file), "2 tensors")
    gguf_free(file)
    expect_error(gguf_metadata(file), "freed")
  }
  expect_error(gguf_tensor_data(gguf_load(path, meta_only = TRUE), "w"), "meta_only")
  expect_error(gguf_load_raw(readBin(path, "raw", 60)), class = "llamero_error")
})
