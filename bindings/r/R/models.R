# Language models.

load_options <- c("devices", "quantize", "batch_size", "key_type", "value_type", "parallel", "chat_template", "mmap")
reply_options <- c(
  "top_k", "top_p", "min_p", "typical_p", "repeat_penalty", "repeat_last_n", "presence_penalty",
  "frequency_penalty", "seed", "stop", "json_schema", "regex", "gbnf"
)

define(
  "models",
  llamero_free(m),
  llamero_info(m),
  llamero_tokenize(m, text, add_special = TRUE, parse_special = FALSE),
  llamero_detokenize(m, tokens)
)

llamero_model <- function(path_or_hub_name, threads = NULL, context = NULL, gpu_layers = "auto", ...) {
  args <- list(
    path_or_hub_name = expand_path(path_or_hub_name), threads = threads, context = context, gpu_layers = gpu_layers
  )
  run_job("load", c(args, check_options(list(...), load_options)))
}

llamero_generate <- function(m, prompt, max_tokens = NULL, temperature = NULL, ignore_end = FALSE, on_text = NULL,
                             ...) {
  args <- list(m = m, prompt = prompt, max_tokens = max_tokens, temperature = temperature, ignore_end = ignore_end)
  run_reply(args, list(...), on_text)
}

llamero_chat <- function(m, messages, max_tokens = NULL, temperature = NULL, ignore_end = FALSE, on_text = NULL,
                         ...) {
  args <- list(m = m, max_tokens = max_tokens, temperature = temperature, ignore_end = ignore_end)
  run_reply(c(args, as_turns(messages)), list(...), on_text)
}

llamero_stats <- function(m) run_job("stats", list(m = m))

llamero_embed <- function(m, texts, pooling = NULL, normalize = TRUE) {
  values <- run_job("embed", list(m = m, texts = texts, pooling = pooling, normalize = normalize))
  embeddings <- matrix(values, nrow = length(texts), byrow = TRUE)
  rownames(embeddings) <- names(texts)
  embeddings
}

llamero_save_state <- function(m, path = NULL) {
  run_job("save", list(m = m, path = if (!is.null(path)) expand_path(path)))
}

llamero_restore_state <- function(m, state) {
  invisible(run_job("restore", list(m = m, state = if (is.character(state)) expand_path(state) else state)))
}

# Starts a routine on a thread of its own, and waits for it. An interrupt or an error here cancels it.
run_job <- function(routine, args, on_text = NULL, call = sys.call(sys.parent())) {
  job <- list(job = invoke("models", routine, args, call))
  on.exit(invoke("jobs", "cancel_job", job))
  repeat {
    event <- invoke("jobs", "next_event", job, call)
    if (isTRUE(event$done)) break
    if (!is.null(event$text)) on_text(event$text)
    if (!is.null(event$note)) message(event$note)
    .Call(C_check_interrupt)
  }
  if (is.null(event$value)) invisible(NULL) else event$value
}

run_reply <- function(args, options, on_text, call = sys.call(sys.parent())) {
  if (!is.null(on_text) && !is.function(on_text)) stop(simpleError("`on_text` must be a function or NULL", call))
  options <- check_options(options, reply_options)
  # So that set.seed() repeats a reply.
  if (is.null(options[["seed"]])) options$seed <- sample.int(.Machine$integer.max, 1)
  run_job("reply", c(args, options, stream = !is.null(on_text)), on_text, call)
}

check_options <- function(options, known) {
  given <- if (is.null(names(options))) character(length(options)) else names(options)
  wrong <- given[!given %in% known | duplicated(given)]
  if (length(wrong) > 0) {
    stop(sprintf("unknown or repeated option \"%s\"; the options are %s", wrong[1], toString(known)), call. = FALSE)
  }
  options
}

# The roles and contents of a character vector named by role, a data frame, or a list of messages.
as_turns <- function(messages) {
  if (is.character(messages)) {
    roles <- if (is.null(names(messages))) character(length(messages)) else names(messages)
    return(list(role = replace(roles, roles == "", "user"), content = messages))
  }
  field <- function(name) {
    if (is.data.frame(messages)) return(as.character(messages[[name]]))
    vapply(messages, function(message) if (is.list(message)) as.character(message[[name]])[1] else NA_character_, "")
  }
  turns <- list(role = field("role"), content = field("content"))
  if (length(turns$role) == 0 || anyNA(unlist(turns))) {
    stop("`messages` must be text, or messages that each have a `role` and a `content`", call. = FALSE)
  }
  turns
}
