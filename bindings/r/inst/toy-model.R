# A model for examples and tests that needs no download. It recites the alphabet from the last letter of its prompt.

# Writes a GGUF file. Integers are stored as i32, doubles as f32, and arrays as f32 tensors.
write_gguf <- function(path, metadata, tensors) {
  word <- function(x) writeBin(x, raw(), size = 4, endian = "little")
  long <- function(x) word(as.vector(rbind(as.integer(x), 0L)))
  text <- function(x) c(long(nchar(x, "bytes")), charToRaw(x))
  padded <- function(bytes) c(bytes, raw(-length(bytes) %% 32))
  pair <- function(key, value) {
    type <- c(integer = 5L, double = 6L, logical = 7L, character = 8L)[[typeof(value)]]
    items <- switch(typeof(value), character = unlist(lapply(value, text)), logical = as.raw(value), word(value))
    c(text(key), if (length(value) == 1) word(type) else c(word(c(9L, type)), long(length(value))), items)
  }
  data <- lapply(tensors, function(x) padded(word(as.double(x))))
  entry <- function(name, x, offset) c(text(name), word(length(dim(x))), long(dim(x)), word(0L), long(offset))
  header <- c(
    charToRaw("GGUF"), word(3L), long(c(length(tensors), length(metadata))),
    unlist(Map(pair, names(metadata), metadata), use.names = FALSE),
    unlist(Map(entry, names(tensors), tensors, cumsum(lengths(data)) - lengths(data)), use.names = FALSE)
  )
  writeBin(c(padded(header), unlist(data, use.names = FALSE)), path)
  path
}

toy_model <- function(path = tempfile(fileext = ".gguf"), more_tensors = list()) {
  tokens <- c("<unk>", "<s>", "</s>", "\u2581", letters, sprintf("<0x%02X>", 0:255))
  metadata <- list(
    general.architecture = "llama",
    llama.context_length = 4096L,
    llama.embedding_length = 32L,
    llama.feed_forward_length = 32L,
    llama.block_count = 1L,
    llama.attention.head_count = 1L,
    llama.attention.layer_norm_rms_epsilon = 1e-5,
    tokenizer.ggml.model = "llama",
    tokenizer.ggml.tokens = tokens,
    tokenizer.ggml.scores = numeric(length(tokens)),
    tokenizer.ggml.token_type = rep(c(2L, 3L, 1L, 6L), c(1, 2, 27, 256)),
    tokenizer.ggml.bos_token_id = 1L,
    tokenizer.ggml.eos_token_id = 2L,
    tokenizer.ggml.add_space_prefix = FALSE,
    tokenizer.chat_template = "{% for message in messages %}{{ message.role }}: {{ message.content }}{% endfor %}"
  )
  # Each letter has a dimension, and all other tokens share the 27th. The block adds nothing.
  unit <- diag(32)
  embedding <- unit[, match(tokens, letters, nomatch = 27)]
  output <- cbind(5 * unit, 0)[, c(27, 1:26, 33)[match(tokens, c(letters, "</s>"), nomatch = 28)]]
  tensors <- list(token_embd.weight = embedding, output.weight = output, output_norm.weight = array(1, 32))
  tensors[sprintf("blk.0.%s_norm.weight", c("attn", "ffn"))] <- list(array(1, 32))
  matrices <- c("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
  tensors[sprintf("blk.0.%s.weight", matrices)] <- list(0 * unit)
  write_gguf(path, metadata, c(tensors, more_tensors))
}
