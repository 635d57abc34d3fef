\name{types}
\alias{types}
\alias{GGML_TYPE_BF16}
\alias{GGML_TYPE_F16}
\alias{GGML_TYPE_F32}
\alias{GGML_TYPE_F64}
\alias{GGML_TYPE_I16}
\alias{GGML_TYPE_I32}
\alias{GGML_TYPE_I64}
\alias{GGML_TYPE_I8}
\alias{GGML_TYPE_IQ1_M}
\alias{GGML_TYPE_IQ1_S}
\alias{GGML_TYPE_IQ2_S}
\alias{GGML_TYPE_IQ2_XS}
\alias{GGML_TYPE_IQ2_XXS}
\alias{GGML_TYPE_IQ3_S}
\alias{GGML_TYPE_IQ3_XXS}
\alias{GGML_TYPE_IQ4_NL}
\alias{GGML_TYPE_IQ4_XS}
\alias{GGML_TYPE_MXFP4}
\alias{GGML_TYPE_NVFP4}
\alias{GGML_TYPE_Q2_K}
\alias{GGML_TYPE_Q3_K}
\alias{GGML_TYPE_Q4_0}
\alias{GGML_TYPE_Q4_1}
\alias{GGML_TYPE_Q4_K}
\alias{GGML_TYPE_Q5_0}
\alias{GGML_TYPE_Q5_1}
\alias{GGML_TYPE_Q5_K}
\alias{GGML_TYPE_Q6_K}
\alias{GGML_TYPE_Q8_0}
\alias{GGML_TYPE_TQ1_0}
\alias{GGML_TYPE_TQ2_0}
\alias{ggml_blck_size}
\alias{ggml_ftype_to_ggml_type}
\alias{ggml_is_quantized}
\alias{ggml_quant_block_info}
\alias{ggml_type_name}
\alias{ggml_type_size}
\alias{ggml_type_sizef}
\title{Element types}
\description{
The codes of the types that a tensor can have. A quantized type stores blocks of values; for the others a block is
one value.
}
\usage{
GGML_TYPE_BF16
GGML_TYPE_F16
GGML_TYPE_F32
GGML_TYPE_F64
GGML_TYPE_I16
GGML_TYPE_I32
GGML_TYPE_I64
GGML_TYPE_I8
GGML_TYPE_IQ1_M
GGML_TYPE_IQ1_S
GGML_TYPE_IQ2_S
GGML_TYPE_IQ2_XS
GGML_TYPE_IQ2_XXS
GGML_TYPE_IQ3_S
GGML_TYPE_IQ3_XXS
GGML_TYPE_IQ4_NL
GGML_TYPE_IQ4_XS
GGML_TYPE_MXFP4
GGML_TYPE_NVFP4
GGML_TYPE_Q2_K
GGML_TYPE_Q3_K
GGML_TYPE_Q4_0
GGML_TYPE_Q4_1
GGML_TYPE_Q4_K
GGML_TYPE_Q5_0
GGML_TYPE_Q5_1
GGML_TYPE_Q5_K
GGML_TYPE_Q6_K
GGML_TYPE_Q8_0
GGML_TYPE_TQ1_0
GGML_TYPE_TQ2_0
ggml_blck_size(type)
ggml_ftype_to_ggml_type(ftype)
ggml_is_quantized(type)
ggml_quant_block_info(type)
ggml_type_name(type)
ggml_type_size(type)
ggml_type_sizef(type)
}
\arguments{
  \item{type}{One of these codes.}
  \item{ftype}{One of ggml's file types.}
}
\value{
\code{ggml_type_size} gives the bytes of a block, \code{ggml_blck_size} its values, and \code{ggml_type_sizef} the
bytes for each value. \code{ggml_quant_block_info} gives \code{type_name}, \code{type_size}, \code{block_size} and
\code{is_quantized} in a list.
}
\examples{
str(ggml_quant_block_info(GGML_TYPE_Q4_K))
8 * ggml_type_sizef(GGML_TYPE_Q4_K)
}
