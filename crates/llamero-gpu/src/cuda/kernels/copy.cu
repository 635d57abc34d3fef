// One small 2-D copy for each block, so that a batch of any size is one launch. Either side may be pinned host memory.

struct Piece {
    u64 source, target, source_stride, target_stride, len, rows;
};

template <class Unit>
DEVICE void copy(const Piece& piece) {
    const u32 units = piece.len / sizeof(Unit);
    #pragma unroll 4
    for (u32 at = threadIdx.x; at < units * u32(piece.rows); at += blockDim.x) {
        const u32 row = at / units, within = at % units * sizeof(Unit);
        global<Unit>(piece.target + row * piece.target_stride + within) = global<Unit>(piece.source + row * piece.source_stride + within);
    }
}

// The table is in host memory, so it is read once.
__shared__ Piece piece;

extern "C" __global__ void run(const u64 table) {
    if (threadIdx.x == 0) piece = global<Piece>(table + blockIdx.x * sizeof(Piece));
    __syncthreads();
    const u64 strides = piece.rows > 1 ? piece.source_stride | piece.target_stride : 0;
    const u64 bits = piece.source | piece.target | piece.len | strides;
    if (bits % 16 == 0) {
        copy<Quad>(piece);
    } else if (bits % 4 == 0) {
        copy<u32>(piece);
    } else {
        copy<u8>(piece);
    }
}
