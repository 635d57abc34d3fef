// R's way into the Rust library. Whatever can make R jump happens here, before or after the Rust frames.

#include <stdint.h>

#include <R_ext/Rdynload.h>
#include <R_ext/Utils.h>
#include <Rinternals.h>
#include <Rversion.h>

SEXP llamero_invoke(SEXP module, SEXP name, SEXP args);

#if R_VERSION < R_Version(4, 5, 0)
// savvy refers to this function of R 4.5.
SEXP R_getVarEx(SEXP symbol, SEXP env, Rboolean inherits, SEXP fallback) {
  SEXP value = inherits ? Rf_findVar(symbol, env) : Rf_findVarInFrame(env, symbol);
  if (value == R_UnboundValue) return fallback;
  return TYPEOF(value) == PROMSXP ? Rf_eval(value, env) : value;
}
#endif

// A lazy vector, such as 1:1e12, is allocated when it is first read, and that can fail.
static void materialize(SEXP object) {
  switch (TYPEOF(object)) {
  case VECSXP:
    R_CheckStack();
    for (R_xlen_t i = 0; i < XLENGTH(object); i++) materialize(VECTOR_ELT(object, i));
    break;
  case LGLSXP:
  case INTSXP:
  case REALSXP:
  case RAWSXP:
  case STRSXP:
    DATAPTR_RO(object);
  }
}

static SEXP invoke(SEXP module, SEXP name, SEXP args) {
  if (TYPEOF(args) != VECSXP) Rf_error("the arguments must be a list");
  materialize(args);
  uintptr_t outcome = (uintptr_t)llamero_invoke(module, name, args);
  if (outcome & 1) {
    // savvy marks a failure to build the result: a jump that it has held up, or a message.
    SEXP failure = (SEXP)(outcome & ~(uintptr_t)1);
    if (TYPEOF(failure) == CHARSXP) Rf_error("%s", CHAR(failure));
    R_ContinueUnwind(failure);
  }
  return (SEXP)outcome;
}

static SEXP check_interrupt(void) {
  R_CheckUserInterrupt();
  return R_NilValue;
}

static const R_CallMethodDef routines[] = {
    {"invoke", (DL_FUNC)&invoke, 3},
    {"check_interrupt", (DL_FUNC)&check_interrupt, 0},
    {NULL, NULL, 0},
};

void R_init_llamero(DllInfo *dll) {
  Rf_install("llamero_handle");
  R_registerRoutines(dll, NULL, routines, NULL, NULL);
  R_useDynamicSymbols(dll, FALSE);
  R_forceSymbols(dll, TRUE);
}
