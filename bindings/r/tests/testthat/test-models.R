# The toy model's answers follow from how it is built: it continues the alphabet, and ends its turn after z.

path <- toy_model()
toy <- llamero_model(path, threads = 2, context = 256, gpu_layers = 0)

test_that("a reply streams, and says why it ended", {
  pieces <- character()
  expect_identical(llamero_generate(toy, "abu", on_text = function(piece) pieces <<- c(pieces, piece)), "vwxyz")
  expect_identical(pieces, c("v", "w", "x", "y", "z"))
  expect_identical(llamero_stats(toy)[1:2], list(finish_reason = "end_of_turn", prompt_tokens = 4L))
  expect_identical(llamero_generate(toy, llamero_tokenize(toy, "abu"), max_tokens = 2), "vw")
  expect_identical(llamero_stats(toy)[c(1, 3)], list(finish_reason = "length", reused_tokens = 3L))
  expect_identical(llamero_generate(toy, "a", stop = c("q", "ef")), "bcd")
  expect_identical(llamero_generate(toy, factor("w")), "xyz")
  expect_identical(llamero_generate(toy, "a", regex = "bcX"), "bcX")
  llamero_generate(toy, "y", max_tokens = 10, ignore_end = TRUE)
  expect_identical(llamero_stats(toy)$generated_tokens, 10L)
  expect_error(llamero_generate(toy, "a", top_q = 1), "top_q")
  expect_error(llamero_generate(toy, strrep("a", 300)), "context")
})

test_that("set.seed() and `seed` repeat a reply", {
  babble <- function(...) llamero_generate(toy, "a", 20, 100, TRUE, top_p = 1, min_p = 0, ...)
  set.seed(5)
  first <- babble()
  expect_false(identical(babble(), first))
  set.seed(5)
  expect_identical(babble(), first)
  expect_identical(babble(seed = 7), babble(seed = 7))
})

test_that("chat takes a vector, a list or a data frame", {
  forms <- list(
    c(system = "a", "w"),
    list(list(role = "system", content = "a"), list(role = "user", content = "w")),
    data.frame(role = c("system", "user"), content = c("a", "w"), stringsAsFactors = TRUE)
  )
  for (messages in forms) {
    expect_identical(llamero_chat(toy, messages), "xyz")
    expect_match(llamero_detokenize(toy, llamero_restore_state(toy, llamero_save_state(toy))), "^system: auser: w")
  }
})

test_that("text may be in any encoding", {
  text <- "b\u00e9"
  expected <- c(5L, 30L + 0xc3L, 30L + 0xa9L)
  for (same in list(text, iconv(text, "UTF-8", "latin1"), rawToChar(charToRaw(text)))) {
    expect_identical(llamero_tokenize(toy, same, add_special = FALSE), expected)
  }
  expect_identical(llamero_detokenize(toy, expected), text)
  skip_if_not(l10n_info()$`UTF-8`, "in this locale the byte may be text")
  expect_error(llamero_tokenize(toy, rawToChar(as.raw(0xe9))), "not valid text")
})

test_that("embeddings are the rows of a matrix", {
  expected <- matrix(0, 2, 32, dimnames = list(c("one", "two"), NULL))
  expected["one", c(1, 27)] <- 1 / sqrt(2)
  expected["two", c(2, 27)] <- c(2, 1) / sqrt(5)
  expect_equal(llamero_embed(toy, c(one = "a", two = "bb")), expected, tolerance = 1e-5)
  expect_equal(llamero_embed(toy, "ac", "last", normalize = FALSE)[1, 3], 1 / sqrt(1 / 32 + 1e-5), tolerance = 1e-5)
  llamero_generate(toy, strrep("z", 250))
  many <- llamero_embed(toy, strrep(letters, 200), "last")
  expect_equal(many, diag(1, 26, 32), tolerance = 1e-5)
})

test_that("state is saved in memory or in a file, with ~ expanded", {
  home <- Sys.getenv("HOME")
  on.exit(Sys.setenv(HOME = home))
  Sys.setenv(HOME = tempdir())
  llamero_generate(toy, "state", max_tokens = 0)
  for (state in list(llamero_save_state(toy), c(llamero_save_state(toy, "~/toy.state"), "~/toy.state"))) {
    other <- llamero_model(file.path("~", basename(path)), gpu_layers = 0)
    expect_identical(llamero_restore_state(other, state), llamero_tokenize(toy, "state"))
    expect_identical(llamero_generate(other, "statew"), "xyz")
    expect_identical(llamero_stats(other)$reused_tokens, 6L)
  }
  expect_error(llamero_restore_state(toy, path), class = "llamero_error")
})

test_that("the library's warnings are R's", {
  expect_warning(llamero_model(toy_model(more_tensors = list(blk.0.stray = array(1))), gpu_layers = 0), "stray")
  expect_warning(llamero_generate(toy, "a", ignore_end = TRUE), "context is full")
})

test_that("a callback may fail, use the model, or free it", {
  model <- llamero_model(path, gpu_layers = 0)
  expect_error(llamero_generate(model, "a", on_text = function(piece) stop("enough")), "enough")
  expect_identical(llamero_generate(model, "y", on_text = function(piece) llamero_generate(model, "a")), "z")
  expect_identical(llamero_generate(model, "w", on_text = function(piece) llamero_free(model)), "xyz")
  expect_error(llamero_info(model), "freed")
  expect_error(llamero_model("missing/model.gguf"), "model.gguf")
})

# The tests below need a real model: SmolLM2-135M-Instruct, by its hub name or its path.
real_model <- function() {
  name <- Sys.getenv("LLAMERO_TEST_MODEL")
  testthat::skip_if(!nzchar(name), "LLAMERO_TEST_MODEL names no model")
  name
}

test_that("a real model answers, follows a schema, and embeds", {
  model <- suppressMessages(llamero_model(real_model(), context = 256, gpu_layers = 0))
  question <- "What is the capital of France?"
  expect_match(llamero_chat(model, question, max_tokens = 12, temperature = 0), "Paris")
  expect_match(llamero_chat(model, question, json_schema = '{"enum": ["Paris", "Rome"]}'), '^"(Paris|Rome)"$')
  similar <- tcrossprod(llamero_embed(model, c("The cat sat on the mat.", "A cat lay on the rug.", "x = y + 3;")))
  expect_gt(similar[1, 2], similar[1, 3])
})

test_that("SIGINT stops a reply, and the model goes on working", {
  skip_on_os("windows")
  files <- list(started = tempfile(), result = tempfile(), log = tempfile())
  rscript(wait = FALSE, output = files$log, bquote({
    publish <- function(value, path) {
      saveRDS(value, paste0(path, ".part"))
      file.rename(paste0(path, ".part"), path)
    }
    model <- llamero_model(.(real_model()), context = 4096, gpu_layers = 0)
    caught <- tryCatch(interrupt = function(condition) "interrupt", {
      publish(Sys.getpid(), .(files$started))
      llamero_generate(model, "Once upon a time", max_tokens = 4000, ignore_end = TRUE)
    })
    reason <- llamero_stats(model)$finish_reason
    publish(list(caught, reason, llamero_generate(model, "1, 2, 3,", 2, temperature = 0)), .(files$result))
  }))
  await <- function(path) {
    for (tenth in 1:1200) if (file.exists(path)) return(readRDS(path)) else Sys.sleep(0.1)
    stop("the child did not answer: ", toString(readLines(files$log)))
  }
  child <- await(files$started)
  Sys.sleep(1)
  tools::pskill(child, tools::SIGINT)
  expect_identical(await(files$result), list("interrupt", "cancelled", " 4"))
})
