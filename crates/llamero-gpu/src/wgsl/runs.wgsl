// Finding the runs of a recurrent op: the stretches of tokens that share a target slot.

const NO_SOURCE = 0xffffffffu;

struct Run {
    first: u32,
    end: u32,
    // The slot that its state comes from, or `NO_SOURCE` for zeros.
    source: u32,
    // The slot that its state goes to.
    slot: u32,
}

var<workgroup> run_first: atomic<u32>;
var<workgroup> run_end: atomic<u32>;

fn target_of(token: u32) -> u32 {
    return targets_index(targets_row(vec3u()), token);
}

// The run whose target is `slot`. It is empty if there is none, or if it names a slot that does not exist.
// Every thread must call this, once.
fn find_run(slot: u32, thread: u32) -> Run {
    if thread == 0u {
        atomicStore(&run_first, arguments.tokens);
        atomicStore(&run_end, 0u);
    }
    workgroupBarrier();
    var own = vec2u(arguments.tokens, 0u);
    for (var token = thread; token < arguments.tokens; token += THREADS) {
        if target_of(token) >= arguments.slots {
            report_fault();
        } else if target_of(token) == slot {
            own = vec2u(min(own.x, token), token + 1u);
        }
    }
    if own.y > 0u {
        atomicMin(&run_first, own.x);
        atomicMax(&run_end, own.y);
    }
    workgroupBarrier();

    let first = atomicLoad(&run_first);
    if first == arguments.tokens {
        return Run();
    }
    let source = sources_index(sources_row(vec3u()), first);
    if source >= arguments.slots && source != NO_SOURCE {
        report_fault();
        return Run();
    }
    return Run(first, atomicLoad(&run_end), source, slot);
}
