// Every token times one matrix. `batch` numbers the planes along dimensions 2 and 3 of `x` and the output.
//
// Rows and tokens beyond the last repeat it, so that loads need no branch.

fn enter(item: u32, first_row: u32, row_count: u32) -> bool {
    return true;
}

fn has_row(row: u32) -> bool {
    return row < arguments.rows;
}

fn has_token(token: u32) -> bool {
    return token < arguments.tokens;
}

fn token_index(token: u32, batch: u32) -> vec3u {
    return vec3u(min(token, arguments.tokens - 1u), batch % arguments.planes, batch / arguments.planes);
}

fn weight_index(row: u32, batch: u32) -> vec3u {
    let plane = token_index(0u, batch).yz / vec2u(arguments.served2, arguments.served3);
    return vec3u(min(row, arguments.rows - 1u), plane);
}
