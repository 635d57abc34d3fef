// The value of the tensor `$` at a place in the output. It may have any strides, which are zero where it has one value.

fn $_at(index: vec3u, column: u32) -> f32 {
#if $_TILED
    let own = vec4u(column, index) % vec4u(arguments.$_size0, arguments.$_size1, arguments.$_size2, arguments.$_size3);
#else
    let own = vec4u(column, index);
#endif
    return $_value($_row(own.yzw) + own.x * arguments.$_stride0);
}
