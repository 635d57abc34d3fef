// The function of one value that `$` stands for.

DEVICE float $_activate(const Arguments& a, float x) {
    const auto sigmoid = [](float y) { return 1.0f / (1.0f + expf(-y)); };
#if $_AFFINE
    return x * __uint_as_float(a.$_factor) + __uint_as_float(a.$_bias);
#endif
#if $_CLAMP
    return x != x ? x : fminf(fmaxf(x, __uint_as_float(a.$_least)), __uint_as_float(a.$_most));
#endif
#if $_SIGMOID
    return sigmoid(x);
#endif
#if $_SILU
    return x * sigmoid(x);
#endif
#if $_GELU_QUICK
    return x * sigmoid(1.702f * x);
#endif
#if $_GELU
    return x * sigmoid(1.5957691216057308f * x * (1.0f + 0.044715f * x * x));
#endif
#if $_GELU_ERF
    return 0.5f * x * erfcf(-0.7071067811865476f * x);
#endif
#if $_TANH
    return tanhf(x);
#endif
#if $_SOFTPLUS
    return fmaxf(x, 0.0f) + log1pf(expf(-fabsf(x)));
#endif
}
