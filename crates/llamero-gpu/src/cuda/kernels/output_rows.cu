// For kernels whose blocks are numbered along x, then y.

DEVICE u32 block_number() {
    return blockIdx.x + blockIdx.y * gridDim.x;
}

// The index of row number `row` of the output.
DEVICE Index row_index(const Arguments& a, u32 row) {
    const u32 plane = row / a.output_size1;
    return {row % a.output_size1, plane % a.output_size2, plane / a.output_size2};
}

// The last blocks of a grid can lie beyond the output.
DEVICE bool is_inside(const Arguments& a, Index index) {
    return index.z < a.output_size3;
}
