// One value of one token for each thread. A token has few experts, so every thread takes their softmax for itself.

#include epilogue

KERNEL(a) {
    const u32 column = blockIdx.x * THREADS + threadIdx.x, token = blockIdx.y;
    if (column >= a.width) return;
    const auto score = [&](u32 choice) {
        const u32 expert = a.choices.row(token).index(choice);
        if (expert >= a.experts) a.fault.report();
        return a.scores.row(token).value(expert < a.experts ? expert : 0);
    };
    float largest = -3e38f, sum = 0.0f, total = 0.0f;
    for (u32 choice = 0; choice < a.used; choice++) largest = fmaxf(largest, score(choice));
    for (u32 choice = 0; choice < a.used; choice++) {
        const float weight = expf(score(choice) - largest);
        sum = fmaf(weight, a.results.row(choice, token).value(column), sum);
        total += weight;
    }
    // Scores that are all minus infinity give zeros.
    a.output.row(token).store(column, epilogue(a, total == 0.0f ? sum : sum / total, {token, 0, 0}, column));
}
