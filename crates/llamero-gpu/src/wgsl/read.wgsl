// Reading the tensor `$`. Addresses are in bytes, and `row` is what `$_row` returns.
//
// Tensors keep the layout of the file, so that uploads are plain copies and any view can be an operand. Blocks of 17,
// 18 or 210 bytes then straddle words, which costs one more load and a few shifts for 16 bytes.

#if $_ALIGNMENT == 16
// The word that holds byte `at`.
fn $_word(at: u32) -> u32 {
    return $[at >> 4u][(at >> 2u) & 3u];
}

fn $_quad(at: u32) -> vec4u {
    return $[at >> 4u];
}

fn $_pair(at: u32) -> vec2u {
    let quad = $[at >> 4u];
    return select(quad.xy, quad.zw, (at & 8u) != 0u);
}
#else
fn $_word(at: u32) -> u32 {
    return $[at >> 2u];
}

// The 16 bytes from `at` on.
fn $_quad(at: u32) -> vec4u {
    let first = at >> 2u;
    let words = vec4u($[first], $[first + 1u], $[first + 2u], $[first + 3u]);
#if $_ALIGNMENT == 2
    let shifted = (words >> vec4u(16u)) | (vec4u(words.yzw, $[first + 3u + ((at >> 1u) & 1u)]) << vec4u(16u));
    return select(words, shifted, (at & 2u) != 0u);
#endif
#if $_ALIGNMENT == 1
    let shift = 8u * (at & 3u);
    let later = vec4u(words.yzw, $[(at + 15u) >> 2u]);
    return (words >> vec4u(shift)) | ((later << vec4u(1u)) << vec4u(31u - shift));
#endif
#if $_ALIGNMENT == 4
    return words;
#endif
}

fn $_pair(at: u32) -> vec2u {
#if $_ALIGNMENT == 4
    return vec2u($[at >> 2u], $[(at >> 2u) + 1u]);
#else
    return $_quad(at).xy;
#endif
}
#endif

fn $_short(at: u32) -> u32 {
    return ($_word(at) >> ((at & 2u) * 8u)) & 0xffffu;
}

fn $_half(at: u32) -> f32 {
    return unpack2x16float($_short(at)).x;
}

// Each type has `$_load4` and `$_load16`, which take the number of a run of that many values in a row.

#if $_QUANTIZED
#include blocks

fn $_load4(row: u32, run: u32) -> vec4f {
    let scale = $_scale(row, run / 8u, (run / 4u) & 1u);
    return vec4f(unpack4xI8($_codes(row, run / 8u, (run / 4u) & 1u)[run & 3u])) * scale.x + scale.y;
}

fn $_load16(row: u32, run: u32) -> mat4x4f {
    let scale = $_scale(row, run / 2u, run & 1u);
    let codes = $_codes(row, run / 2u, run & 1u);
    return mat4x4f(
        vec4f(unpack4xI8(codes.x)) * scale.x + scale.y,
        vec4f(unpack4xI8(codes.y)) * scale.x + scale.y,
        vec4f(unpack4xI8(codes.z)) * scale.x + scale.y,
        vec4f(unpack4xI8(codes.w)) * scale.x + scale.y,
    );
}
#else
#if $_i32
// Negative values become too large for any index.
fn $_index(row: u32, column: u32) -> u32 {
    return $_word(row + 4u * column);
}
#else
#if $_f32
fn $_value(at: u32) -> f32 {
    return bitcast<f32>($_word(at));
}

fn $_load4(row: u32, run: u32) -> vec4f {
    return bitcast<vec4f>($_quad(row + 16u * run));
}

fn $_load16(row: u32, run: u32) -> mat4x4f {
    let first = 4u * run;
    return mat4x4f($_load4(row, first), $_load4(row, first + 1u), $_load4(row, first + 2u), $_load4(row, first + 3u));
}
#else
fn $_widen(words: vec2u) -> vec4f {
#if $_f16
    return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
#else
    return bitcast<vec4f>((words.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u));
#endif
}

fn $_value(at: u32) -> f32 {
    return $_widen(vec2u($_short(at), 0u)).x;
}

fn $_load4(row: u32, run: u32) -> vec4f {
    return $_widen($_pair(row + 8u * run));
}

fn $_load16(row: u32, run: u32) -> mat4x4f {
    let first = $_quad(row + 32u * run);
    let second = $_quad(row + 32u * run + 16u);
    return mat4x4f($_widen(first.xy), $_widen(first.zw), $_widen(second.xy), $_widen(second.zw));
}
#endif
#endif
#endif
