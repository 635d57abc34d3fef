// One elementwise op, applied to a `value` that is still in a register. Its other input, if any, is the tensor `$`.

#if $_ACTIVATED
#include activation
#endif
#if $_JOINED
#include operand
#endif

DEVICE float $_apply(const Arguments& a, float value, Index index, u32 column) {
#if $_FUNCTION
    return $_activate(a, value);
#endif
#if $_SUM
    return value + $_at(a, index, column);
#endif
#if $_DIFFERENCE
    return value - $_at(a, index, column);
#endif
#if $_PRODUCT
    return value * $_at(a, index, column);
#endif
#if $_QUOTIENT
    return value / $_at(a, index, column);
#endif
#if $_GATING
    return $_activate(a, value) * $_at(a, index, column);
#endif
#if $_GATED
    return $_activate(a, $_at(a, index, column)) * value;
#endif
}
