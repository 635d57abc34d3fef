// One value of one token for each thread. A token has few experts, so every thread takes their softmax for itself.

#include epilogue

fn score(choice: u32, token: u32) -> f32 {
    var expert = choices_index(choices_row(vec3u(token, 0u, 0u)), choice);
    if expert >= arguments.experts {
        report_fault();
        expert = 0u;
    }
    return scores_value(scores_row(vec3u(token, 0u, 0u)) + 4u * expert);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) place: vec3u) {
    let column = place.x;
    let token = place.y;
    if column >= arguments.width {
        return;
    }
    var largest = -3e38;
    for (var choice = 0u; choice < arguments.used; choice++) {
        largest = max(largest, score(choice, token));
    }
    var sums = vec2f();
    for (var choice = 0u; choice < arguments.used; choice++) {
        let result = results_value(results_row(vec3u(choice, token, 0u)) + 4u * column);
        sums += exp(score(choice, token) - largest) * vec2f(result, 1.0);
    }
    // Scores that are all minus infinity give zeros.
    let mean = sums.x / select(sums.y, 1.0, sums.y == 0.0);
    let index = vec3u(token, 0u, 0u);
    output_store(output_row(index) + 4u * column, epilogue(mean, index, column));
}
