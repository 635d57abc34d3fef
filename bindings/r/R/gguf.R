# Reading GGUF files.

gguf_load <- function(path, meta_only = FALSE) {
  check_flag(meta_only)
  path <- normalizePath(expand_path(path), mustWork = TRUE)
  if (dir.exists(path)) stop("`path` is a folder, not a GGUF file")
  opened <- invoke("gguf", "open", list(path = path))
  version <- readBin(path, "integer", 2, size = 4, endian = "little")[2]
  fields <- list(
    ptr = opened$ptr, path = path, version = version,
    n_tensors = opened$n_tensors, n_kv = opened$n_kv, meta_only = meta_only
  )
  structure(fields, class = "gguf")
}

gguf_load_raw <- function(raw, meta_only = FALSE) {
  if (!is.raw(raw)) stop("Expected a raw vector")
  # The library reads files. This one stays readable for as long as it is open.
  path <- tempfile(fileext = ".gguf")
  on.exit(unlink(path))
  writeBin(raw, path)
  x <- gguf_load(path, meta_only)
  x$path <- NA_character_
  x
}

gguf_metadata <- function(x) on_gguf("metadata", x)

gguf_tensor_names <- function(x) on_gguf("names", x)

gguf_tensor_ne <- function(x, name) on_gguf("info", x, name)$shape

gguf_tensor_info <- function(x, name) {
  info <- on_gguf("info", x, name)
  if (x$meta_only) info$shape <- NA_integer_
  info
}

gguf_tensor_data <- function(x, name) {
  shape <- gguf_tensor_ne(x, name)
  if (x$meta_only) stop("with meta_only=TRUE, tensor data not available; use gguf_load(path, meta_only=FALSE)")
  array(as.double(on_gguf("data", x, name)), shape)
}

gguf_free <- function(x) on_gguf("free", x)

print.gguf <- function(x, ...) {
  cat("GGUF file: ", if (is.na(x$path)) "in memory" else basename(x$path), if (x$meta_only) " (meta_only)", sep = "")
  cat(sprintf("\nVersion %d, with %d tensors and %d keys\n", x$version, x$n_tensors, x$n_kv))
  invisible(x)
}

on_gguf <- function(routine, x, name = NULL, call = sys.call(sys.parent())) {
  if (!inherits(x, "gguf")) stop(simpleError("Expected a gguf object", call))
  invoke("gguf", routine, list(x = x$ptr, name = name), call)
}
