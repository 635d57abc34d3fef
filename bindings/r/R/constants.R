# ggml's codes.

GGML_TYPE_F32 <- 0L
GGML_TYPE_F16 <- 1L
GGML_TYPE_Q4_0 <- 2L
GGML_TYPE_Q4_1 <- 3L
GGML_TYPE_Q5_0 <- 6L
GGML_TYPE_Q5_1 <- 7L
GGML_TYPE_Q8_0 <- 8L
GGML_TYPE_Q2_K <- 10L
GGML_TYPE_Q3_K <- 11L
GGML_TYPE_Q4_K <- 12L
GGML_TYPE_Q5_K <- 13L
GGML_TYPE_Q6_K <- 14L
GGML_TYPE_IQ2_XXS <- 16L
GGML_TYPE_IQ2_XS <- 17L
GGML_TYPE_IQ3_XXS <- 18L
GGML_TYPE_IQ1_S <- 19L
GGML_TYPE_IQ4_NL <- 20L
GGML_TYPE_IQ3_S <- 21L
GGML_TYPE_IQ2_S <- 22L
GGML_TYPE_IQ4_XS <- 23L
GGML_TYPE_I8 <- 24L
GGML_TYPE_I16 <- 25L
GGML_TYPE_I32 <- 26L
GGML_TYPE_I64 <- 27L
GGML_TYPE_F64 <- 28L
GGML_TYPE_IQ1_M <- 29L
GGML_TYPE_BF16 <- 30L
GGML_TYPE_TQ1_0 <- 34L
GGML_TYPE_TQ2_0 <- 35L
GGML_TYPE_MXFP4 <- 39L
GGML_TYPE_NVFP4 <- 40L

GGML_GLU_OP_REGLU <- 0L
GGML_GLU_OP_GEGLU <- 1L
GGML_GLU_OP_SWIGLU <- 2L
GGML_GLU_OP_GEGLU_ERF <- 4L
GGML_GLU_OP_GEGLU_QUICK <- 5L

GGML_OP_POOL_MAX <- 0L
GGML_OP_POOL_AVG <- 1L

GGML_ROPE_TYPE_NORM <- 0L
GGML_ROPE_TYPE_NEOX <- 2L

GGML_SORT_ORDER_ASC <- 0L
GGML_SORT_ORDER_DESC <- 1L

ggml_backend_device_type_cpu <- function() 0L
ggml_backend_device_type_gpu <- function() 1L
ggml_backend_device_type_igpu <- function() 2L
ggml_backend_device_type_accel <- function() 3L

ggml_backend_buffer_usage_any <- function() 0L
ggml_backend_buffer_usage_weights <- function() 1L
ggml_backend_buffer_usage_compute <- function() 2L
