weights <- random(8, 5)
inputs <- list(random(8, 3), random(8, 3))

# A layer whose tensors have no memory yet.
layer <- function() {
  ctx <- ggml_init(8 * ggml_tensor_overhead() + ggml_graph_overhead(), no_alloc = TRUE)
  w <- ggml_set_name(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 8, 5), "w")
  x <- ggml_set_input(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 8, 3))
  product <- ggml_set_output(ggml_mul_mat(ctx, w, x))
  scaled <- ggml_scale(ctx, product, 2)
  y <- ggml_tanh_inplace(ctx, ggml_scale(ctx, scaled, -1))
  list(ctx = ctx, w = w, x = x, product = product, scaled = scaled, y = y, graph = ggml_build_forward_expand(ctx, y))
}

# Runs the layer on two inputs.
expect_layer <- function(net, run) {
  ggml_backend_tensor_set_data(net$w, weights)
  for (input in inputs) {
    ggml_backend_tensor_set_data(net$x, input)
    run()
    testthat::expect_equal(llamero_array(net$product), crossprod(weights, input), tolerance = 1e-5)
    testthat::expect_equal(llamero_array(net$y), tanh(-2 * crossprod(weights, input)), tolerance = 1e-5)
  }
}

devices <- lapply(seq_len(ggml_backend_dev_count()) - 1, ggml_backend_dev_get)

test_that("a context's tensors compute in a buffer of each device", {
  for (device in devices) {
    net <- layer()
    expect_error(ggml_get_f32(net$x), "no memory")
    backend <- ggml_backend_dev_init(device)
    buffer <- ggml_backend_alloc_ctx_tensors(net$ctx, backend)
    expect_identical(ggml_backend_buffer_is_host(buffer), ggml_backend_name(backend) == "CPU")
    expect_layer(net, function() expect_identical(ggml_backend_graph_compute(backend, net$graph), 0L))
    expect_identical(ggml_get_f32(net$scaled), 2 * ggml_get_f32(net$product))
    plan <- ggml_backend_graph_plan_create(backend, net$graph)
    expect_layer(net, function() ggml_backend_graph_plan_compute(backend, plan))
    ggml_backend_buffer_clear(buffer)
    expect_identical(ggml_get_f32(net$w), numeric(40))
  }
})

test_that("a graph allocator keeps only inputs and outputs", {
  for (device in devices) {
    net <- layer()
    allocator <- ggml_gallocr_new_buft(ggml_backend_dev_buffer_type(device))
    expect_identical(ggml_gallocr_get_buffer_size(allocator), 0)
    expect_true(ggml_gallocr_reserve(allocator, net$graph))
    expect_gte(ggml_gallocr_get_buffer_size(allocator), 2 * 60)
    expect_true(ggml_gallocr_alloc_graph(allocator, net$graph))
    expect_layer(net, function() ggml_backend_graph_compute(ggml_backend_dev_init(device), net$graph))
    expect_error(ggml_get_f32(net$scaled), "no memory")
  }
  net <- layer()
  ggml_gallocr_alloc_graph(ggml_gallocr_new(), net$graph)
  expect_layer(net, function() ggml_graph_compute(net$ctx, net$graph))
  expect_layer(net, function() ggml_graph_compute_with_ctx(net$ctx, net$graph, 3))
})

test_that("a scheduler splits a graph where it is pinned", {
  for (device in devices) {
    net <- layer()
    first <- ggml_backend_dev_init(device)
    sched <- ggml_backend_sched_new(list(first))
    expect_identical(ggml_backend_sched_get_n_backends(sched), 2L)
    expect_identical(ggml_backend_sched_get_backend(sched), first)
    expect_null(ggml_backend_sched_get_tensor_backend(sched, net$w))
    expect_true(ggml_backend_sched_reserve(sched, net$graph) && ggml_backend_sched_alloc_graph(sched, net$graph))
    expect_layer(net, function() ggml_backend_sched_graph_compute(sched, net$graph))
    expect_identical(c(ggml_backend_sched_get_n_splits(sched), ggml_backend_sched_get_n_copies(sched)), c(1L, 0L))
    expect_identical(ggml_backend_sched_get_tensor_backend(sched, net$y), first)

    cpu <- ggml_backend_sched_get_backend(sched, 1)
    ggml_backend_sched_set_tensor_backend(sched, net$w, first)
    ggml_backend_sched_set_tensor_backend(sched, net$scaled, cpu)
    expect_layer(net, function() ggml_backend_sched_graph_compute(sched, net$graph))
    expect_identical(ggml_backend_sched_get_tensor_backend(sched, net$scaled), cpu)
    expect_identical(ggml_backend_sched_get_n_splits(sched), 2L)
    expect_identical(ggml_backend_sched_get_n_copies(sched) > 0, ggml_backend_name(first) != "CPU")
    ggml_backend_sched_reset(sched)
    ggml_backend_sched_graph_compute(sched, net$graph)
    expect_identical(ggml_backend_sched_get_n_splits(sched), 1L)
  }
})

test_that("a graph is planned again when its results are given memory", {
  net <- layer()
  backend <- ggml_backend_cpu_init()
  ggml_gallocr_alloc_graph(ggml_gallocr_new(), net$graph)
  ggml_backend_alloc_ctx_tensors(net$ctx, backend)
  expect_layer(net, function() ggml_backend_graph_compute(backend, net$graph))
})

test_that("a graph lists its nodes", {
  net <- layer()
  expect_identical(ggml_graph_n_nodes(net$graph), 4L)
  expect_identical(ggml_graph_node(net$graph, 0), net$product)
  expect_identical(ggml_graph_node(net$graph, -1), net$y)
  expect_error(ggml_graph_node(net$graph, -5), "no node")
  expect_identical(ggml_graph_get_tensor(net$graph, "w"), net$w)
  expect_null(ggml_graph_get_tensor(net$graph, "missing"))
  expect_output(ggml_graph_print(net$graph), "3 mul_mat: tensor f32[5, 3] from 1, 2", fixed = TRUE)
  ggml_graph_dump_dot(net$graph, filename = path <- tempfile())
  expect_true("  n2 -> n3;" %in% readLines(path))
  copy <- ggml_graph_dup(ggml_init(), net$graph)
  ggml_graph_clear(net$graph)
  expect_identical(c(ggml_graph_n_nodes(net$graph), ggml_graph_n_nodes(copy)), c(0L, 4L))
  ggml_graph_cpy(copy, net$graph)
  expect_identical(ggml_graph_node(net$graph, -1), net$y)
})

test_that("a graph can have several roots, and an in-place op applies on each run", {
  ctx <- ggml_init()
  count <- ggml_new_f32(ctx, 1)
  other <- ggml_sqr(ctx, ggml_new_f32(ctx, 3))
  graph <- ggml_build_forward_expand(ctx, ggml_scale_inplace(ctx, count, 2))
  ggml_graph_expand(graph, other)
  for (run in 1:3) ggml_graph_compute(ctx, graph)
  expect_identical(c(ggml_get_f32(count), ggml_get_f32(other)), c(8, 9))
  expect_error(compute(ctx, ggml_add(ctx, ggml_neg_inplace(ctx, count), count)), "in-place op replaced it")
})

test_that("a graph can read a tensor and then overwrite it", {
  ctx <- ggml_init()
  state <- ggml_set_output(ggml_new_f32(ctx, 3))
  squared <- ggml_sqr(ctx, state)
  graph <- ggml_build_forward_expand(ctx, squared)
  ggml_graph_expand(graph, ggml_cpy(ctx, squared, state))
  for (run in 1:2) ggml_graph_compute(ctx, graph)
  expect_identical(ggml_get_f32(state), 81)
})

test_that("writes in place can be chained, but none is ever dropped", {
  ctx <- ggml_init()
  a <- llamero_tensor(ctx, c(2, 3))
  first <- ggml_sqr_inplace(ctx, a)
  graph <- ggml_build_forward_expand(ctx, first)
  ggml_graph_expand(graph, ggml_neg_inplace(ctx, first))
  ggml_graph_compute(ctx, graph)
  expect_identical(ggml_get_f32(a), c(-4, -9))
  ggml_graph_expand(graph, ggml_abs_inplace(ctx, a))
  expect_error(ggml_graph_compute(ctx, graph), "in-place op replaced it")
})

test_that("an op that a device lacks runs on the CPU, which is said once", {
  said <- character()
  note <- function(condition) {
    said <<- c(said, conditionMessage(condition))
    invokeRestart("muffleWarning")
  }
  for (device in devices) {
    ctx <- ggml_init(no_alloc = TRUE)
    x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 4)
    y <- ggml_pool_1d(ctx, ggml_scale(ctx, x, 2), GGML_OP_POOL_MAX, 2)
    backend <- ggml_backend_dev_init(device)
    ggml_backend_alloc_ctx_tensors(ctx, backend)
    ggml_set_f32(x, c(1, 5, 7, 2))
    for (run in 1:2) {
      withCallingHandlers(ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, y)), warning = note)
    }
    expect_identical(ggml_get_f32(y), c(10, 14))
  }
  expect_length(grep("the CPU computes", said), min(length(devices) - 1, 1))
})

test_that("devices, registries and threads", {
  cpu <- ggml_backend_dev_by_type(ggml_backend_device_type_cpu())
  expect_identical(ggml_backend_dev_by_name("cpu"), cpu)
  expect_identical(ggml_backend_get_device(ggml_backend_init_by_name("CPU")), cpu)
  expect_identical(ggml_backend_reg_dev_get(ggml_backend_reg_by_name("CPU"), 0), cpu)
  expect_identical(ggml_backend_dev_get_props(cpu)[c("name", "type")], list(name = "CPU", type = 0L))
  expect_null(ggml_backend_dev_get(length(devices)))
  expect_null(ggml_backend_init_by_name("abacus"))
  expect_true(ggml_backend_dev_supports_op(cpu, layer()$product))
  expect_true(ggml_backend_dev_supports_buft(cpu, ggml_backend_dev_buffer_type(cpu)))
  before <- ggml_get_n_threads()
  expect_identical(c(ggml_set_n_threads(3), ggml_get_n_threads()), c(3L, 3L))
  expect_output(expect_true(ggml_test()), "works")
  ggml_set_n_threads(before)
})

test_that("Vulkan's devices are among the others", {
  names <- vapply(devices, ggml_backend_dev_name, "")
  listed <- ggml_vulkan_list_devices()
  expect_length(listed, sum(startsWith(names, "Vulkan")))
  if (nzchar(Sys.getenv("LLAMERO_TEST_VULKAN"))) expect_true(ggml_vulkan_available())
  for (device in listed) {
    backend <- ggml_vulkan_init(device$index)
    expect_true(ggml_vulkan_is_backend(backend))
    expect_identical(ggml_vulkan_backend_name(backend), paste0("Vulkan", device$index))
    expect_lte(device$free_memory, device$total_memory)
  }
  expect_false(ggml_vulkan_is_backend(ggml_backend_cpu_init()))
  expect_error(ggml_vulkan_init(length(listed)), "Invalid device index")
})
