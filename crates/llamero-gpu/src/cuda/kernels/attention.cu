// `ROWS` queries of one key-value head, with a running softmax.
//
// The warps take turns at the pages, and meet only at the end. In a page, each lane first scores one key for every
// query, and then mixes its own columns of the values for them all, so state is read once. With `SPLIT`, blocks along z
// take turns too, and leave partial results for `attention_merge`. A sink is the score that the first warp starts from.

static_assert(PAGE == WARP, "a lane has one key of a page");

constexpr u32 WARPS = THREADS / WARP;
constexpr u32 KEY_RUNS = ceil_div(KEY_WIDTH, 16), VALUE_FOURS = ceil_div(VALUE_WIDTH, 4);
// The lanes that span a value. A narrow head leaves room for several such teams, which take turns at the keys.
constexpr u32 TEAM = COLUMNS < WARP ? COLUMNS : WARP;
constexpr u32 OWN_FOURS = ceil_div(VALUE_FOURS, TEAM);
constexpr float HIDDEN = -3e38f;

// The positions that a query sees, and where its list of pages starts.
struct Sight {
    u32 first, end, list;
};

__shared__ Floats queries[ROWS][4 * KEY_RUNS];
__shared__ Sight sights[ROWS];
__shared__ float weights[WARPS][ROWS][PAGE];
__shared__ float warp_largest[ROWS][WARPS];
__shared__ float warp_totals[ROWS][WARPS];
__shared__ Floats mixed[ROWS][OWN_FOURS * TEAM];

// A lane's running softmax. Weights are relative to the largest score so far, which the whole warp agrees on.
struct Softmax {
    float largest[ROWS];
    float totals[ROWS];
    Floats mixes[ROWS][OWN_FOURS];

    DEVICE void rebase(u32 row, float top) {
        const float factor = expf(largest[row] - top);
        largest[row] = top;
        totals[row] *= factor;
        UNROLLED for (u32 own = 0; own < OWN_FOURS; own++) mixes[row][own] = mixes[row][own] * factor;
    }
};

// The head and token of a query.
DEVICE Index query_index(const Arguments& a, u32 row) {
    const u32 query = min(blockIdx.x * ROWS + row, a.query_count - 1);
    return {blockIdx.y * a.group + query % a.group, query / a.group, 0};
}

DEVICE void load_queries(const Arguments& a) {
    for (u32 at = threadIdx.x; at < ROWS * 4 * KEY_RUNS; at += THREADS) {
        const u32 row = at / (4 * KEY_RUNS), number = at % (4 * KEY_RUNS);
        const Floats query = a.queries.row(query_index(a, row)).four(number);
        queries[row][number] = (KEY_WIDTH % 16 ? clipped(query, 4 * number, KEY_WIDTH) : query) * __uint_as_float(a.scale);
    }
    if (threadIdx.x < ROWS) {
        const u32 token = query_index(a, threadIdx.x).y;
        const u32 list = a.starts.row().index(token), position = a.positions.row().index(token);
        const bool is_valid = list < a.listed && position < 0x80000000 && position / PAGE < a.listed - list;
        if (!is_valid) a.fault.report();
        const u32 end = is_valid ? position + 1 : 0;
        sights[threadIdx.x] = {end - min(end, a.window), end, list};
    }
}

// Takes in the keys of one page that lie in `sight`, for the queries from `first_row` to `end_row`.
DEVICE void attend(const Arguments& a, Softmax& softmax, u32 number, Sight sight, u32 first_row, u32 end_row) {
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, start = PAGE * number, position = start + lane;
    const u32 first = max(sight.first, start) - start, end = min(sight.end - start, PAGE);
    u32 page = a.pages.row().index(sight.list + number);
    if (page >= a.page_count) {
        a.fault.report();
        page = 0;
    }

    float scores[ROWS] = {};
    const auto key = a.keys.row(PAGE * page + min(max(lane, first), end - 1), blockIdx.y);
    #pragma unroll(ROWS <= 4 ? 4 : 1)
    for (u32 run = 0; run < KEY_RUNS; run++) {
        const Sixteen values = key.sixteen<KEY_WIDTH % 16 != 0>(run, KEY_WIDTH);
        UNROLLED for (u32 row = 0; row < ROWS; row++) {
            UNROLLED for (u32 at = 0; at < 4; at++) scores[row] = add_dot(scores[row], values.quarters[at], queries[row][4 * run + at]);
        }
    }
    UNROLLED for (u32 row = 0; row < ROWS; row++) {
        const bool is_seen = row >= first_row && row < end_row && position >= sights[row].first && position < sights[row].end;
        softmax.rebase(row, fmaxf(softmax.largest[row], warp_max(is_seen ? scores[row] : HIDDEN)));
        const float weight = is_seen ? expf(scores[row] - softmax.largest[row]) : 0.0f;
        softmax.totals[row] += weight;
        weights[warp][row][lane] = weight;
    }
    __syncwarp();

    #pragma unroll(ROWS * OWN_FOURS > 16 ? 1 : ROWS <= 4 ? 8 : 2)
    for (u32 cell = first + lane / TEAM; cell < end; cell += WARP / TEAM) {
        UNROLLED for (u32 own = 0; own < OWN_FOURS; own++) {
            const Floats value = a.values.row(PAGE * page + cell, blockIdx.y).four(min(own * TEAM + lane % TEAM, VALUE_FOURS - 1));
            UNROLLED for (u32 row = 0; row < ROWS; row++) {
                // One sequence's infinite value must not reach another through a weight of zero.
                const float weight = weights[warp][row][cell];
                if (weight != 0.0f) softmax.mixes[row][own] = add_scaled(softmax.mixes[row][own], value, weight);
            }
        }
    }
    __syncwarp();
}

DEVICE float largest_of_warps(u32 row) {
    float top = HIDDEN;
    UNROLLED for (u32 warp = 0; warp < WARPS; warp++) top = fmaxf(top, warp_largest[row][warp]);
    return top;
}

// Sums over the teams and the warps, in a fixed order, into `mixed` and `warp_totals`.
DEVICE void join(Softmax& softmax) {
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    UNROLLED for (u32 row = 0; row < ROWS; row++) {
        if (lane == 0) warp_largest[row][warp] = softmax.largest[row];
    }
    __syncthreads();
    UNROLLED for (u32 row = 0; row < ROWS; row++) {
        softmax.rebase(row, largest_of_warps(row));
        const float total = warp_sum(softmax.totals[row]);
        if (lane == 0) warp_totals[row][warp] = total;
        UNROLLED for (u32 step = TEAM; step < WARP; step *= 2) {
            UNROLLED for (u32 at = 0; at < 4; at++) softmax.mixes[row][0][at] += __shfl_xor_sync(ALL_LANES, softmax.mixes[row][0][at], step);
        }
    }
    #pragma unroll 1
    for (u32 turn = 0; turn < WARPS; turn++) {
        UNROLLED for (u32 at = 0; at < ROWS * OWN_FOURS; at++) {
            if (turn != warp || lane >= TEAM) continue;
            Floats& sum = mixed[at / OWN_FOURS][at % OWN_FOURS * TEAM + lane];
            sum = add_scaled(turn > 0 ? sum : Floats{}, softmax.mixes[at / OWN_FOURS][at % OWN_FOURS], 1.0f);
        }
        __syncthreads();
    }
}

DEVICE void store_results(const Arguments& a) {
    for (u32 row = threadIdx.x / WARP; row < ROWS && blockIdx.x * ROWS + row < a.query_count; row += WARPS) {
        const Index query = query_index(a, row);
        const auto output = a.output.row(query.x, query.y, blockIdx.z);
        float total = 0.0f;
        UNROLLED for (u32 warp = 0; warp < WARPS; warp++) total += warp_totals[row][warp];
        for (u32 column = threadIdx.x % WARP; column < VALUE_WIDTH; column += WARP) {
            output.store(column, mixed[row][column / 4][column % 4] / (SPLIT ? 1.0f : total));
        }
        if (SPLIT && threadIdx.x % WARP == 0) {
            output.store(VALUE_WIDTH, largest_of_warps(row));
            output.store(VALUE_WIDTH + 1, total);
        }
    }
}

KERNEL(a) {
    load_queries(a);
    __syncthreads();

    const u32 turn = blockIdx.z * WARPS + threadIdx.x / WARP;
    Softmax softmax = {};
    UNROLLED for (u32 row = 0; row < ROWS; row++) {
        softmax.largest[row] = HIDDEN;
#if SINKS
        if (turn == 0) softmax.largest[row] = fmaxf(HIDDEN, a.sinks.row().value(query_index(a, row).x));
        softmax.totals[row] = turn == 0 && threadIdx.x == 0;
#endif
    }

    // The queries nearly always share one sequence, and their windows touch. If not, each such group takes a turn, so
    // no page is looked up that lies outside every window.
    #pragma unroll 1
    for (u32 first_row = 0, end_row; first_row < ROWS; first_row = end_row) {
        Sight sight = sights[first_row];
        #pragma unroll 1
        for (end_row = first_row + 1; end_row < ROWS; end_row++) {
            const Sight next = sights[end_row];
            if (next.list != sight.list || next.first > sight.end || next.end < sight.first) break;
            sight = {min(sight.first, next.first), max(sight.end, next.end), sight.list};
        }
        #pragma unroll 1
        for (u32 number = sight.first / PAGE + turn; number < ceil_div(sight.end, PAGE); number += a.splits * WARPS) {
            attend(a, softmax, number, sight, first_row, end_row);
        }
    }
    join(softmax);
    store_results(a);
}
