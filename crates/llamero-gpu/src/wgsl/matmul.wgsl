// A tile of 64 rows by 64 tokens. Both sides pass through shared memory as f32, 32 values of a row at a time, and each
// thread keeps 4 rows by 8 tokens in registers.

#include product

// A row is 8 vectors. The ninth puts neighbouring rows in different banks.
const PITCH = 9u;

var<workgroup> weights: array<vec4f, 64u * PITCH>;
var<workgroup> inputs: array<vec4f, 64u * PITCH>;

// `sums + columns * input`
fn add_one(sums: vec4f, columns: mat4x4f, input: vec4f) -> vec4f {
    return fma(columns[3], input.wwww, fma(columns[2], input.zzzz, fma(columns[1], input.yyyy, fma(columns[0], input.xxxx, sums))));
}

// The same for four tokens, 8 apart, of which the first is at `at`.
fn add_four(sums: mat4x4f, columns: mat4x4f, at: u32) -> mat4x4f {
    return mat4x4f(
        add_one(sums[0], columns, inputs[at]),
        add_one(sums[1], columns, inputs[at + 8u * PITCH]),
        add_one(sums[2], columns, inputs[at + 16u * PITCH]),
        add_one(sums[3], columns, inputs[at + 24u * PITCH]),
    );
}

fn finish_four(row: u32, token: u32, batch: u32, sums: mat4x4f) {
    for (var index = 0u; index < 16u; index++) {
        finish(row + 16u * (index & 3u), token + 8u * (index / 4u), batch, sums[index / 4u][index & 3u]);
    }
}

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) place: vec3u, @builtin(local_invocation_index) thread: u32) {
    if !enter(place.x, 64u * place.y, 64u) {
        return;
    }
    let weight_row = matrix_row(weight_index(64u * place.y + thread / 2u, place.z));
    let input_row = x_row(token_index(64u * place.x + thread / 2u, place.z));
    let loaded_at = thread / 2u * PITCH + 4u * (thread & 1u);
    let row = thread % 16u;
    let token = thread / 16u;
    // An expert often has too few tokens to reach the second half of a tile.
    let is_wide = has_token(64u * place.x + 32u);

    var early = mat4x4f();
    var late = mat4x4f();
    for (var group = 0u; 32u * group < arguments.width; group++) {
        let run = 2u * group + (thread & 1u);
        let loaded_weights = clip(matrix_load16(weight_row, run), run);
        let loaded_inputs = clip(x_load16(input_row, run), run);
        workgroupBarrier();
        weights[loaded_at] = loaded_weights[0];
        weights[loaded_at + 1u] = loaded_weights[1];
        weights[loaded_at + 2u] = loaded_weights[2];
        weights[loaded_at + 3u] = loaded_weights[3];
        inputs[loaded_at] = loaded_inputs[0];
        inputs[loaded_at + 1u] = loaded_inputs[1];
        inputs[loaded_at + 2u] = loaded_inputs[2];
        inputs[loaded_at + 3u] = loaded_inputs[3];
        workgroupBarrier();

        // Summing each group by itself keeps the error of a long row small.
        var own_early = mat4x4f();
        var own_late = mat4x4f();
        for (var step = 0u; step < 8u; step++) {
            let at = row * PITCH + step;
            let columns = transpose(mat4x4f(weights[at], weights[at + 16u * PITCH], weights[at + 32u * PITCH], weights[at + 48u * PITCH]));
            own_early = add_four(own_early, columns, token * PITCH + step);
            if is_wide {
                own_late = add_four(own_late, columns, (token + 32u) * PITCH + step);
            }
        }
        early += own_early;
        late += own_late;
    }
    finish_four(64u * place.y + row, 64u * place.x + token, place.z, early);
    finish_four(64u * place.y + row, 64u * place.x + token + 32u, place.z, late);
}
