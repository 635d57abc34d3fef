// The gated delta rule: `COLUMNS` values of one head, through one run. `OUTPUTS` computes its results, and `KEEP` stores
// its memory.
//
// Each value has its own line of the memory, which `PARTS` threads hold in registers, 16 keys each. The memory is thus
// read and written once however long the run is, with neighbouring threads at neighbouring addresses.
//
// A token needs one sum over the parts, not two, since `S' q = S q + correction (k · q)`.

#include runs

const THREADS = COLUMNS * PARTS;

// `S k`, `S q` and `k · q` of each part. Tokens use the two halves in turn, which saves a second barrier.
var<workgroup> partial_sums: array<vec3f, 2u * THREADS>;

// A thread's share of the memory.
struct Share {
    head: u32,
    column: u32,
    part: u32,
}

struct Token {
    query: mat4x4f,
    key: mat4x4f,
    value: f32,
    decay: f32,
    rate: f32,
}

fn clip(values: mat4x4f, part: u32) -> mat4x4f {
    if KEY_WIDTH % 16u == 0u {
        return values;
    }
    return clip16(values, 16u * part, KEY_WIDTH);
}

fn load_token(token: u32, share: Share) -> Token {
    let key_index = vec3u(share.head % arguments.key_heads, token, 0u);
    return Token(
        clip(queries_load16(queries_row(key_index), share.part), share.part),
        clip(keys_load16(keys_row(key_index), share.part), share.part),
        values_value(values_row(vec3u(share.head, token, 0u)) + 4u * share.column),
        decays_value(decays_row(vec3u(token, 0u, 0u)) + 4u * share.head),
        rates_value(rates_row(vec3u(token, 0u, 0u)) + 4u * share.head),
    );
}

// Keys beyond the last repeat it.
fn state_at(slot: u32, share: Share, key: u32) -> u32 {
    return state_row(vec3u(min(16u * share.part + key, KEY_WIDTH - 1u), share.head, slot)) + 4u * share.column;
}

fn recall(slot: u32, share: Share) -> mat4x4f {
    var memory = mat4x4f();
    if slot != NO_SOURCE {
        for (var key = 0u; key < 16u; key++) {
            memory[key / 4u][key & 3u] = state_value(state_at(slot, share, key));
        }
    }
    return clip(memory, share.part);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3u, @builtin(local_invocation_index) thread: u32) {
    // Along z lie the tokens or the slots, whichever are fewer. Either way, each run is taken once.
    let by_token = arguments.tokens <= arguments.slots;
    let run = find_run(select(place.z, target_of(place.z), by_token), thread);
    if run.first == run.end || (by_token && run.first != place.z) {
        return;
    }
    let column = place.x * COLUMNS + thread % COLUMNS;
    let share = Share(place.y, min(column, arguments.width - 1u), thread / COLUMNS);

    var memory = recall(run.source, share);
    var next = load_token(run.first, share);
    for (var token = run.first; token < run.end; token++) {
        // Loading a token ahead hides the wait for it.
        let now = next;
        next = load_token(min(token + 1u, run.end - 1u), share);

        memory *= exp(now.decay);
        let half = (token & 1u) * THREADS;
        partial_sums[half + thread] = vec3f(dot16(memory, now.key), dot16(memory, now.query), dot16(now.key, now.query));
        workgroupBarrier();
        var sums = vec3f();
        for (var part = 0u; part < PARTS; part++) {
            sums += partial_sums[half + part * COLUMNS + thread % COLUMNS];
        }
        let correction = now.rate * (now.value - sums.x);
        memory += now.key * correction;
#if OUTPUTS
        if share.part == 0u && column < arguments.width {
            output_store(output_row(vec3u(share.head, token, 0u)) + 4u * column, sums.y + correction * sums.z);
        }
#endif
    }
#if KEEP
    for (var key = 0u; key < 16u; key++) {
        if column < arguments.width && 16u * share.part + key < KEY_WIDTH {
            state_store(state_at(run.slot, share, key), memory[key / 4u][key & 3u]);
        }
    }
#endif
}
