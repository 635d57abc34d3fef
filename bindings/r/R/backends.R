# Back ends, their buffers, and threads.

define(
  "backends",
  ggml_backend_cpu_init(),
  ggml_backend_cpu_set_n_threads(backend, n_threads),
  ggml_backend_free(backend),
  ggml_backend_name(backend),
  ggml_backend_get_device(backend),
  ggml_backend_synchronize(backend),
  ggml_backend_buft_name(buft),
  ggml_backend_buft_get_alignment(buft),
  ggml_backend_buft_get_max_size(buft),
  ggml_backend_buft_is_host(buft),
  ggml_vulkan_free(backend),
  ggml_vulkan_is_backend(backend),
  ggml_vulkan_backend_name(backend),
  ggml_set_n_threads(n_threads),
  ggml_get_n_threads(),
  ggml_time_init(),
  ggml_time_ms(),
  ggml_time_us()
)

define(
  "buffers",
  ggml_backend_alloc_ctx_tensors(ctx, backend),
  ggml_backend_buffer_free(buffer),
  ggml_backend_buffer_name(buffer),
  ggml_backend_buffer_get_size(buffer),
  ggml_backend_buffer_is_host(buffer),
  ggml_backend_buffer_clear(buffer, value = 0L),
  ggml_backend_buffer_reset(buffer),
  ggml_backend_buffer_get_usage(buffer),
  ggml_backend_buffer_set_usage(buffer, usage),
  ggml_backend_buffer_is_multi_buffer(buffer),
  ggml_backend_multi_buffer_alloc_buffer(buffers),
  ggml_backend_multi_buffer_set_usage(buffer, usage)
)

# There is one kind of thread here.
ggml_set_omp_threads <- function(n) {
  ggml_set_n_threads(n)
  invisible(NULL)
}

ggml_version <- function() unname(getNamespaceVersion("llamero"))

ggml_is_available <- function() "llamero" %in% names(getLoadedDLLs())

ggml_test <- function() {
  ctx <- ggml_init(4096)
  on.exit(ggml_free(ctx))
  total <- ggml_sum(ctx, llamero_tensor(ctx, 1:4))
  ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, total))
  works <- ggml_get_f32(total) == 10
  cat("llamero", ggml_version(), if (works) "works\n" else "computes wrongly\n")
  works
}
