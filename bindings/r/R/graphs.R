# Graphs, the graph allocator and the scheduler.

define(
  "graphs",
  ggml_build_forward_expand(ctx, tensor),
  ggml_graph_expand(graph, tensor),
  ggml_graph_dup(ctx, graph, force_grads = FALSE),
  ggml_graph_cpy(src, dst),
  ggml_graph_clear(graph),
  ggml_graph_n_nodes(graph),
  ggml_graph_node(graph, i),
  ggml_graph_get_tensor(graph, name),
  ggml_graph_compute(ctx, graph),
  ggml_graph_compute_with_ctx(ctx, graph, n_threads = 0L),
  ggml_backend_graph_compute(backend, graph),
  ggml_backend_graph_compute_async(backend, graph),
  ggml_backend_graph_plan_create(backend, graph),
  ggml_backend_graph_plan_compute(backend, plan),
  ggml_backend_graph_plan_free(backend, plan)
)

define(
  "schedulers",
  ggml_gallocr_new(),
  ggml_gallocr_new_buft(buft),
  ggml_gallocr_free(galloc),
  ggml_gallocr_reserve(galloc, graph),
  ggml_gallocr_alloc_graph(galloc, graph),
  ggml_gallocr_get_buffer_size(galloc, buffer_id = 0L),
  ggml_backend_sched_new(backends, parallel = TRUE, graph_size = 2048),
  ggml_backend_sched_free(sched),
  ggml_backend_sched_reserve(sched, graph),
  ggml_backend_sched_alloc_graph(sched, graph),
  ggml_backend_sched_graph_compute(sched, graph),
  ggml_backend_sched_graph_compute_async(sched, graph),
  ggml_backend_sched_synchronize(sched),
  ggml_backend_sched_reset(sched),
  ggml_backend_sched_get_n_backends(sched),
  ggml_backend_sched_get_backend(sched, index = 0L),
  ggml_backend_sched_get_n_splits(sched),
  ggml_backend_sched_get_n_copies(sched),
  ggml_backend_sched_set_tensor_backend(sched, tensor, backend),
  ggml_backend_sched_get_tensor_backend(sched, tensor)
)

ggml_graph_print <- function(graph) {
  members <- invoke("graphs", "describe_graph", list(graph = graph))
  for (number in seq_along(members)) {
    sources <- members[[number]]$sources
    cat(number, " ", members[[number]]$label, if (length(sources)) " from ", toString(sources), "\n", sep = "")
  }
}

ggml_graph_dump_dot <- function(graph, leafs = NULL, filename) {
  if (!is.null(leafs)) ggml_graph_n_nodes(leafs)
  members <- invoke("graphs", "describe_graph", list(graph = graph))
  statements <- lapply(seq_along(members), function(number) {
    label <- encodeString(members[[number]]$label, quote = "\"")
    c(sprintf("  n%d [label = %s];", number, label), sprintf("  n%d -> n%d;", members[[number]]$sources, number))
  })
  writeLines(c("digraph G {", unlist(statements), "}"), expand_path(filename))
}
