// The first indices of each row in sorted order. A thread counts the values that come before its own, which is where
// its index goes. That is quadratic, but rows are short, and it needs one barrier where a sorting network needs dozens.

#include output_rows

__shared__ u32 keys[MAX_WIDTH];

// An integer in the wanted order. Both zeros are one key, and NaN is above every number.
DEVICE u32 sort_key(float value) {
    const u32 magnitude = magnitude_bits(value);
    const u32 ascending = value != value ? 0xffffffff : __float_as_uint(value) == magnitude ? 0x80000000 + magnitude : 0x80000000 - magnitude;
    return DESCENDING ? ~ascending : ascending;
}

KERNEL(a) {
    const Index index = row_index(a, block_number());
    if (!is_inside(a, index)) return;
    for (u32 column = threadIdx.x; column < a.width; column += THREADS) keys[column] = sort_key(a.x.row(index).value(column));
    __syncthreads();

    const u32 own = blockIdx.z * THREADS + threadIdx.x;
    if (own >= a.width) return;
    u32 rank = 0;
    for (u32 other = 0; other < a.width; other++) rank += other < own ? keys[other] <= keys[own] : keys[other] < keys[own];
    if (rank < a.output_size0) a.output.row(index).store(rank, own);
}
