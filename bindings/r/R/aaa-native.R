# Calling the Rust library. This file sorts first, since the others use define() as they are read.

# Runs a native routine, and raises its warnings and its error. NULL comes back invisibly.
invoke <- function(module, routine, args, call = sys.call(sys.parent())) {
  outcome <- .Call(C_invoke, module, routine, as_utf8(args))
  for (text in outcome$warnings) warning(simpleWarning(text, call))
  if (!is.null(outcome$error)) stop(errorCondition(outcome$error, class = "llamero_error", call = call))
  if (is.null(outcome$value)) invisible(NULL) else outcome$value
}

# Makes a function for each signature. It passes its arguments, by name, to the routine of the same name.
define <- function(module, ..., signatures = as.list(substitute(list(...)))[-1]) {
  namespace <- topenv()
  for (signature in signatures) {
    name <- as.character(signature[[1]])
    parameters <- as.list(signature)[-1]
    labels <- if (is.null(names(parameters))) character(length(parameters)) else names(parameters)
    required <- labels == ""
    labels[required] <- vapply(parameters[required], as.character, "")
    parameters[required] <- alist(no_default = ) # nolint: spaces_inside_linter.
    args <- lapply(labels, as.name)
    names(parameters) <- names(args) <- labels
    body <- call("invoke", module, name, as.call(c(quote(list), args)))
    assign(name, as.function(c(parameters, body), namespace), namespace)
  }
}

# Defines one function for each name, all with the arguments of `template`.
define_alike <- function(module, names, template) {
  template <- substitute(template)
  define(module, signatures = lapply(names, function(name) replace(template, 1, list(as.name(name)))))
}

# Text with no declared encoding is taken as UTF-8 if it is valid as that, which also serves the C locale.
# A factor is its labels, not their codes.
as_utf8 <- function(args) {
  for (index in which(vapply(args, function(arg) is.character(arg) || is.factor(arg), NA))) {
    text <- as.character(as.vector(args[[index]]))
    latin1 <- Encoding(text) == "latin1"
    text[latin1] <- enc2utf8(text[latin1])
    native <- !validUTF8(text)
    text[native] <- iconv(text[native], "", "UTF-8")
    if (anyNA(text[native])) stop(sprintf("`%s` is not valid text in its encoding", names(args)[index]), call. = FALSE)
    args[[index]] <- text
  }
  args
}

expand_path <- function(path) {
  if (!is.character(path) || length(path) != 1 || is.na(path) || !nzchar(path)) {
    stop(sprintf("`%s` must be one string", deparse(substitute(path))), call. = FALSE)
  }
  path.expand(path)
}

check_flag <- function(flag) {
  if (!isTRUE(flag) && !isFALSE(flag)) {
    stop(sprintf("`%s` must be TRUE or FALSE", deparse(substitute(flag))), call. = FALSE)
  }
}

check_sizes <- function(sizes) {
  if (!is.numeric(sizes) || length(sizes) == 0 || !all(is.finite(sizes) & sizes >= 0)) {
    stop("a size must be a number that is not NA or negative", call. = FALSE)
  }
  sizes
}
