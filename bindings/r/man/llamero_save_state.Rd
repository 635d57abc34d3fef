\name{llamero_save_state}
\alias{llamero_save_state}
\alias{llamero_restore_state}
\title{Save and restore what a model has read}
\description{
Saves the state behind the model's last prompt and reply. After a restore, a prompt that starts with those tokens
computes only the rest. Any model with the same weights and cache type can restore it.
}
\usage{
llamero_restore_state(m, state)
llamero_save_state(m, path = NULL)
}
\arguments{
  \item{m}{A model from \code{\link{llamero_model}}.}
  \item{path}{A file to write, or \code{NULL} to save in memory. Only a state file or an empty file is replaced.}
  \item{state}{A state in memory, or the path of a state file.}
}
\value{
\code{llamero_save_state} returns a handle, or \code{NULL} if it wrote a file. \code{llamero_restore_state} returns
the restored token ids, invisibly.
}
\examples{
# A toy that recites the alphabet, and needs no download.
source(system.file("toy-model.R", package = "llamero"))
m <- llamero_model(toy_model(), threads = 2, gpu_layers = 0)
llamero_generate(m, "a long preamble ", max_tokens = 0)
state <- llamero_save_state(m)
llamero_generate(m, "x")
llamero_restore_state(m, state)
llamero_generate(m, "a long preamble u")
llamero_stats(m)$reused_tokens
}
