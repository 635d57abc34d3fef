// The elementwise ops that a kernel applies to each result before it stores it.

#if stage0_USED
#include stage as stage0
#endif
#if stage1_USED
#include stage as stage1
#endif
#if stage2_USED
#include stage as stage2
#endif
#if stage3_USED
#include stage as stage3
#endif

DEVICE float epilogue(const Arguments& a, float value, Index index, u32 column) {
#if stage0_USED
    value = stage0_apply(a, value, index, column);
#endif
#if stage1_USED
    value = stage1_apply(a, value, index, column);
#endif
#if stage2_USED
    value = stage2_apply(a, value, index, column);
#endif
#if stage3_USED
    value = stage3_apply(a, value, index, column);
#endif
    return value;
}
