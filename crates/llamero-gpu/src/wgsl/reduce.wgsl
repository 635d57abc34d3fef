// Sums over a workgroup of `THREADS`, a power of two.

struct Thread {
    @builtin(local_invocation_index) index: u32,
#if SUBGROUPS
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_invocation_id) lane: u32,
#endif
}

var<workgroup> shared_sums: array<mat3x4f, THREADS>;

// Every thread must call this, and every thread gets the total. A barrier must come between two calls.
fn workgroup_sum(own: mat3x4f, thread: Thread) -> mat3x4f {
#if SUBGROUPS
    let sums = mat3x4f(subgroupAdd(own[0]), subgroupAdd(own[1]), subgroupAdd(own[2]));
    if thread.lane == 0u {
        shared_sums[thread.subgroup] = sums;
    }
    workgroupBarrier();
    var total = shared_sums[0];
    for (var subgroup = 1u; subgroup < thread.subgroups; subgroup++) {
        total += shared_sums[subgroup];
    }
    return total;
#else
    shared_sums[thread.index] = own;
    workgroupBarrier();
    for (var half = THREADS / 2u; half > 0u; half /= 2u) {
        if thread.index < half {
            shared_sums[thread.index] += shared_sums[thread.index + half];
        }
        workgroupBarrier();
    }
    return shared_sums[0];
#endif
}
