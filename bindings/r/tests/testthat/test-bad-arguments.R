# Each exported function is called with good arguments, and then with each of them spoiled in each way.

model_path <- toy_model()

# Good arguments by name. They are made when first asked for, so each call can have its own.
good_arguments <- function(name) {
  good <- list2env(list(
    type = 0, mem_size = 4096, no_alloc = TRUE, n_threads = 2, n = 2, name = "CPU", index = 0, usage = 1, ftype = 1,
    n_dims = 2, ne = c(2, 2), ne0 = 4, ne1 = 1, ne2 = 1, ne3 = 1, nb1 = 16, nb2 = 16, nb3 = 16, offset = 0,
    axis0 = 1, axis1 = 0, axis2 = 2, axis3 = 3, i = 0, i0 = 0, value = 1, data = 1:4, values = list(1), size = 4,
    s = 2, scale = 1, min_val = 0, max_val = 1, n_groups = 1, n_past = 0, op = 0, k0 = 1, k1 = 1, expr = 1,
    src_data = numeric(256), n_rows = 1, nrows = 1, n_per_row = 256, n_elements = 256, raw_data = raw(512),
    prompt = "x", text = "x", texts = "x", messages = "x", tokens = 5, x = 1:4, filename = tempfile(),
    path = model_path, path_or_hub_name = model_path, raw = readBin(model_path, "raw", 1e6)
  ))
  ctx <- good$ctx <- ggml_init(2^16)
  tensor <- function() llamero_tensor(ctx, 1:4, if (grepl("i32", name)) GGML_TYPE_I32 else GGML_TYPE_F32)
  for (role in c("tensor", "a", "b", "q", "k", "v", "as", "src", "dst")) good[[role]] <- tensor()
  good$tensors <- good$from <- list(good$a)
  good$to <- list(good$b)
  good$ids <- ggml_new_i32(ctx, 0)
  good$graph <- ggml_build_forward_expand(ctx, ggml_dup(ctx, good$a))
  backend <- good$backend <- good$backend_src <- good$backend_dst <- ggml_backend_cpu_init()
  good$backends <- list(backend)
  good$device <- ggml_backend_dev_by_name("CPU")
  unallocated <- function() {
    ctx <- ggml_init(2^16, no_alloc = TRUE)
    ggml_new_tensor_1d(ctx, ne0 = 4)
    ctx
  }
  delayedAssign("buffer", ggml_backend_alloc_ctx_tensors(unallocated(), backend), assign.env = good)
  delayedAssign("buffers", list(good$buffer), assign.env = good)
  delayedAssign("buft", ggml_backend_dev_buffer_type(good$device), assign.env = good)
  delayedAssign("galloc", ggml_gallocr_new(), assign.env = good)
  delayedAssign("sched", ggml_backend_sched_new(list(backend)), assign.env = good)
  delayedAssign("plan", ggml_backend_graph_plan_create(backend, good$graph), assign.env = good)
  delayedAssign("reg", ggml_backend_reg_get(0), assign.env = good)
  delayedAssign("m", llamero_model(model_path, threads = 1, gpu_layers = 0), assign.env = good)
  delayedAssign("state", llamero_save_state(good$m), assign.env = good)
  exceptions <- alist(
    "^gguf_" = list(x = gguf_load(model_path), name = "output.weight"),
    "add1" = list(b = ggml_new_f32(ctx, 1)),
    "get_rows|rope" = list(b = good$ids),
    "set_rows" = list(c = good$ids),
    "scale_bias" = list(b = 1),
    "top_k" = list(k = 1),
    "supports_op" = list(op = good$a),
    "graph_cpy" = list(src = good$graph, dst = good$graph),
    "quantize_chunk" = list(src = numeric(256)),
    "alloc_ctx" = list(ctx = unallocated())
  )
  for (pattern in names(exceptions)) if (grepl(pattern, name)) list2env(eval(exceptions[[pattern]]), good)
  required <- vapply(formals(name), function(default) identical(as.character(default), ""), NA)
  mget(setdiff(as.character(names(which(required))), "..."), good)
}

freed <- ggml_init(0)
ggml_free(freed)
spoiled <- list(
  "NA" = NA,
  "a missing number" = NA_real_,
  "a missing string" = NA_character_,
  "a negative number" = -1,
  "a function" = identity,
  "a list" = list(list()),
  "another kind of handle" = llamero:::invoke("models", "load", list(path_or_hub_name = "", gpu_layers = 0)),
  "a foreign pointer" = llamero:::C_invoke$address,
  "a deserialized handle" = unserialize(serialize(ggml_init(0), NULL)),
  "a freed handle" = freed,
  "NULL" = NULL,
  "nothing" = numeric(),
  "text" = "text",
  "a huge number" = 2^52,
  "infinity" = Inf,
  "NaN" = NaN
)

# Whether a spoiled value may be accepted. It still must not crash or panic.
is_tolerable <- function(name, parameter, how, good) {
  signed <- c(
    "value", "data", "x", "s", "b", "scale", "min_val", "negative_slope", "i", "temperature", "logit_softcap",
    "ext_factor", "attn_factor", "beta_fast", "beta_slow", "no_alloc", "inplace", "swapped", "parallel",
    "ignore_end", "normalize", "add_special", "parse_special"
  )
  is_optional <- is.null(formals(name)[[parameter]]) | endsWith(name, "_and_sync")
  if (parameter == "expr" || paste(parameter, how) == "on_text a function") return(TRUE)
  if (how == "NULL" && is_optional) return(TRUE)
  if (how %in% c("a deserialized handle", "a freed handle")) return(endsWith(name, "_free"))
  if (typeof(good) == "externalptr") return(FALSE)
  how %in% tail(names(spoiled), 5) | (how == "a negative number" & parameter %in% signed)
}

test_that("every function refuses bad arguments with an error", {
  directory <- setwd(tempdir())
  threads <- ggml_get_n_threads()
  on.exit(setwd(directory))
  on.exit(ggml_set_n_threads(threads), add = TRUE)
  functions <- Filter(function(name) is.function(get(name)), sort(getNamespaceExports("llamero")))
  if (!ggml_vulkan_available()) functions <- grep("vulkan_(init|device_[dm])", functions, value = TRUE, invert = TRUE)
  outcome <- function(name, args) {
    tryCatch(list(suppressWarnings(do.call(name, args))), error = conditionMessage)
  }
  for (name in functions) {
    problems <- character()
    capture.output({
      good <- good_arguments(name)
      if (is.character(failure <- outcome(name, good))) problems <- paste("good arguments:", failure)
      for (parameter in setdiff(names(formals(name)), "...")) {
        good <- good_arguments(name)
        for (how in names(spoiled)) {
          failure <- outcome(name, replace(good, parameter, spoiled[how]))
          is_right <- if (is.character(failure)) {
            !grepl("panicked|no native routine", failure)
          } else {
            is_tolerable(name, parameter, how, good[[parameter]])
          }
          if (!is_right) problems <- c(problems, paste(parameter, how))
        }
      }
    })
    expect_identical(problems, character(), label = paste("the problems of", name))
  }
})
