// The first indices of each row in sorted order. A thread counts the values that come before its own, which is where
// its index goes. That is quadratic, but rows are short, and it needs one barrier where a sorting network needs dozens.

#include output_rows

const THREADS = 64u;

var<workgroup> keys: array<vec4u, MAX_WIDTH / 4u>;

// Integers in the wanted order. Both zeros are one key, NaN is above every number, and padding comes last.
fn sort_keys(row: u32, run: u32) -> vec4u {
    let bits = bitcast<vec4u>(x_load4(row, run));
    let magnitude = bits & vec4u(0x7fffffffu);
    let numbers = select(0x80000000u + magnitude, 0x80000000u - magnitude, bits != magnitude);
    var ordered = select(numbers, vec4u(0xffffffffu), magnitude > vec4u(0x7f800000u));
#if DESCENDING
    ordered = ~ordered;
#endif
    return select(vec4u(0xffffffffu), ordered, 4u * run + vec4u(0u, 1u, 2u, 3u) < vec4u(arguments.width));
}

@compute @workgroup_size(THREADS)
fn main(place: Place, @builtin(local_invocation_index) thread: u32) {
    let index = row_index(workgroup_number(place));
    let width = select(0u, arguments.width, is_inside(index));
    for (var run = thread; 4u * run < width; run += THREADS) {
        keys[run] = sort_keys(x_row(index), run);
    }
    workgroupBarrier();

    let own = place.id.z * THREADS + thread;
    if own >= width {
        return;
    }
    let key = vec4u(keys[own / 4u][own & 3u]);
    var before = vec4u();
    for (var run = 0u; 4u * run < width; run++) {
        let is_earlier = 4u * run + vec4u(0u, 1u, 2u, 3u) < vec4u(own);
        before += vec4u(select(keys[run] < key, keys[run] <= key, is_earlier));
    }
    let rank = before.x + before.y + before.z + before.w;
    if rank < arguments.output_size0 {
        output_store_word(output_row(index) + 4u * rank, own);
    }
}
