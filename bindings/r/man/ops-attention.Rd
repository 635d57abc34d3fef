\name{ops-attention}
\alias{ops-attention}
\alias{GGML_ROPE_TYPE_NEOX}
\alias{GGML_ROPE_TYPE_NORM}
\alias{ggml_diag_mask_inf}
\alias{ggml_diag_mask_inf_inplace}
\alias{ggml_diag_mask_zero}
\alias{ggml_flash_attn_ext}
\alias{ggml_rope}
\alias{ggml_rope_ext}
\alias{ggml_rope_ext_inplace}
\alias{ggml_rope_inplace}
\alias{ggml_soft_max}
\alias{ggml_soft_max_ext}
\alias{ggml_soft_max_ext_inplace}
\alias{ggml_soft_max_inplace}
\title{Softmax, attention and RoPE}
\description{
\code{ggml_soft_max_ext} is the softmax of each row of \code{a * scale + mask}. The \code{diag_mask} functions keep
the first \code{n_past + i + 1} values of row \code{i}. RoPE turns pairs of values in \code{[width, heads, tokens]}
by their token's position.

An \code{_inplace} form writes its result over \code{a}. From then on a graph must use that result, and not \code{a}.
}
\usage{
GGML_ROPE_TYPE_NEOX
GGML_ROPE_TYPE_NORM
ggml_diag_mask_inf(ctx, a, n_past)
ggml_diag_mask_inf_inplace(ctx, a, n_past)
ggml_diag_mask_zero(ctx, a, n_past)
ggml_flash_attn_ext(ctx, q, k, v, mask = NULL, scale, max_bias = 0, logit_softcap = 0)
ggml_rope(ctx, a, b, n_dims, mode = 0L)
ggml_rope_ext(ctx, a, b, c = NULL, n_dims, mode = 0L, n_ctx_orig = 0L,
  freq_base = 10000, freq_scale = 1, ext_factor = 0, attn_factor = 1, beta_fast = 32,
  beta_slow = 1)
ggml_rope_ext_inplace(ctx, a, b, c = NULL, n_dims, mode = 0L, n_ctx_orig = 0L,
  freq_base = 10000, freq_scale = 1, ext_factor = 0, attn_factor = 1, beta_fast = 32,
  beta_slow = 1)
ggml_rope_inplace(ctx, a, b, n_dims, mode = 0L)
ggml_soft_max(ctx, a)
ggml_soft_max_ext(ctx, a, mask = NULL, scale = 1, max_bias = 0)
ggml_soft_max_ext_inplace(ctx, a, mask = NULL, scale = 1, max_bias = 0)
ggml_soft_max_inplace(ctx, a)
}
\arguments{
  \item{ctx}{A context.}
  \item{a}{A tensor.}
  \item{mask}{A tensor to add to the scores, \code{[cells, tokens]}, or \code{NULL}.}
  \item{scale}{The scores' factor.}
  \item{max_bias}{ALiBi's largest bias, or 0 for none. It scales the mask for each head.}
  \item{logit_softcap}{A bound that the scores approach smoothly, or 0 for none.}
  \item{n_past}{The tokens before the first row's.}
  \item{q, k, v}{Queries, \code{[width, tokens, heads]}, and keys and values, \code{[width, cells, kv_heads]}. The
    result is \code{[width, heads, tokens]}. All scores are held in memory.}
  \item{b}{The I32 positions.}
  \item{c}{A divisor for each frequency, or \code{NULL}.}
  \item{n_dims}{How many values of each head are turned.}
  \item{mode}{\code{GGML_ROPE_TYPE_NORM} pairs neighbours, and \code{GGML_ROPE_TYPE_NEOX} the two halves.}
  \item{freq_base, freq_scale, attn_factor}{The frequencies' base and factor, and the result's factor.}
  \item{ext_factor, n_ctx_orig, beta_fast, beta_slow}{YaRN's strength, the trained context, and the turns between
    which it blends.}
}
\value{
A tensor of \code{ctx}. It has values once a \link[=graphs]{graph} that contains it has been computed.
}
\examples{
ctx <- ggml_init()
scores <- llamero_tensor(ctx, matrix(0, 3, 3))
y <- ggml_soft_max(ctx, ggml_diag_mask_inf(ctx, scores, 0))
ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
llamero_array(y)
ggml_free(ctx)
}
