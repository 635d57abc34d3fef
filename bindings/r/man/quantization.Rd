\name{quantization}
\alias{quantization}
\alias{dequantize_row_iq1_m}
\alias{dequantize_row_iq1_s}
\alias{dequantize_row_iq2_s}
\alias{dequantize_row_iq2_xs}
\alias{dequantize_row_iq2_xxs}
\alias{dequantize_row_iq3_s}
\alias{dequantize_row_iq3_xxs}
\alias{dequantize_row_iq4_nl}
\alias{dequantize_row_iq4_xs}
\alias{dequantize_row_mxfp4}
\alias{dequantize_row_nvfp4}
\alias{dequantize_row_q2_K}
\alias{dequantize_row_q3_K}
\alias{dequantize_row_q4_0}
\alias{dequantize_row_q4_1}
\alias{dequantize_row_q4_K}
\alias{dequantize_row_q5_0}
\alias{dequantize_row_q5_1}
\alias{dequantize_row_q5_K}
\alias{dequantize_row_q6_K}
\alias{dequantize_row_q8_0}
\alias{dequantize_row_tq1_0}
\alias{dequantize_row_tq2_0}
\alias{ggml_quantize_chunk}
\alias{ggml_quantize_free}
\alias{ggml_quantize_init}
\alias{ggml_quantize_requires_imatrix}
\alias{quantize_iq4_nl}
\alias{quantize_iq4_xs}
\alias{quantize_q4_0}
\alias{quantize_q4_1}
\alias{quantize_q4_K}
\alias{quantize_q5_0}
\alias{quantize_q5_1}
\alias{quantize_q5_K}
\alias{quantize_q6_K}
\alias{quantize_q8_0}
\alias{quantize_row_iq4_nl_ref}
\alias{quantize_row_iq4_xs_ref}
\alias{quantize_row_q4_0_ref}
\alias{quantize_row_q4_1_ref}
\alias{quantize_row_q4_K_ref}
\alias{quantize_row_q5_0_ref}
\alias{quantize_row_q5_1_ref}
\alias{quantize_row_q5_K_ref}
\alias{quantize_row_q6_K_ref}
\alias{quantize_row_q8_0_ref}
\title{Quantization}
\description{
Converts numbers to quantized blocks and back. More types can be read than written. No tables are needed, so
\code{ggml_quantize_init} and \code{ggml_quantize_free} have nothing to do.
}
\usage{
dequantize_row_iq1_m(raw_data, n_elements)
dequantize_row_iq1_s(raw_data, n_elements)
dequantize_row_iq2_s(raw_data, n_elements)
dequantize_row_iq2_xs(raw_data, n_elements)
dequantize_row_iq2_xxs(raw_data, n_elements)
dequantize_row_iq3_s(raw_data, n_elements)
dequantize_row_iq3_xxs(raw_data, n_elements)
dequantize_row_iq4_nl(raw_data, n_elements)
dequantize_row_iq4_xs(raw_data, n_elements)
dequantize_row_mxfp4(raw_data, n_elements)
dequantize_row_nvfp4(raw_data, n_elements)
dequantize_row_q2_K(raw_data, n_elements)
dequantize_row_q3_K(raw_data, n_elements)
dequantize_row_q4_0(raw_data, n_elements)
dequantize_row_q4_1(raw_data, n_elements)
dequantize_row_q4_K(raw_data, n_elements)
dequantize_row_q5_0(raw_data, n_elements)
dequantize_row_q5_1(raw_data, n_elements)
dequantize_row_q5_K(raw_data, n_elements)
dequantize_row_q6_K(raw_data, n_elements)
dequantize_row_q8_0(raw_data, n_elements)
dequantize_row_tq1_0(raw_data, n_elements)
dequantize_row_tq2_0(raw_data, n_elements)
ggml_quantize_chunk(type, src, nrows, n_per_row)
ggml_quantize_free()
ggml_quantize_init(type)
ggml_quantize_requires_imatrix(type)
quantize_iq4_nl(src_data, n_rows, n_per_row, imatrix = NULL)
quantize_iq4_xs(src_data, n_rows, n_per_row, imatrix = NULL)
quantize_q4_0(src_data, n_rows, n_per_row, imatrix = NULL)
quantize_q4_1(src_data, n_rows, n_per_row, imatrix = NULL)
quantize_q4_K(src_data, n_rows, n_per_row, imatrix = NULL)
quantize_q5_0(src_data, n_rows, n_per_row, imatrix = NULL)
quantize_q5_1(src_data, n_rows, n_per_row, imatrix = NULL)
quantize_q5_K(src_data, n_rows, n_per_row, imatrix = NULL)
quantize_q6_K(src_data, n_rows, n_per_row, imatrix = NULL)
quantize_q8_0(src_data, n_rows, n_per_row, imatrix = NULL)
quantize_row_iq4_nl_ref(src_data, n_elements)
quantize_row_iq4_xs_ref(src_data, n_elements)
quantize_row_q4_0_ref(src_data, n_elements)
quantize_row_q4_1_ref(src_data, n_elements)
quantize_row_q4_K_ref(src_data, n_elements)
quantize_row_q5_0_ref(src_data, n_elements)
quantize_row_q5_1_ref(src_data, n_elements)
quantize_row_q5_K_ref(src_data, n_elements)
quantize_row_q6_K_ref(src_data, n_elements)
quantize_row_q8_0_ref(src_data, n_elements)
}
\arguments{
  \item{type}{A type, such as \code{\link{GGML_TYPE_F32}}.}
  \item{src, src_data}{Numbers, row after row.}
  \item{nrows, n_rows}{The number of rows.}
  \item{n_per_row}{The values in a row, which are whole blocks.}
  \item{n_elements}{The number of values, which are whole blocks.}
  \item{imatrix}{The importance of each position in a row, or \code{NULL}.}
  \item{raw_data}{Blocks, as a raw vector.}
}
\value{
Quantizing gives a raw vector, and dequantizing gives doubles.
}
\examples{
values <- sin(1:64)
blocks <- ggml_quantize_chunk(GGML_TYPE_Q8_0, values, 2, 32)
max(abs(dequantize_row_q8_0(blocks, 64) - values))
}
