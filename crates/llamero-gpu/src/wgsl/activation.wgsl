// The function of one value that `$` stands for.
//
// No exponent here is positive, so nothing overflows. Drivers compute `tanh` as a ratio of exponentials, which is NaN
// for large values, and promise only an absolute error for `log` near 1, so neither is used.

fn $_formula(x: f32) -> f32 {
#if $_AFFINE
    return x * bitcast<f32>(arguments.$_factor) + bitcast<f32>(arguments.$_bias);
#endif
#if $_CLAMP
    return min(max(x, bitcast<f32>(arguments.$_least)), bitcast<f32>(arguments.$_most));
#endif
#if $_SIGMOID
    return sigmoid(x);
#endif
#if $_SILU
    return x * sigmoid(x);
#endif
#if $_GELU_QUICK
    return x * sigmoid(1.702 * x);
#endif
#if $_GELU
    return x * sigmoid(1.5957691216057308 * x * (1.0 + 0.044715 * x * x));
#endif
#if $_GELU_ERF
    // Formula 7.1.26 of Abramowitz and Stegun, which is good to 1.5e-7.
    let t = 1.0 / (1.0 + 0.3275911 * 0.7071067811865476 * abs(x));
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(-0.5 * x * x);
    return x * select(1.0 - tail, tail, x < 0.0);
#endif
#if $_TANH
    // The difference cancels near zero, where the Taylor series takes over.
    let small = exp(-2.0 * abs(x));
    let square = x * x;
    let near = x * (1.0 - square * (1.0 / 3.0 - square * (2.0 / 15.0 - square * (17.0 / 315.0))));
    return select(sign(x) * (1.0 - small) / (1.0 + small), near, abs(x) < 0.2);
#endif
#if $_SOFTPLUS
    // ln(1 + y) is 2 atanh(y / (2 + y)), whose series is short since y is at most 1.
    let small = exp(-abs(x));
    let ratio = small / (2.0 + small);
    var series = 0.0;
    for (var odd = 13; odd > 0; odd -= 2) {
        series = series * ratio * ratio + 2.0 / f32(odd);
    }
    return max(x, 0.0) + ratio * series;
#endif
}

fn $_activate(x: f32) -> f32 {
    return select($_formula(x), x, is_nan(x));
}
