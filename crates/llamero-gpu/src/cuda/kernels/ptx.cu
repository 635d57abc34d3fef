// All that is particular to the hardware. The shim swaps this file for one of its own, and runs the rest unchanged.

#define DEVICE __device__ __forceinline__

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// The compute capability, such as 75.
constexpr u32 ARCH = __CUDA_ARCH__ / 10;

// After a plain cast, NVRTC 12.9 drops the assumption and emits generic loads. `__cvta_global_to_generic` hangs it.
template <class T>
DEVICE T& global(u64 address) {
    T* pointer;
    asm("mov.u64 %0, %1;" : "=l"(pointer) : "l"(address));
    __builtin_assume(__isGlobal(pointer));
    return *pointer;
}

DEVICE void prefetch(u64 address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The low 16 bits, as an f16.
DEVICE float from_half(u32 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(bits)));
    return value;
}

DEVICE u32 to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// `sum` plus the products of four signed bytes.
DEVICE int dot_bytes(u32 a, u32 b, int sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

// Lanes 8i to 8i + 7 name the 16-byte rows of matrix i in shared memory. Of each, lane n gets word n % 4 of row n / 4.
DEVICE void load_matrices(u32 (&words)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(u32(__cvta_generic_to_shared(row)))
                 : "memory");
}

// The tensor cores' products, named by rows, columns and depth. Each operand is a matrix as `load_matrices` gives it:
// `a0` and `a1` are rows 0 to 7 and 8 to 15, and `a2` and `a3` their next 16 bytes. Lane n sums columns 2 (n % 4) and
// the next, of row n / 4 and then of the row 8 further on.

DEVICE void multiply_bytes_8x8x16(int& sum0, int& sum1, u32 a, u32 b) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(sum0), "+r"(sum1)
                 : "r"(a), "r"(b));
}

DEVICE void multiply_halves_16x8x8(float (&sums)[4], u32 a0, u32 a1, u32 b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a0), "r"(a1), "r"(b));
}

// The rest need compute capability 8.0.

DEVICE void multiply_bytes_16x8x16(int (&sums)[4], u32 a0, u32 a1, u32 b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a0), "r"(a1), "r"(b));
}

DEVICE void multiply_bytes_16x8x32(int (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

DEVICE void multiply_halves_16x8x16(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
