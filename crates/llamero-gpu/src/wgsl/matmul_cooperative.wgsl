// A tile of 4 by 4 of the matrix units' squares, of which each of four subgroups keeps 2 by 2. Both sides pass through
// shared memory as f16, 32 values of a row at a time; the sums are f32.

enable f16;
enable wgpu_cooperative_matrix;

#include product

#if UNIT == 16
alias Weights = coop_mat16x16<f16, A>;
alias Inputs = coop_mat16x16<f16, B>;
alias Sums = coop_mat16x16<f32, C>;
#else
alias Weights = coop_mat8x8<f16, A>;
alias Inputs = coop_mat8x8<f16, B>;
alias Sums = coop_mat8x8<f32, C>;
#endif

const SIDE = 4u * UNIT;
const THREADS = 4u * SUBGROUP;
// The padding puts neighbouring rows in different banks, and keeps them 16-byte aligned.
const PITCH = 40u;

// The rows of the weights, then those of the tokens.
var<workgroup> operands: array<f16, 2u * SIDE * PITCH>;
// Token by token.
var<workgroup> results: array<f32, SIDE * SIDE>;
// The bits of each token's largest magnitude, if that is beyond f16, and whether any is.
var<workgroup> peaks: array<atomic<u32>, SIDE>;
var<workgroup> overflowed: atomic<u32>;

fn stage4(at: u32, values: vec4f) {
    operands[at] = f16(values.x);
    operands[at + 1u] = f16(values.y);
    operands[at + 2u] = f16(values.z);
    operands[at + 3u] = f16(values.w);
}

fn stage16(at: u32, values: mat4x4f) {
    stage4(at, values[0]);
    stage4(at + 4u, values[1]);
    stage4(at + 8u, values[2]);
    stage4(at + 12u, values[3]);
}

// The power of two that brings a token's largest value into the range of f16, once `peaks` has been filled.
fn shrink(token: u32) -> f32 {
    return exp2(-f32(max(atomicLoad(&peaks[token]) >> 23u, 141u) - 141u));
}

fn note_peak(token: u32, values: mat4x4f) {
    let lanes = max(max(abs(values[0]), abs(values[1])), max(abs(values[2]), abs(values[3])));
    let peak = max(max(lanes.x, lanes.y), max(lanes.z, lanes.w));
    if peak > 65504.0 {
        atomicMax(&peaks[token], bitcast<u32>(peak));
        atomicStore(&overflowed, 1u);
    }
}

// Fills `results`. The first pass notes activations that f16 cannot hold, and a second shrinks their tokens.
fn multiply(place: vec3u, thread: u32, subgroup: u32, second_pass: bool) {
    let row = 2u * UNIT * (subgroup & 1u);
    let token = 2u * UNIT * (subgroup / 2u);
    var sums00 = Sums();
    var sums01 = Sums();
    var sums10 = Sums();
    var sums11 = Sums();

    for (var group = 0u; 32u * group < arguments.width; group++) {
        for (var part = thread; part < 2u * SIDE; part += THREADS) {
            let run = 2u * group + (part & 1u);
            let at = part / 2u * PITCH + 16u * (part & 1u);
            stage16(at, clip(matrix_load16(matrix_row(weight_index(SIDE * place.y + part / 2u, place.z)), run), run));
            var inputs = clip(x_load16(x_row(token_index(SIDE * place.x + part / 2u, place.z)), run), run);
            if second_pass {
                inputs *= shrink(part / 2u);
            } else {
                note_peak(part / 2u, inputs);
            }
            stage16(SIDE * PITCH + at, inputs);
        }
        workgroupBarrier();
        for (var column = 0u; column < 32u; column += UNIT) {
            var weights0 = coopLoadT<Weights>(&operands[row * PITCH + column], PITCH);
            var weights1 = coopLoadT<Weights>(&operands[(row + UNIT) * PITCH + column], PITCH);
            var inputs0 = coopLoad<Inputs>(&operands[(SIDE + token) * PITCH + column], PITCH);
            var inputs1 = coopLoad<Inputs>(&operands[(SIDE + token + UNIT) * PITCH + column], PITCH);
            sums00 = coopMultiplyAdd(weights0, inputs0, sums00);
            sums01 = coopMultiplyAdd(weights0, inputs1, sums01);
            sums10 = coopMultiplyAdd(weights1, inputs0, sums10);
            sums11 = coopMultiplyAdd(weights1, inputs1, sums11);
        }
        workgroupBarrier();
    }

    coopStore(sums00, &results[token * SIDE + row], SIDE);
    coopStore(sums01, &results[(token + UNIT) * SIDE + row], SIDE);
    coopStore(sums10, &results[token * SIDE + row + UNIT], SIDE);
    coopStore(sums11, &results[(token + UNIT) * SIDE + row + UNIT], SIDE);
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3u, @builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup: u32) {
    if !enter(place.x, SIDE * place.y, SIDE) {
        return;
    }
    for (var token = thread; token < SIDE; token += THREADS) {
        atomicStore(&peaks[token], 0u);
        atomicStore(&overflowed, 0u);
    }
    workgroupBarrier();
    for (var passes = 0u; passes == 0u || (passes == 1u && atomicLoad(&overflowed) != 0u); passes++) {
        multiply(place, thread, subgroup, passes == 1u);
    }
    for (var at = thread; at < SIDE * SIDE; at += THREADS) {
        finish(SIDE * place.y + at % SIDE, SIDE * place.x + at / SIDE, place.z, results[at] / shrink(at / SIDE));
    }
}
