# Contexts and their memory.

define(
  "contexts",
  ggml_init(mem_size = 16 * 1024 * 1024, no_alloc = FALSE),
  ggml_free(ctx),
  ggml_reset(ctx),
  ggml_set_no_alloc(ctx, no_alloc),
  ggml_get_no_alloc(ctx),
  ggml_get_mem_size(ctx),
  ggml_used_mem(ctx),
  ggml_get_max_tensor_size(ctx),
  ggml_tensor_num(ctx),
  ggml_get_first_tensor(ctx),
  ggml_get_next_tensor(ctx, tensor),
  ggml_tensor_overhead(),
  ggml_graph_overhead()
)

ggml_estimate_memory <- function(type = GGML_TYPE_F32, ne0, ne1 = 1, ne2 = 1, ne3 = 1) {
  values <- prod(vapply(list(ne0, ne1, ne2, ne3), check_sizes, 0))
  ceiling(values * ggml_type_sizef(type)) + ggml_tensor_overhead()
}

ggml_init_auto <- function(..., extra_mb = 10, type = GGML_TYPE_F32, no_alloc = FALSE) {
  values <- vapply(list(...), function(shape) prod(check_sizes(shape)), 0)
  bytes <- ceiling(values * ggml_type_sizef(type)) + ggml_tensor_overhead()
  ggml_init(sum(bytes) + check_sizes(extra_mb) * 2^20, no_alloc)
}

ggml_with_temp_ctx <- function(mem_size, expr) {
  scope <- new.env(parent = parent.frame())
  scope$ctx <- context <- ggml_init(mem_size)
  on.exit(ggml_free(context))
  eval(substitute(expr), scope)
}

ggml_print_mem_status <- function(ctx) {
  bytes <- c(total = ggml_get_mem_size(ctx), used = ggml_used_mem(ctx))
  bytes["free"] <- bytes[["total"]] - bytes[["used"]]
  writeLines(sprintf("%-6s %10.2f MB", c("Total:", "Used:", "Free:"), bytes / 2^20))
  invisible(as.list(bytes))
}

ggml_print_objects <- function(ctx) {
  writeLines(invoke("contexts", "describe_context", list(ctx = ctx)))
}
