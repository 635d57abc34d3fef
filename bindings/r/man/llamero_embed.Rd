\name{llamero_embed}
\alias{llamero_embed}
\alias{llamero_detokenize}
\alias{llamero_tokenize}
\title{Tokens and embeddings}
\description{
Turns text into token ids and back, and texts into vectors. Text may be in UTF-8, Latin-1 or the locale's encoding.
}
\usage{
llamero_detokenize(m, tokens)
llamero_embed(m, texts, pooling = NULL, normalize = TRUE)
llamero_tokenize(m, text, add_special = TRUE, parse_special = FALSE)
}
\arguments{
  \item{m}{A model from \code{\link{llamero_model}}.}
  \item{texts}{A character vector.}
  \item{pooling}{How the tokens' states become one vector: \code{"mean"}, \code{"first"}, \code{"last"}, or
    \code{NULL} for the model's own way, else the mean.}
  \item{normalize}{Whether to scale each embedding to length 1.}
  \item{text}{One string.}
  \item{add_special}{Whether to add the tokens that the model expects around a text.}
  \item{parse_special}{Whether the text of a control token is that token.}
  \item{tokens}{Token ids, which count from 0.}
}
\value{
\code{llamero_embed} returns a matrix with a row for each text, \code{llamero_tokenize} integers, and
\code{llamero_detokenize} a string without control tokens.
}
\examples{
# A toy that recites the alphabet, and needs no download.
source(system.file("toy-model.R", package = "llamero"))
m <- llamero_model(toy_model(), threads = 2, gpu_layers = 0)
llamero_detokenize(m, print(llamero_tokenize(m, "abc")))
tcrossprod(llamero_embed(m, c(cat = "cat", act = "act", dog = "dog")))
}
