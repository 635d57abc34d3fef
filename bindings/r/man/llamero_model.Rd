\name{llamero_model}
\alias{llamero_model}
\alias{llamero_free}
\alias{llamero_info}
\title{Load a language model}
\description{
Loads a model, with room for one conversation. Ctrl-C stops the wait, and a download then resumes on the next try.
}
\usage{
llamero_free(m)
llamero_info(m)
llamero_model(path_or_hub_name, threads = NULL, context = NULL, gpu_layers = "auto",
  ...)
}
\arguments{
  \item{m}{A model from \code{\link{llamero_model}}.}
  \item{path_or_hub_name}{A GGUF file, a safetensors folder, or \code{OWNER/REPO} or \code{OWNER/REPO:QUANT} on the
    Hugging Face hub.}
  \item{threads}{The CPU's threads. The default is one for each core.}
  \item{context}{The most tokens that the model holds. The default is its trained length, reduced with a warning if
    memory is short.}
  \item{gpu_layers}{The layers to put on GPUs: a number, \code{"all"} or \code{"auto"}.}
  \item{...}{Further options, by name: \code{devices}, the names of the GPUs to use; \code{quantize}, a type such as
    \code{"q8_0"} to convert floating-point weights to; \code{batch_size}, the most tokens in one pass;
    \code{key_type} and \code{value_type}, the \code{GGML_TYPE_*} of the cache; \code{parallel}, the texts that are embedded
    together, 1 by default; \code{chat_template}, Jinja source in place of the model's; and \code{mmap}, \code{FALSE}
    to read the weights instead of mapping them.}
}
\value{
\code{llamero_model} returns a handle. \code{llamero_info} returns a list of \code{architecture}, \code{parameters},
\code{size_bytes}, \code{vocabulary_size}, \code{trained_context}, \code{context}, \code{threads} and
\code{gpu_layers}.
}
\examples{
# A toy that recites the alphabet, and needs no download.
source(system.file("toy-model.R", package = "llamero"))
m <- llamero_model(toy_model(), threads = 2, gpu_layers = 0)
str(llamero_info(m))
llamero_free(m)

\dontrun{
m <- llamero_model("HuggingFaceTB/SmolLM2-135M-Instruct")
llamero_chat(m, "What is the capital of France?")
}
}
