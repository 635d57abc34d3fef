// The causal convolution: one channel of one token for each thread. `OUTPUTS` computes its results, and `KEEP` stores
// its history.
//
// The thread of a run's first token does everything that touches the history, so the two need no barrier between them.

#include runs
#include epilogue

const THREADS = 64u;

// Input number `age` of a run, counted from the oldest in its history.
fn input(run: Run, age: u32, channel: u32) -> f32 {
    if age >= KEPT {
        return x_value(x_row(vec3u(run.first + age - KEPT, 0u, 0u)) + 4u * channel);
    }
    if run.source == NO_SOURCE {
        return 0.0;
    }
    return state_value(state_row(vec3u(age, run.source, 0u)) + 4u * channel);
}

fn convolve(run: Run, step: u32, channel: u32) {
#if OUTPUTS
    var sum = 0.0;
    for (var tap = 0u; tap <= KEPT; tap++) {
        sum += kernel_value(kernel_row(vec3u(tap, 0u, 0u)) + 4u * channel) * input(run, step + tap, channel);
    }
    let index = vec3u(run.first + step, 0u, 0u);
    output_store(output_row(index) + 4u * channel, epilogue(sum, index, channel));
#endif
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3u, @builtin(local_invocation_index) thread: u32) {
    let channel = place.x * THREADS + thread;
    let token = place.y;
    let slot = target_of(token);
    if token > 0u && target_of(token - 1u) == slot {
        if token >= KEPT && target_of(token - KEPT) == slot && channel < arguments.channels {
            convolve(Run(token - KEPT, token + 1u, NO_SOURCE, slot), KEPT, channel);
        }
        return;
    }

    let run = find_run(slot, thread);
    let length = run.end - run.first;
    if length == 0u || channel >= arguments.channels {
        return;
    }
    for (var step = 0u; step < min(length, KEPT); step++) {
        convolve(run, step, channel);
    }
#if KEEP
    // Oldest first, so that each value has been read by the time that it is overwritten.
    for (var age = 0u; age < KEPT; age++) {
        state_store(state_row(vec3u(age, slot, 0u)) + 4u * channel, input(run, length + age, channel));
    }
#endif
}
