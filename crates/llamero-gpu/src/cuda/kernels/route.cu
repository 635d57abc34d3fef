// Sorts the tokens' choices by expert, and cuts each expert's share into tiles of at most `TILE`, in one block.
//
// `routes` gets three words for each of `tiles` tiles: its expert, where its list starts, and its length, which is
// zero for spare tiles. The lists follow, as `choice | token << 16`. Their order varies, but no result depends on it.

// For each expert, how often it was chosen, and later where its next entry goes.
__shared__ u32 cursors[MAX_EXPERTS];
// What each thread's experts need.
__shared__ u32 entry_counts[THREADS], tile_counts[THREADS];

DEVICE void put_tile(const Arguments& a, u32 tile, u32 expert, u32 first, u32 length) {
    a.routes.row().store(3 * tile, expert);
    a.routes.row().store(3 * tile + 1, first);
    a.routes.row().store(3 * tile + 2, length);
}

DEVICE void lay_out_tiles(const Arguments& a) {
    u32 entries = 0, tiles = 0;
    for (u32 expert = threadIdx.x; expert < a.experts; expert += THREADS) {
        entries += cursors[expert];
        tiles += ceil_div(cursors[expert], TILE);
    }
    entry_counts[threadIdx.x] = entries;
    tile_counts[threadIdx.x] = tiles;
    __syncthreads();

    u32 entry = 3 * a.tiles, tile = 0, filled = 0;
    for (u32 other = 0; other < THREADS; other++) {
        if (other < threadIdx.x) entry += entry_counts[other], tile += tile_counts[other];
        filled += tile_counts[other];
    }
    for (u32 expert = threadIdx.x; expert < a.experts; expert += THREADS) {
        const u32 count = cursors[expert];
        for (u32 done = 0; done < count; done += TILE) put_tile(a, tile++, expert, entry + done, min(TILE, count - done));
        cursors[expert] = entry;
        entry += count;
    }
    for (u32 spare = filled + threadIdx.x; spare < a.tiles; spare += THREADS) put_tile(a, spare, 0, 0, 0);
}

KERNEL(a) {
    for (u32 expert = threadIdx.x; expert < a.experts; expert += THREADS) cursors[expert] = 0;
    __syncthreads();
    for (u32 pair = threadIdx.x; pair < a.pairs; pair += THREADS) {
        const u32 expert = a.choices.row().index(pair);
        if (expert < a.experts) {
            atomicAdd(&cursors[expert], 1u);
        } else {
            a.fault.report();
        }
    }
    __syncthreads();
    lay_out_tiles(a);
    __syncthreads();
    for (u32 pair = threadIdx.x; pair < a.pairs; pair += THREADS) {
        const u32 expert = a.choices.row().index(pair);
        if (expert < a.experts) a.routes.row().store(atomicAdd(&cursors[expert], 1u), pair % a.used | pair / a.used << 16);
    }
}
