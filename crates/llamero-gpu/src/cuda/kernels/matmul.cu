// A tile of 64 rows by 64 tokens, without tensor cores. Both sides pass through shared memory as f32, 32 values of a
// row at a time, and each thread keeps 4 rows by 8 tokens in registers.

constexpr u32 TOKENS = 64;

#include product

// A row is 8 vectors. The ninth puts neighbouring rows in different banks.
__shared__ Floats weights[64][9];
__shared__ Floats inputs[TOKENS][9];

KERNEL(a) {
    Share share = {a};
    if (!share.enter(64 * blockIdx.y, 64)) return;
    const u32 loaded = threadIdx.x / 2, half = threadIdx.x % 2, row = threadIdx.x % 16, token = threadIdx.x / 16;
    const auto weight_row = a.matrix.row(share.weights(64 * blockIdx.y + loaded));
    const auto input_row = a.x.row(share.token(loaded));

    float sums[8][4] = {};
    for (u32 group = 0; 32 * group < a.width; group++) {
        const Sixteen own_weights = weight_row.sixteen<RAGGED>(2 * group + half, a.width);
        const Sixteen own_inputs = input_row.sixteen<RAGGED>(2 * group + half, a.width);
        __syncthreads();
        UNROLLED for (u32 at = 0; at < 4; at++) {
            weights[loaded][4 * half + at] = own_weights.quarters[at];
            inputs[loaded][4 * half + at] = own_inputs.quarters[at];
        }
        __syncthreads();
        // Summing each group by itself keeps the error of a long row small.
        float own[8][4] = {};
        #pragma unroll 2
        for (u32 step = 0; step < 8; step++) {
            UNROLLED for (u32 n = 0; n < 8; n++) {
                UNROLLED for (u32 m = 0; m < 4; m++) own[n][m] = add_dot(own[n][m], weights[row + 16 * m][step], inputs[token + 8 * n][step]);
            }
        }
        UNROLLED for (u32 at = 0; at < 32; at++) sums[at / 4][at % 4] += own[at / 4][at % 4];
    }
    UNROLLED for (u32 n = 0; n < 8; n++) {
        const Index index = share.token(token + 8 * n);
        UNROLLED for (u32 m = 0; m < 4; m++) {
            const u32 own_row = 64 * blockIdx.y + row + 16 * m;
            if (share.has_row(own_row) && share.has_token(token + 8 * n)) finish(a, own_row, index, sums[n][m]);
        }
    }
}
