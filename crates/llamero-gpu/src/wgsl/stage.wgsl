// One elementwise op, applied to a `value` that is still in a register. Its other input, if any, is the tensor `$`.

#if $_ACTIVATED
#include activation
#endif
#if $_JOINED
#include operand
#endif

fn $_apply(value: f32, index: vec3u, column: u32) -> f32 {
#if $_FUNCTION
    return $_activate(value);
#endif
#if $_SUM
    return value + $_at(index, column);
#endif
#if $_DIFFERENCE
    return value - $_at(index, column);
#endif
#if $_PRODUCT
    return value * $_at(index, column);
#endif
#if $_QUOTIENT
    return value / $_at(index, column);
#endif
#if $_GATING
    return $_activate(value) * $_at(index, column);
#endif
#if $_GATED
    return $_activate($_at(index, column)) * value;
#endif
}
