source(system.file("toy-model.R", package = "llamero"), local = TRUE)
set.seed(1)

random <- function(...) array(rnorm(prod(...)), c(...))

compute <- function(ctx, tensor) {
  ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, tensor))
  llamero_array(tensor)
}

# Makes a tensor of each array: i32 for integers, else f32.
as_tensors <- function(ctx, args) {
  lapply(args, function(x) {
    if (is.array(x)) llamero_tensor(ctx, x, if (is.integer(x)) GGML_TYPE_I32 else GGML_TYPE_F32) else x
  })
}

# Checks the shape and the values of an op's result. If it has an in-place form, that must leave them in its operand.
expect_op <- function(op, args, expected, tolerance = 1e-5) {
  shape <- c(if (is.null(dim(expected))) length(expected) else dim(expected), 1, 1, 1)[1:4]
  for (name in intersect(paste0("ggml_", op, c("", "_inplace")), getNamespaceExports("llamero"))) {
    ctx <- ggml_init(2^20)
    operands <- as_tensors(ctx, args)
    result <- do.call(name, c(ctx, operands))
    testthat::expect_equal(ggml_tensor_shape(result), shape, label = paste("the shape of", name))
    testthat::expect_equal(c(compute(ctx, result)), c(expected), tolerance = tolerance, label = name)
    kept <- if (endsWith(name, "_inplace") || op == "set_rows") expected else args[[1]]
    testthat::expect_equal(c(llamero_array(operands[[1]])), c(kept), tolerance = tolerance, label = paste(name, "a"))
  }
}

softmax <- function(x) exp(x - max(x)) / sum(exp(x - max(x)))

# Runs R code in a new process that has loaded the package, and returns its output.
rscript <- function(code, ..., output = TRUE) {
  script <- tempfile(fileext = ".R")
  writeLines(c(sprintf(".libPaths(%s)", deparse1(.libPaths())), "library(llamero)", deparse(code)), script)
  system2(file.path(R.home("bin"), "Rscript"), c("--vanilla", shQuote(script)), stdout = output, stderr = output, ...)
}
