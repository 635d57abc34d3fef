// Tokens times the experts that they chose. With `TILE`, a workgroup takes one of the tiles that `route` made. Without,
// it takes one choice of one token, and `routes` is just the choices.
//
// The experts are seen as one tall matrix, in which they lie `pitch` rows apart. `bound` of its rows are bound, from
// `first` on; other dispatches compute the rest.

// Where the expert starts among the bound rows.
var<private> expert_row: i32;
// Where the tile's list starts, and its length.
var<private> list: vec2u;

fn route(word: u32) -> u32 {
    return routes_index(routes_row(vec3u()), word);
}

// Looks up the workgroup's expert, and says whether there is anything to compute in these rows of it.
fn enter(item: u32, first_row: u32, row_count: u32) -> bool {
#if TILE
    let expert = route(3u * item);
    list = vec2u(route(3u * item + 1u), route(3u * item + 2u));
    if list.y == 0u {
        return false;
    }
#else
    let expert = route(item);
    if expert >= arguments.experts {
        report_fault();
        return false;
    }
#endif
    expert_row = i32(expert * arguments.pitch) - i32(arguments.first);
    return expert_row + i32(first_row + row_count) > 0 && expert_row + i32(first_row) < i32(arguments.bound);
}

fn has_row(row: u32) -> bool {
    return row < arguments.rows && bitcast<u32>(expert_row + i32(row)) < arguments.bound;
}

fn weight_index(row: u32, batch: u32) -> vec3u {
    return vec3u(u32(clamp(expert_row + i32(min(row, arguments.rows - 1u)), 0, i32(arguments.bound) - 1)), 0u, 0u);
}

#if TILE
fn has_token(token: u32) -> bool {
    return token % TILE < list.y;
}

fn token_index(token: u32, batch: u32) -> vec3u {
    let entry = route(list.x + min(token % TILE, list.y - 1u));
    return vec3u(entry & 0xffffu, entry >> 16u, 0u);
}
#else
fn has_token(token: u32) -> bool {
    return true;
}

fn token_index(token: u32, batch: u32) -> vec3u {
    return vec3u(token % arguments.used, token / arguments.used, 0u);
}
#endif
