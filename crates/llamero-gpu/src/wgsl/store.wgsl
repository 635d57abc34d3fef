// Rotates heads, stores them at indexed rows in the target's type, or both. Up to three such jobs run side by side:
// the grid is tokens by pieces by jobs.

#include store_job as first
#if JOBS == 3
#include store_job as second
#include store_job as third
#endif

const THREADS = 64u;
const SKIP = 0xffffffffu;

#if INDICES
var<workgroup> overwritten: atomic<u32>;

// The row that `token` goes to. Where an index repeats, only the last token is stored.
fn find_row(token: u32, thread: u32) -> u32 {
    let row = indices_index(indices_row(vec3u()), token);
    if thread == 0u {
        atomicStore(&overwritten, 0u);
    }
    workgroupBarrier();
    for (var later = token + 1u + thread; later < arguments.tokens; later += THREADS) {
        if indices_index(indices_row(vec3u()), later) == row {
            atomicStore(&overwritten, 1u);
        }
    }
    workgroupBarrier();
    if row >= arguments.limit {
        report_fault();
        return SKIP;
    }
    return select(row, SKIP, atomicLoad(&overwritten) != 0u);
}
#else
fn find_row(token: u32, thread: u32) -> u32 {
    return SKIP;
}
#endif

// Rounds to the nearest bf16, ties to even.
fn brain_bits(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, (bits & 0x7fffffffu) > 0x7f800000u);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = find_row(place.x, thread);
    let unit = place.y * THREADS + thread;
    switch place.z {
#if JOBS == 3
        case 1u: {
            second_run(place.x, row, unit);
        }
        case 2u: {
            third_run(place.x, row, unit);
        }
#endif
        default: {
            first_run(place.x, row, unit);
        }
    }
}
