// Sums and maxima over a block. Every thread must call these, and every thread gets the result.

__shared__ float warp_results[THREADS / WARP];

// The result of warp number `lane`, and `neutral` in the other lanes.
DEVICE float gather_warps(float result, float neutral) {
    const u32 lane = threadIdx.x % WARP;
    if (lane == 0) warp_results[threadIdx.x / WARP] = result;
    __syncthreads();
    const float gathered = lane < THREADS / WARP ? warp_results[lane] : neutral;
    __syncthreads();
    return gathered;
}

DEVICE float block_sum(float own) {
    return warp_sum(gather_warps(warp_sum(own), 0.0f));
}

DEVICE float block_max(float own) {
    return warp_max(gather_warps(warp_max(own), own));
}
