\name{gguf}
\alias{gguf}
\alias{gguf_free}
\alias{gguf_load}
\alias{gguf_load_raw}
\alias{gguf_metadata}
\alias{gguf_tensor_data}
\alias{gguf_tensor_info}
\alias{gguf_tensor_names}
\alias{gguf_tensor_ne}
\alias{print.gguf}
\title{Read GGUF files}
\description{
Opens a GGUF file, or any shard of one. A tensor's data is read when it is asked for.
}
\usage{
gguf_free(x)
gguf_load(path, meta_only = FALSE)
gguf_load_raw(raw, meta_only = FALSE)
gguf_metadata(x)
gguf_tensor_data(x, name)
gguf_tensor_info(x, name)
gguf_tensor_names(x)
gguf_tensor_ne(x, name)
\method{print}{gguf}(x, ...)
}
\arguments{
  \item{path}{A file.}
  \item{raw}{A file's bytes.}
  \item{meta_only}{Whether to leave the tensors' data out of reach.}
  \item{x}{A \code{gguf} object.}
  \item{name}{A tensor's name.}
  \item{...}{Ignored.}
}
\value{
Loading gives a \code{gguf} object, with \code{version}, \code{n_tensors} and \code{n_kv}. The metadata is a named
list. \code{gguf_tensor_info} gives \code{name}, \code{shape}, \code{type} and \code{size_bytes};
\code{gguf_tensor_ne} the shape; and \code{gguf_tensor_data} an array of doubles.
}
\examples{
source(system.file("toy-model.R", package = "llamero"))
file <- gguf_load(toy_model())
file
gguf_metadata(file)$general.architecture
gguf_tensor_data(file, "token_embd.weight")[1:3, 5:7]
gguf_free(file)
}
