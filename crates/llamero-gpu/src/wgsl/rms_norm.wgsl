// One row for each workgroup.

#include output_rows
#include reduce

@compute @workgroup_size(THREADS)
fn main(place: Place, thread: Thread) {
    let index = row_index(workgroup_number(place));
    let width = select(0u, arguments.output_size0, is_inside(index));
    var squares = 0.0;
    for (var column = thread.index; column < width; column += THREADS) {
        let value = x_value(x_row(index) + 4u * column);
        squares += value * value;
    }
    let total = workgroup_sum(mat3x4f(vec4f(squares, 0.0, 0.0, 0.0), vec4f(), vec4f()), thread)[0].x;
    let scale = inverseSqrt(total / f32(width) + bitcast<f32>(arguments.epsilon));
    for (var column = thread.index; column < width; column += THREADS) {
        var value = x_value(x_row(index) + 4u * column) * scale;
#if GAIN
        value *= gain_value(gain_row(vec3u()) + 4u * column);
#endif
        output_store(output_row(index) + 4u * column, value);
    }
}
