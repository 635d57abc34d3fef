// `ROWS` queries of one key-value head, against 64 keys at a time, with a running softmax.
//
// Each thread first scores one key for every query, then mixes four columns of the values (eight of a wide head)
// for some of the queries, so state is read once for them all. With `SPLIT`, workgroups along z take turns at the tiles
// of keys, and leave partial results for `attention_merge`. A sink is the score that the first of them starts from.

const THREADS = 64u;
const KEY_RUNS = (KEY_WIDTH + 15u) / 16u;
// Threads that mix the same columns, and the queries that each of them has.
const SHARERS = THREADS / COLUMNS;
const OWN_ROWS = (ROWS + SHARERS - 1u) / SHARERS;
const OWN_COLUMNS = (VALUE_WIDTH + 4u * COLUMNS - 1u) / (4u * COLUMNS);
const HIDDEN = -3e38;

var<workgroup> scaled: array<mat4x4f, ROWS * KEY_RUNS>;
var<workgroup> scores: array<f32, ROWS * (THREADS + 1u)>;
var<workgroup> cells: array<u32, THREADS>;
// For each query: where its page list starts, the positions that it sees, its largest score, and how that last changed.
var<workgroup> lists: array<u32, ROWS>;
var<workgroup> spans: array<vec2u, ROWS>;
var<workgroup> largest: array<f32, ROWS>;
var<workgroup> rescale: array<f32, ROWS>;

fn score_at(row: u32, key: u32) -> u32 {
    return row * (THREADS + 1u) + key;
}

// The head and token of a query.
fn query_index(place: vec3u, row: u32) -> vec3u {
    let query = min(place.x * ROWS + row, arguments.query_count - 1u);
    return vec3u(place.y * arguments.group + query % arguments.group, query / arguments.group, 0u);
}

fn clip(values: mat4x4f, run: u32) -> mat4x4f {
    if KEY_WIDTH % 16u == 0u {
        return values;
    }
    return clip16(values, 16u * run, KEY_WIDTH);
}

fn load_queries(place: vec3u, thread: u32) {
    for (var at = thread; at < ROWS * KEY_RUNS; at += THREADS) {
        let query = queries_load16(queries_row(query_index(place, at / KEY_RUNS)), at % KEY_RUNS);
        scaled[at] = clip(query, at % KEY_RUNS) * bitcast<f32>(arguments.scale);
    }
    if thread < ROWS {
        let token = query_index(place, thread).y;
        let list = starts_index(starts_row(vec3u()), token);
        let position = positions_index(positions_row(vec3u()), token);
        let valid = list < arguments.listed && position < 0x80000000u && position / PAGE < arguments.listed - list;
        if !valid {
            report_fault();
        }
        lists[thread] = list;
        let end = select(0u, position + 1u, valid);
        spans[thread] = vec2u(end - min(end, arguments.window), end);
        largest[thread] = HIDDEN;
#if SINKS
        if place.z == 0u {
            largest[thread] = max(HIDDEN, sinks_value(sinks_row(vec3u()) + 4u * query_index(place, thread).x));
        }
#endif
    }
}

// Scores the key at `position` for the queries in `rows`, which share a sequence.
fn score_key(head: u32, position: u32, end: u32, rows: vec2u, thread: u32) {
    var sums = array<f32, ROWS>();
    if position < end {
        var page = pages_index(pages_row(vec3u()), lists[rows.x] + position / PAGE);
        if page >= arguments.page_count {
            report_fault();
            page = 0u;
        }
        let cell = page * PAGE + position % PAGE;
        cells[thread] = cell;
        for (var run = 0u; run < KEY_RUNS; run++) {
            let key = clip(keys_load16(keys_row(vec3u(cell, head, 0u)), run), run);
            for (var row = 0u; row < ROWS; row++) {
                sums[row] += dot16(key, scaled[row * KEY_RUNS + run]);
            }
        }
    }
    for (var row = 0u; row < ROWS; row++) {
        let is_seen = row >= rows.x && row < rows.y && position >= spans[row].x && position < spans[row].y;
        scores[score_at(row, thread)] = select(HIDDEN, sums[row], is_seen);
    }
}

// Turns the first `count` scores of each query into weights relative to its largest so far.
fn weigh_scores(count: u32, thread: u32) {
    workgroupBarrier();
    if thread < ROWS {
        var top = largest[thread];
        for (var key = 0u; key < count; key++) {
            top = max(top, scores[score_at(thread, key)]);
        }
        rescale[thread] = exp(largest[thread] - top);
        largest[thread] = top;
    }
    workgroupBarrier();
    for (var row = 0u; row < ROWS; row++) {
        let score = scores[score_at(row, thread)];
        scores[score_at(row, thread)] = select(exp(score - largest[row]), 0.0, score == HIDDEN);
    }
    workgroupBarrier();
}

fn store_four(row: u32, column: u32, results: vec4f) {
    for (var lane = 0u; lane < 4u && 4u * column + lane < VALUE_WIDTH; lane++) {
        output_store(row + 16u * column + 4u * lane, results[lane]);
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3u, @builtin(local_invocation_index) thread: u32) {
    load_queries(place, thread);
    workgroupBarrier();

    let column = thread % COLUMNS;
    let first_own = thread / COLUMNS * OWN_ROWS;
    let mixes_values = first_own < ROWS && 4u * column < VALUE_WIDTH;
    var mixes = array<array<vec4f, OWN_ROWS>, OWN_COLUMNS>();
    var totals = array<f32, OWN_ROWS>();
#if SINKS
    for (var own = 0u; own < OWN_ROWS; own++) {
        totals[own] = f32(place.z == 0u);
    }
#endif

    // The queries nearly always share one sequence, and their windows touch. If not, each such group takes a turn, so
    // no page is looked up that lies outside every window.
    var rows = vec2u();
    while rows.y < ROWS {
        rows.x = rows.y;
        var span = spans[rows.x];
        for (rows.y++; rows.y < ROWS; rows.y++) {
            let next = spans[rows.y];
            if lists[rows.y] != lists[rows.x] || next.x > span.y || next.y < span.x {
                break;
            }
            span = vec2u(min(span.x, next.x), max(span.y, next.y));
        }
        for (var first = span.x + place.z * THREADS; first < span.y; first += arguments.splits * THREADS) {
            let count = min(THREADS, span.y - first);
            score_key(place.y, first + thread, span.y, rows, thread);
            weigh_scores(count, thread);
            if mixes_values {
                for (var own = 0u; own < OWN_ROWS; own++) {
                    for (var part = 0u; part < OWN_COLUMNS; part++) {
                        mixes[part][own] *= rescale[first_own + own];
                    }
                    totals[own] *= rescale[first_own + own];
                }
                for (var key = 0u; key < count; key++) {
                    let row = values_row(vec3u(cells[key], place.y, 0u));
                    for (var part = 0u; part < OWN_COLUMNS; part++) {
                        let value = values_load4(row, min(column + part * COLUMNS, (VALUE_WIDTH - 1u) / 4u));
                        for (var own = 0u; own < OWN_ROWS; own++) {
                            // One sequence's infinite value must not reach another through a weight of zero.
                            let weight = scores[score_at(first_own + own, key)];
                            mixes[part][own] = select(mixes[part][own], fma(vec4f(weight), value, mixes[part][own]), weight != 0.0);
                            totals[own] += select(0.0, weight, part == 0u);
                        }
                    }
                }
            }
            workgroupBarrier();
        }
    }

    for (var own = 0u; own < OWN_ROWS; own++) {
        let row = first_own + own;
        if mixes_values && place.x * ROWS + row < arguments.query_count {
            let at = output_row(vec3u(query_index(place, row).xy, place.z));
#if SPLIT
            let divisor = 1.0;
            if column == 0u {
                output_store(at + 4u * VALUE_WIDTH, largest[row]);
                output_store(at + 4u * VALUE_WIDTH + 4u, totals[own]);
            }
#else
            let divisor = totals[own];
#endif
            for (var part = 0u; part < OWN_COLUMNS; part++) {
                store_four(at, column + part * COLUMNS, mixes[part][own] / divisor);
            }
        }
    }
}
