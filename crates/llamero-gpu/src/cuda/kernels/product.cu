// What the matmul kernels share: which rows and tokens a block's numbers stand for, and where results go.
//
// Rows and tokens beyond the last repeat it, so that loads need no branch.

#if ROUTED
// Tokens times the experts that they chose. With `TILE`, a block takes one of the tiles that `route` made. Without, it
// takes one choice of one token, and `routes` is just the choices.
//
// The experts are seen as one tall matrix, in which they lie `pitch` rows apart. `bound` of its rows are bound, from
// `first` on; other dispatches compute the rest.
struct Share {
    const Arguments& a;
    // Where the expert starts among the bound rows.
    int start;
    // Where the tile's list starts, and its length.
    u32 list, length;

    // Looks up the block's expert, and says whether there is anything to compute in these rows of it.
    DEVICE bool enter(u32 first_row, u32 row_count) {
        const auto routes = a.routes.row();
        const u32 expert = routes.index(TILE ? 3 * blockIdx.x : blockIdx.x);
        if (expert >= a.experts) {
            a.fault.report();
            return false;
        }
        list = TILE ? routes.index(3 * blockIdx.x + 1) : 0;
        length = TILE ? routes.index(3 * blockIdx.x + 2) : 1;
        start = int(expert * a.pitch) - int(a.first);
        return length > 0 && start + int(first_row + row_count) > 0 && start + int(first_row) < int(a.bound);
    }

    DEVICE bool has_row(u32 row) const { return row < a.rows && u32(start + int(row)) < a.bound; }
    DEVICE bool has_token(u32 token) const { return token < length; }

    DEVICE Index weights(u32 row) const {
        return {u32(min(max(start + int(min(row, a.rows - 1)), 0), int(a.bound) - 1)), 0, 0};
    }

    DEVICE Index token(u32 token) const {
        if (!TILE) return {blockIdx.x % a.used, blockIdx.x / a.used, 0};
        const u32 entry = a.routes.row().index(list + min(token, length - 1));
        return {entry & 0xffff, entry >> 16, 0};
    }
};
#else
// `TOKENS` tokens times one matrix. Along z lie the planes of `x` and the output.
struct Share {
    const Arguments& a;
    u32 y, z;

    DEVICE bool enter(u32, u32) {
        y = blockIdx.z % a.planes;
        z = blockIdx.z / a.planes;
        return true;
    }

    DEVICE bool has_row(u32 row) const { return row < a.rows; }
    DEVICE bool has_token(u32 token) const { return TOKENS * blockIdx.x + token < a.tokens; }
    DEVICE Index weights(u32 row) const { return {min(row, a.rows - 1), y / a.served2, z / a.served3}; }
    DEVICE Index token(u32 token) const { return {min(TOKENS * blockIdx.x + token, a.tokens - 1), y, z}; }
};
#endif

DEVICE void finish(const Arguments& a, u32 row, Index token, float product) {
#if ADD
    product += a.addend.row(token).value(row);
#endif
    a.output.row(token).store(row, product);
}
