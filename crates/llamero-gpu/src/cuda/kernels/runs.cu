// Finding the stretches of tokens that share a target slot of a recurrent op.

constexpr u32 NO_SOURCE = 0xffffffff;

struct Stretch {
    u32 first, end;
    // The slot that its state comes from, or `NO_SOURCE` for zeros.
    u32 source;
};

__shared__ u32 stretch_first, stretch_end;

DEVICE u32 target_of(const Arguments& a, u32 token) {
    return a.targets.row().index(token);
}

// The stretch whose target is `slot`. It is empty if there is none, or if it names a slot that does not exist.
// Every thread must call this, once.
DEVICE Stretch find_stretch(const Arguments& a, u32 slot) {
    if (threadIdx.x == 0) stretch_first = a.tokens, stretch_end = 0;
    __syncthreads();
    for (u32 token = threadIdx.x; token < a.tokens; token += THREADS) {
        if (target_of(a, token) >= a.slots) {
            a.fault.report();
        } else if (target_of(a, token) == slot) {
            atomicMin(&stretch_first, token);
            atomicMax(&stretch_end, token + 1);
        }
    }
    __syncthreads();

    if (stretch_end == 0) return {};
    const u32 source = a.sources.row().index(stretch_first);
    if (source < a.slots || source == NO_SOURCE) return {stretch_first, stretch_end, source};
    a.fault.report();
    return {};
}
