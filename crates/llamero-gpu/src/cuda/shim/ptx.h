// Stands in for `ptx.cu`, and for what the CUDA compiler builds in. `ARCH` is defined ahead of it.

#define DEVICE inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads, blocks)
#define __shared__ __attribute__((section("shim_shared"), aligned(16))) static

extern "C" char __start_shim_shared[] __attribute__((weak, visibility("hidden")));
extern "C" char __stop_shim_shared[] __attribute__((weak, visibility("hidden")));

// A card faults where this fails.
template <class T>
T& global(u64 address) {
    if (address % alignof(T) != 0) shim_fail("a misaligned access");
    if (address < recent_start || address + sizeof(T) > recent_end) shim_find(address, sizeof(T));
    return *reinterpret_cast<T*>(address);
}

inline void prefetch(u64 address) { global<u8>(address); }

#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define fabsf __builtin_fabsf
#define sqrtf __builtin_sqrtf
#define truncf __builtin_truncf
#define roundf __builtin_roundf
#define expf __builtin_expf
#define log1pf __builtin_log1pf
#define tanhf __builtin_tanhf
#define erfcf __builtin_erfcf
#define sinf __builtin_sinf
#define cosf __builtin_cosf
#define __popc __builtin_popcount

template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline u32 __float_as_uint(float x) { return __builtin_bit_cast(u32, x); }
inline float __uint_as_float(u32 x) { return __builtin_bit_cast(float, x); }
inline int __float2int_rn(float x) { return x != x ? 0 : int(__builtin_rintf(fminf(fmaxf(x, -2e9f), 2e9f))); }
inline u32 to_half(float x) { return __builtin_bit_cast(u16, _Float16(x)); }
inline u32 __funnelshift_r(u32 low, u32 high, u32 shift) { return (u64(high) << 32 | low) >> shift % 32; }

inline float __fmul_rn(float a, float b) {
    volatile float product = a * b;
    return product;
}

inline u32 __byte_perm(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (u32 at = 0; at < 4; at++) result |= u32(u8((u64(high) << 32 | low) >> 8 * (selectors >> 4 * at & 7))) << 8 * at;
    return result;
}

inline int dot_bytes(u32 a, u32 b, int sum) {
    const auto product = [&](u32 shift) { return (signed char)(a >> shift) * (signed char)(b >> shift); };
    return sum + product(0) + product(8) + product(16) + (FAULTY ? 0 : product(24));
}

// Threads change places only when they meet, so these need no lock.
inline u32 atomicAdd(u32* word, u32 value) { return (*word += value) - value; }
inline void atomicMin(u32* word, u32 value) { *word = min(*word, value); }
inline void atomicMax(u32* word, u32 value) { *word = max(*word, value); }

inline void __syncthreads() { shim_meet_block(false); }
inline int __syncthreads_or(bool flag) { return shim_meet_block(flag); }
inline void __syncwarp() { shim_meet_warp(nullptr, 0); }

template <class T>
T __shfl_sync(u32, T own, u32 lane) {
    const u32 offer = __builtin_bit_cast(u32, own);
    return __builtin_bit_cast(T, shim_meet_warp(&offer, 1)[lane % 32][0]);
}

template <class T>
T __shfl_xor_sync(u32 lanes, T own, u32 step) {
    return __shfl_sync(lanes, own, threadIdx.x ^ step);
}

inline void load_matrices(u32 (&words)[4], const void* row) {
    const char* start = static_cast<const char*>(row);
    if (u64(start) % 16 != 0 || start < __start_shim_shared || start + 16 > __stop_shim_shared) shim_fail("a bad row of a matrix");
    const Offers& rows = shim_meet_warp(static_cast<const u32*>(row), 4);
    for (u32 matrix = 0; matrix < 4; matrix++) words[matrix] = rows[8 * matrix + threadIdx.x % 32 / 4][threadIdx.x % 4];
}

// A product whose rows are `HALVES` matrices high, and which is `STEPS` deep. The offer is `a`, and then `b`.
template <u32 HALVES, u32 STEPS, u32 OLDEST, class Sum>
void multiply(Sum* sums, const u32 (&offer)[6], void (*matrices)(Sum*, const Offers&, u32, u32)) {
    if (ARCH < OLDEST) shim_fail("an instruction that the card lacks");
    const Offers& offers = shim_meet_warp(offer, 6);
    for (u32 at = 0; at < HALVES * STEPS; at++) matrices(sums + 2 * (at % HALVES), offers, at, HALVES * STEPS + at / HALVES);
}

inline void multiply_bytes_8x8x16(int& sum0, int& sum1, u32 a, u32 b) {
    int sums[2] = {sum0, sum1};
    multiply<1, 1, 75>(sums, {a, b}, shim_multiply_bytes);
    sum0 = sums[0], sum1 = sums[1];
}

inline void multiply_bytes_16x8x16(int (&sums)[4], u32 a0, u32 a1, u32 b) {
    multiply<2, 1, 80>(sums, {a0, a1, b}, shim_multiply_bytes);
}

inline void multiply_bytes_16x8x32(int (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    multiply<2, 2, 80>(sums, {a[0], a[1], a[2], a[3], b0, FAULTY ? b0 : b1}, shim_multiply_bytes);
}

inline void multiply_halves_16x8x8(float (&sums)[4], u32 a0, u32 a1, u32 b) {
    multiply<2, 1, 75>(sums, {a0, a1, b}, shim_multiply_halves);
}

inline void multiply_halves_16x8x16(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    multiply<2, 2, 80>(sums, {a[0], a[1], a[2], a[3], b0, FAULTY ? b0 : b1}, shim_multiply_halves);
}

template <class Parameter>
void call(void (*kernel)(Parameter), const void* arguments, u64 bytes) {
    if (bytes != sizeof(Parameter)) shim_fail("arguments of the wrong size");
    kernel(*static_cast<const Parameter*>(arguments));
}

// Follows the kernel. Shared memory starts as NaNs, so that reading it too early shows.
#define SHIM_ENTRY \
    extern "C" __attribute__((visibility("default"))) void enter(const void* arguments, u64 bytes) { \
        if (arguments) return call(run, arguments, bytes); \
        __builtin_memset(__start_shim_shared, 0xff, __stop_shim_shared - __start_shim_shared); \
    }
