test_that("freeing twice and in any order is harmless, and use after it is an error", {
  frees <- list(
    ctx = ggml_free, backend = ggml_backend_free, buffer = ggml_backend_buffer_free, sched = ggml_backend_sched_free
  )
  orders <- Filter(function(order) !anyDuplicated(order), asplit(as.matrix(expand.grid(1:4, 1:4, 1:4, 1:4)), 1))
  for (order in orders) {
    held <- list(ctx = ggml_init(no_alloc = TRUE), backend = ggml_backend_cpu_init())
    y <- ggml_exp(held$ctx, ggml_new_tensor_1d(held$ctx, GGML_TYPE_F32, 2))
    graph <- ggml_build_forward_expand(held$ctx, y)
    held$buffer <- ggml_backend_alloc_ctx_tensors(held$ctx, held$backend)
    held$sched <- ggml_backend_sched_new(list(held$backend))
    ggml_backend_sched_graph_compute(held$sched, graph)
    for (done in seq_along(order)) {
      for (time in 1:2) frees[[order[done]]](held[[order[done]]])
      expect_error(ggml_backend_sched_graph_compute(held$sched, graph), "freed|ended")
      has_memory <- !any(names(frees)[order[1:done]] %in% c("ctx", "buffer"))
      if (has_memory) expect_identical(ggml_get_f32(y), c(1, 1)) else expect_error(ggml_get_f32(y), "ended")
    }
  }
})

test_that("what depends on a freed context cannot be used", {
  weights <- ggml_init()
  ctx <- ggml_init()
  a <- llamero_tensor(weights, 1:4)
  view <- ggml_view_1d(ctx, a, 2)
  graph <- ggml_build_forward_expand(ctx, ggml_sqr(ctx, a))
  ggml_graph_compute(ctx, graph)
  ggml_free(weights)
  expect_error(ggml_get_f32(view), "ended with its context")
  expect_error(ggml_graph_compute(ctx, graph), "ended with its context")
})

test_that("a joined buffer frees its parts", {
  ctx <- ggml_init(no_alloc = TRUE)
  parts <- lapply(c(64, 128), function(len) {
    ggml_new_tensor_1d(ctx, GGML_TYPE_F32, len)
    ggml_backend_alloc_ctx_tensors(ctx, ggml_backend_cpu_init())
  })
  joined <- ggml_backend_multi_buffer_alloc_buffer(parts)
  expect_identical(ggml_backend_buffer_get_size(joined), 768)
  ggml_backend_multi_buffer_set_usage(joined, ggml_backend_buffer_usage_weights())
  expect_identical(ggml_backend_buffer_get_usage(parts[[2]]), ggml_backend_buffer_usage_weights())
  ggml_backend_buffer_free(joined)
  expect_error(ggml_backend_buffer_name(parts[[1]]), "freed")
})

test_that("the collector takes nothing that is still in use", {
  a <- llamero_tensor(ggml_init(), 1:3)
  same <- ggml_set_name(a, "a")
  rm(same)
  gc()
  expect_identical(ggml_get_f32(a), c(1, 2, 3))
})

test_that("the collector releases memory", {
  skip_if_not(file.exists("/proc/self/statm"), "only Linux reports a process's size here")
  pages <- function() scan("/proc/self/statm", quiet = TRUE)[1]
  gc()
  before <- pages()
  for (round in 1:8) ggml_new_f32(ggml_init(2^28), 1)
  taken <- pages() - before
  gc()
  expect_lt(pages() - before, taken / 8)
})

test_that("results survive a collection at every allocation", {
  ctx <- ggml_init()
  file <- gguf_load(write_gguf(tempfile(), list(a = c("b", "c"), d = 1L), list(w = array(1))))
  on.exit(gctorture(FALSE))
  gctorture(TRUE)
  tensor <- ggml_new_f32(ctx, 2)
  results <- list(gguf_metadata(file), llamero_get_n(list(tensor, tensor)))
  gctorture(FALSE)
  expect_identical(results, list(list(a = c("b", "c"), d = 1L), list(2, 2)))
})

test_that("a long chain of ops is computed and collected without recursion", {
  ctx <- ggml_init()
  one <- total <- ggml_new_f32(ctx, 1)
  for (step in 1:30000) total <- ggml_add(ctx, total, one)
  expect_identical(c(compute(ctx, total)), 30001)
  rm(ctx)
  gc()
  rm(total)
  gc()
  expect_identical(ggml_get_f32(one), 1)
})

test_that("a panic is an error, and so is a vector that cannot be allocated", {
  expect_error(llamero:::invoke("panic", "on purpose", list()), "panicked.*on purpose")
  expect_error(ggml_set_f32(ggml_new_f32(ggml_init(), 1), 1:1e15), "allocate")
})

test_that("a forked child makes its own handles, and is refused its parent's", {
  skip_on_os("windows")
  ctx <- ggml_init()
  square <- function(ctx, value) c(compute(ctx, ggml_sqr(ctx, ggml_new_f32(ctx, value))))
  square(ctx, 1)
  model <- llamero_model(toy_model(), threads = 2, gpu_layers = 0)
  results <- parallel::mclapply(2:3, mc.cores = 2, function(value) {
    model <<- NULL
    gc()
    own <- llamero_model(toy_model(), threads = 2, gpu_layers = 0)
    list(square(ggml_init(), value), llamero_generate(own, "x"), tryCatch(square(ctx, 1), error = conditionMessage))
  })
  expect_identical(results[[2]][1:2], list(9, "yz"))
  expect_match(results[[1]][[3]], "another R process")
  expect_identical(llamero_generate(model, "x"), "yz")
})
