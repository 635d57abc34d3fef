// The causal convolution: one channel of one token for each thread. `OUTPUTS` computes its results, and `KEEP` stores
// its history.
//
// The thread of a stretch's first token does everything that touches the history, so the two need no barrier.

#include runs
#include epilogue

// Input number `age` of a stretch, counted from the oldest in its history.
DEVICE float input(const Arguments& a, Stretch stretch, u32 age, u32 channel) {
    if (age >= KEPT) return a.x.row(stretch.first + age - KEPT).value(channel);
    return stretch.source == NO_SOURCE ? 0.0f : a.state.row(age, stretch.source).value(channel);
}

DEVICE void convolve(const Arguments& a, Stretch stretch, u32 step, u32 channel) {
#if OUTPUTS
    float sum = 0.0f;
    for (u32 tap = 0; tap <= KEPT; tap++) sum = fmaf(a.kernel.row(tap).value(channel), input(a, stretch, step + tap, channel), sum);
    const Index index = {stretch.first + step, 0, 0};
    a.output.row(index).store(channel, epilogue(a, sum, index, channel));
#endif
}

KERNEL(a) {
    const u32 channel = blockIdx.x * THREADS + threadIdx.x, token = blockIdx.y, slot = target_of(a, token);
    if (token > 0 && target_of(a, token - 1) == slot) {
        if (token >= KEPT && target_of(a, token - KEPT) == slot && channel < a.channels) {
            convolve(a, {token - KEPT, token + 1, NO_SOURCE}, KEPT, channel);
        }
        return;
    }

    const Stretch stretch = find_stretch(a, slot);
    const u32 length = stretch.end - stretch.first;
    if (length == 0 || channel >= a.channels) return;
    for (u32 step = 0; step < min(length, KEPT); step++) convolve(a, stretch, step, channel);
    // Oldest first, so that each value has been read by the time that it is overwritten.
    for (u32 age = 0; KEEP && age < KEPT; age++) a.state.row(age, slot).store(channel, input(a, stretch, length + age, channel));
}
