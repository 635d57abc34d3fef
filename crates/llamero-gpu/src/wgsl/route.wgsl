// Sorts the tokens' choices by expert, and cuts each expert's share into tiles of at most `TILE`, in one workgroup.
//
// `routes` gets three words for each of `tiles` tiles: its expert, where its list starts, and its length, which is
// zero for spare tiles. The lists follow, as `choice | token << 16`. Their order varies, but no result depends on it.

const THREADS = 128u;

// For each expert, how often it was chosen, and later where its next entry goes.
var<workgroup> cursors: array<atomic<u32>, MAX_EXPERTS>;
// The entries and tiles of each thread's experts.
var<workgroup> shares: array<vec2u, THREADS>;

fn expert_of(pair: u32) -> u32 {
    return choices_index(choices_row(vec3u()), pair);
}

fn put(word: u32, value: u32) {
    routes_store_word(routes_row(vec3u()) + 4u * word, value);
}

fn put_tile(tile: u32, expert: u32, first: u32, length: u32) {
    put(3u * tile, expert);
    put(3u * tile + 1u, first);
    put(3u * tile + 2u, length);
}

fn count_choices(thread: u32) {
    for (var expert = thread; expert < arguments.experts; expert += THREADS) {
        atomicStore(&cursors[expert], 0u);
    }
    workgroupBarrier();
    for (var pair = thread; pair < arguments.pairs; pair += THREADS) {
        if expert_of(pair) < arguments.experts {
            atomicAdd(&cursors[expert_of(pair)], 1u);
        } else {
            report_fault();
        }
    }
    workgroupBarrier();
}

fn lay_out_tiles(thread: u32) {
    var share = vec2u();
    for (var expert = thread; expert < arguments.experts; expert += THREADS) {
        let count = atomicLoad(&cursors[expert]);
        share += vec2u(count, (count + TILE - 1u) / TILE);
    }
    shares[thread] = share;
    workgroupBarrier();

    var next = vec2u(3u * arguments.tiles, 0u);
    var filled = 0u;
    for (var other = 0u; other < THREADS; other++) {
        next += select(vec2u(), shares[other], other < thread);
        filled += shares[other].y;
    }
    for (var expert = thread; expert < arguments.experts; expert += THREADS) {
        let count = atomicExchange(&cursors[expert], next.x);
        for (var done = 0u; done < count; done += TILE) {
            put_tile(next.y, expert, next.x + done, min(TILE, count - done));
            next.y++;
        }
        next.x += count;
    }
    for (var spare = filled + thread; spare < arguments.tiles; spare += THREADS) {
        put_tile(spare, 0u, 0u, 0u);
    }
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    count_choices(thread);
    lay_out_tiles(thread);
    for (var pair = thread; pair < arguments.pairs; pair += THREADS) {
        if expert_of(pair) < arguments.experts {
            put(atomicAdd(&cursors[expert_of(pair)], 1u), (pair % arguments.used) | ((pair / arguments.used) << 16u));
        }
    }
}
