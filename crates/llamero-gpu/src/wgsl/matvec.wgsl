// Eight rows times one token, with the norm before and the gate or residual after.
//
// Each thread takes whole groups of 32 activations, so it can round them to bytes in its own registers, and the
// workgroup reads the whole token, so it can sum the squares on the way. Neither costs a dispatch or a barrier.

#include product
#include reduce
#include dot as matrix
#if GATED
#include dot as up
#include activation as gate
#endif

// 32 activations. The compiler drops the form that no matrix uses.
struct Group {
    low: mat4x4f,
    high: mat4x4f,
    low_codes: vec4u,
    high_codes: vec4u,
    code_sums: vec2f,
    scale: f32,
}

#if INTEGER_DOT
fn dot_codes(a: vec4u, b: vec4u) -> i32 {
    return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

// As integers, so that a NaN is the largest and reaches the result.
fn magnitudes(run: mat4x4f) -> vec4u {
    let mask = vec4u(0x7fffffffu);
    let first = max(bitcast<vec4u>(run[0]) & mask, bitcast<vec4u>(run[1]) & mask);
    return max(first, max(bitcast<vec4u>(run[2]) & mask, bitcast<vec4u>(run[3]) & mask));
}

fn round_to_bytes(run: mat4x4f) -> vec4u {
    return vec4u(
        pack4xI8(vec4i(round(run[0]))),
        pack4xI8(vec4i(round(run[1]))),
        pack4xI8(vec4i(round(run[2]))),
        pack4xI8(vec4i(round(run[3]))),
    );
}

fn prepare(low: mat4x4f, high: mat4x4f) -> Group {
    let lanes = max(magnitudes(low), magnitudes(high));
    let largest = bitcast<f32>(max(max(lanes.x, lanes.y), max(lanes.z, lanes.w)));
    let inverse = select(0.0, 127.0 / largest, largest > 1e-36);
    let low_codes = round_to_bytes(low * inverse);
    let high_codes = round_to_bytes(high * inverse);
    let sums = vec2i(dot_codes(low_codes, vec4u(0x01010101u)), dot_codes(high_codes, vec4u(0x01010101u)));
    return Group(low, high, low_codes, high_codes, vec2f(sums), largest / 127.0);
}
#else
fn prepare(low: mat4x4f, high: mat4x4f) -> Group {
    return Group(low, high, vec4u(), vec4u(), vec2f(), 0.0);
}
#endif

fn weigh(values: mat4x4f, run: u32) -> mat4x4f {
#if GAIN
    let gains = clip(gain_load16(gain_row(vec3u()), run), run);
    return mat4x4f(values[0] * gains[0], values[1] * gains[1], values[2] * gains[2], values[3] * gains[3]);
#else
    return values;
#endif
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3u, thread: Thread) {
    let token = place.x;
    let batch = place.z;
    let first = GROUP_ROWS * place.y;
    if !enter(token, first, GROUP_ROWS) {
        return;
    }
#if GATED
    let other_rows = up_rows(first, batch);
#else
    let other_rows = matrix_rows(first + 4u, batch);
#endif
    let rows = matrix_rows(first, batch);
    let activations = x_row(token_index(token, batch));

    var sums = vec4f();
    var other_sums = vec4f();
    var squares = 0.0;
    for (var group = thread.index; 32u * group < arguments.width; group += THREADS) {
        let low = clip(x_load16(activations, 2u * group), 2u * group);
        let high = clip(x_load16(activations, 2u * group + 1u), 2u * group + 1u);
#if NORM
        squares += dot16(low, low) + dot16(high, high);
#endif
        let input = prepare(weigh(low, 2u * group), weigh(high, 2u * group + 1u));
        sums += matrix_dot4(rows, group, input);
#if GATED
        other_sums += up_dot4(other_rows, group, input);
#else
        other_sums += matrix_dot4(other_rows, group, input);
#endif
    }

    let total = workgroup_sum(mat3x4f(sums, other_sums, vec4f(squares, 0.0, 0.0, 0.0)), thread);
#if NORM
    let scale = inverseSqrt(total[2].x / f32(arguments.width) + bitcast<f32>(arguments.epsilon));
#else
    let scale = 1.0;
#endif
    let own = scale * vec2f(total[0][thread.index & 3u], total[1][thread.index & 3u]);
#if GATED
    if thread.index < 4u {
        finish(first + thread.index, token, batch, gate_activate(own.x) * own.y);
    }
#else
    if thread.index < 8u {
        finish(first + thread.index, token, batch, own[thread.index / 4u]);
    }
#endif
}
