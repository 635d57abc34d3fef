# Element types and quantization.

define(
  "types",
  ggml_type_name(type),
  ggml_type_size(type),
  ggml_type_sizef(type),
  ggml_blck_size(type),
  ggml_is_quantized(type),
  ggml_quant_block_info(type),
  ggml_quantize_requires_imatrix(type),
  ggml_quantize_init(type),
  ggml_quantize_chunk(type, src, nrows, n_per_row)
)

written_types <- c("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_K", "q5_K", "q6_K", "iq4_nl", "iq4_xs")
read_types <- c(
  written_types, "q2_K", "q3_K", "iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s",
  "tq1_0", "tq2_0", "mxfp4", "nvfp4"
)

define_alike("types", paste0("quantize_", written_types), f(src_data, n_rows, n_per_row, imatrix = NULL))
define_alike("types", paste0("quantize_row_", written_types, "_ref"), f(src_data, n_elements))
define_alike("types", paste0("dequantize_row_", read_types), f(raw_data, n_elements))

# The codebooks are constants, so there is nothing to release.
ggml_quantize_free <- function() invisible(NULL)

ggml_ftype_to_ggml_type <- function(ftype) {
  # By file type, from 0.
  types <- c(
    "F32", "F16", "Q4_0", "Q4_1", NA, NA, NA, "Q8_0", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K",
    "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "IQ1_M", "BF16", "MXFP4", "NVFP4"
  )
  type <- types[check_sizes(ftype) + 1]
  if (length(type) != 1 || is.na(type)) stop("`ftype` is not a file type with one type of weights")
  get(paste0("GGML_TYPE_", type))
}
