// The cosines and sines of one token for each workgroup.
//
// Vulkan promises only 11 bits from `sin`, and nothing beyond pi, so the angle is reduced in integers here.

#include output_rows

// The bits of 1 / (2 pi) from number `first` after the point on. Those before the point are zero.
fn turn_bits(first: i32) -> u32 {
    let words = array(0u, 0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0u);
    let at = u32(clamp(first + 64, 0, 191));
    return (words[at / 32u] << (at % 32u)) | ((words[at / 32u + 1u] >> 1u) >> (31u - at % 32u));
}

// The fraction of a turn that `angle` leaves, in units of 2^-32.
fn turns(angle: f32) -> u32 {
    let bits = bitcast<u32>(angle);
    let mantissa = (bits & 0x7fffffu) | 0x800000u;
    let exponent = i32((bits >> 23u) & 0xffu) - 150;
    let fraction = mantissa * turn_bits(exponent) + u32(f32(mantissa) * (f32(turn_bits(exponent + 32)) / 4294967296.0));
    return select(fraction, 0u - fraction, angle < 0.0);
}

fn cosine_and_sine(angle: f32) -> vec2f {
    let turn = turns(angle);
    let quarter = (turn + 0x20000000u) >> 30u;
    let x = f32(bitcast<i32>(turn - (quarter << 30u))) * (6.283185307179586 / 4294967296.0);
    // Taylor series, for at most an eighth of a turn.
    var series = vec2f(1.0);
    for (var term = 5.0; term > 0.0; term -= 1.0) {
        series = 1.0 - series * (x * x) / (2.0 * term * (2.0 * term + vec2f(-1.0, 1.0)));
    }
    let near = series * vec2f(1.0, x);
    return select(near, vec2f(-near.y, near.x), (quarter & 1u) != 0u) * select(1.0, -1.0, (quarter & 2u) != 0u);
}

@compute @workgroup_size(64)
fn main(place: Place, @builtin(local_invocation_index) thread: u32) {
    let index = row_index(workgroup_number(place));
    let pairs = select(0u, arguments.output_size0 / 2u, is_inside(index));
    for (var pair = thread; pair < pairs; pair += 64u) {
        let position = f32(bitcast<i32>(positions_index(positions_row(vec3u()), index.x)));
        let angle = position * frequencies_value(frequencies_row(vec3u()) + 4u * pair);
        let rotation = cosine_and_sine(angle) * bitcast<f32>(arguments.magnitude);
        output_store(output_row(index) + 4u * pair, rotation.x);
        output_store(output_row(index) + 4u * (pairs + pair), rotation.y);
    }
}
