// The value of the tensor `$` at a place in the output. It may have any strides, which are zero where it has one value.

DEVICE float $_at(const Arguments& a, Index index, u32 column) {
#if $_TILED
    index = {index.x % a.$_size1, index.y % a.$_size2, index.z % a.$_size3};
    column %= a.$_size0;
#endif
    return a.$.row(index).value_at(column * a.$_stride0);
}
