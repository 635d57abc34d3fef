// Joins the partial results of one query. Each is its mix of values, its largest score and the sum of its weights.
//
// There are no more of them than lanes, so each warp weighs them all at once.

KERNEL(a) {
    const auto partial = [&](u32 split, u32 column) { return a.partials.row(blockIdx.x, blockIdx.y, split).value(column); };
    const u32 lane = threadIdx.x % WARP, own = min(lane, a.splits - 1);
    const float largest = partial(own, a.width), weight = expf(largest - warp_max(largest));
    const float total = warp_sum(lane < a.splits ? weight * partial(own, a.width + 1) : 0.0f);
    for (u32 column = threadIdx.x; column - lane < a.width; column += THREADS) {
        float sum = 0.0f;
        #pragma unroll 8
        for (u32 split = 0; split < a.splits; split++) {
            sum = fmaf(__shfl_sync(ALL_LANES, weight, split), partial(split, min(column, a.width - 1)), sum);
        }
        if (column < a.width) a.output.row(blockIdx.x, blockIdx.y).store(column, sum / total);
    }
}
