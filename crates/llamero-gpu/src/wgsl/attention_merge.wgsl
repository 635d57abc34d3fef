// Joins the partial results of one query. Each is its mix of values, its largest score and the sum of its weights.

fn partial(query: vec2u, split: u32, column: u32) -> f32 {
    return partials_value(partials_row(vec3u(query, split)) + 4u * column);
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) place: vec3u, @builtin(local_invocation_index) thread: u32) {
    let width = arguments.width;
    var largest = partial(place.xy, 0u, width);
    for (var split = 1u; split < arguments.splits; split++) {
        largest = max(largest, partial(place.xy, split, width));
    }
    for (var column = thread; column < width; column += 64u) {
        var sums = vec2f();
        for (var split = 0u; split < arguments.splits; split++) {
            let weight = exp(partial(place.xy, split, width) - largest);
            sums += weight * vec2f(partial(place.xy, split, column), partial(place.xy, split, width + 1u));
        }
        output_store(output_row(place) + 4u * column, sums.x / sums.y);
    }
}
