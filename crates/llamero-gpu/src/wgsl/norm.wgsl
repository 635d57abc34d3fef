// One row for each workgroup, divided by its root mean square, or with `UNIT_LENGTH` by its length. `CENTRED` first
// subtracts its mean.

#include output_rows
#include reduce
#include epilogue

fn row_sum(own: f32, thread: Thread) -> f32 {
    return workgroup_sum(mat3x4f(vec4f(own, 0.0, 0.0, 0.0), vec4f(), vec4f()), thread)[0].x;
}

@compute @workgroup_size(THREADS)
fn main(place: Place, thread: Thread) {
    let index = row_index(workgroup_number(place));
    let width = select(0u, arguments.output_size0, is_inside(index));
    let epsilon = bitcast<f32>(arguments.epsilon);
#if CENTRED
    var sum = 0.0;
    for (var column = thread.index; column < width; column += THREADS) {
        sum += x_value(x_row(index) + 4u * column);
    }
    let mean = row_sum(sum, thread) / f32(width);
    workgroupBarrier();
#else
    let mean = 0.0;
#endif
    var squares = 0.0;
    for (var column = thread.index; column < width; column += THREADS) {
        let value = x_value(x_row(index) + 4u * column) - mean;
        squares += value * value;
    }
    let total = row_sum(squares, thread);
#if UNIT_LENGTH
    let scale = select(1.0 / max(sqrt(total), epsilon), total, is_nan(total));
#else
    let scale = inverseSqrt(total / f32(width) + epsilon);
#endif
    for (var column = thread.index; column < width; column += THREADS) {
        var value = (x_value(x_row(index) + 4u * column) - mean) * scale;
#if GAIN
        value *= gain_value(gain_row(vec3u()) + 4u * column);
#endif
        output_store(output_row(index) + 4u * column, epilogue(value, index, column));
    }
}
