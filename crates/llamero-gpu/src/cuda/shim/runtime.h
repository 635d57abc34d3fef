// What the shim's runtime offers to kernels.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

struct Place {
    u32 x, y, z;
};

// What each lane of a warp has brought to a meeting.
using Offers = u32[32][6];

extern "C" {
extern Place threadIdx, blockIdx, blockDim, gridDim;
// The allocation that was last touched.
extern u64 recent_start, recent_end;

// Ends the launch with an error.
[[noreturn]] void shim_fail(const char* reason);
// Fails unless the card can reach these bytes, and makes their allocation the recent one.
void shim_find(u64 address, u64 len);
// Waits for the whole block, and says whether any thread's `flag` was set.
bool shim_meet_block(bool flag);
// Waits for the whole warp.
const Offers& shim_meet_warp(const u32* offer, u32 words);

// The tensor cores, for one matrix of 8 rows and one of 8 columns, each 16 bytes deep and spread over the warp.
void shim_multiply_bytes(int* sums, const Offers& offers, u32 a, u32 b);
void shim_multiply_halves(float* sums, const Offers& offers, u32 a, u32 b);
}

// The low 16 bits, as an f16.
inline float from_half(u32 bits) {
    return __builtin_bit_cast(_Float16, u16(bits));
}
