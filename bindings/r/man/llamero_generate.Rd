\name{llamero_generate}
\alias{llamero_generate}
\alias{llamero_chat}
\alias{llamero_stats}
\title{Generate text}
\description{
\code{llamero_generate} continues a prompt, and \code{llamero_chat} gives the assistant's next turn. Pass the whole
text or conversation each time: the start that the model already holds is not computed again.

Ctrl-C, or an error in \code{on_text}, ends the reply and leaves the model usable.
}
\usage{
llamero_chat(m, messages, max_tokens = NULL, temperature = NULL, ignore_end = FALSE,
  on_text = NULL, ...)
llamero_generate(m, prompt, max_tokens = NULL, temperature = NULL, ignore_end = FALSE,
  on_text = NULL, ...)
llamero_stats(m)
}
\arguments{
  \item{m}{A model from \code{\link{llamero_model}}.}
  \item{prompt}{One string, in which the text of a control token is that token, or token ids.}
  \item{messages}{A character vector named by role, where no name means \code{"user"}; a data frame with the columns
    \code{role} and \code{content}; or a list of lists with those elements.}
  \item{max_tokens}{The most tokens to generate. By default the reply runs until the model ends it or the context is
    full.}
  \item{temperature}{At 0 the likeliest token is always taken. The default is the model's own, or 0.8.}
  \item{ignore_end}{Whether to ban the tokens with which the model ends its turn.}
  \item{on_text}{A function, such as \code{cat}, that gets each piece of text as it comes. Pieces that come
    faster than 30 a second are passed on in bursts.}
  \item{...}{Further options, by name. \code{top_k}, \code{top_p}, \code{min_p}, \code{typical_p},
    \code{repeat_penalty}, \code{repeat_last_n}, \code{presence_penalty} and \code{frequency_penalty} are
    llama.cpp's. \code{seed} is by default drawn from R's generator. \code{stop} holds strings that end the reply.
    One of \code{json_schema}, \code{regex} and \code{gbnf}, as a string, constrains it.}
}
\value{
The reply, as one string. \code{llamero_stats} describes the last reply, if there is one, in a list:
\code{finish_reason} (\code{"end_of_turn"}, \code{"length"}, \code{"stop"}, \code{"context_full"} or
\code{"cancelled"}),
\code{prompt_tokens}, \code{reused_tokens}, \code{generated_tokens}, \code{prompt_seconds} and
\code{generation_seconds}.
}
\examples{
# A toy that recites the alphabet, and needs no download.
source(system.file("toy-model.R", package = "llamero"))
m <- llamero_model(toy_model(), threads = 2, gpu_layers = 0)
llamero_generate(m, "abc", max_tokens = 5, on_text = print)
llamero_chat(m, c(system = "Recite.", user = "Go on from t"), stop = "y")
llamero_stats(m)$finish_reason
}
