// Runs a kernel on one processor: block after block, with a fiber for each thread.
//
// A fiber runs until it has to wait, and a warp that can go on comes first, so threads drift as far apart as their
// barriers allow. Every other block starts from its last thread. A missing barrier thus gives a wrong result.

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>

struct Allocation {
    u64 start, end;
};

Place threadIdx, blockIdx, blockDim, gridDim;
u64 recent_start, recent_end;

namespace {
constexpr u32 MOST_THREADS = 256, STACK_BYTES = 64 << 10;

struct Fiber {
    // The bottom of its stack, from which it starts each thread.
    jmp_buf start;
    jmp_buf resume;
    bool is_running;
};

struct Meeting {
    u32 waiting[MOST_THREADS], count;
    // Meetings use two sets of results in turn, since the first to leave one can reach the next before the last has.
    u32 turn;
    Offers offers[2];
    bool flags[2];
};

struct Launch {
    void (*enter)(const void*, u64);
    const void* arguments;
    u64 bytes;
    const Allocation *first, *end;
    const char* failure;
} launch;

alignas(16) char stacks[MOST_THREADS][STACK_BYTES];
Fiber fibers[MOST_THREADS];
Meeting block, warps[MOST_THREADS / 32];
u32 ready[MOST_THREADS], ready_count, finished;
jmp_buf launcher;

[[noreturn]] void run_next() {
    if (ready_count == 0) {
        if (finished < blockDim.x) shim_fail("a barrier or a shuffle that some threads never reach");
        _longjmp(launcher, 1);
    }
    threadIdx.x = ready[--ready_count];
    Fiber& fiber = fibers[threadIdx.x];
    _longjmp(fiber.is_running ? fiber.resume : fiber.start, 1);
}

void fiber_main() {
    if (!_setjmp(fibers[threadIdx.x].start)) _longjmp(launcher, 1);
    fibers[threadIdx.x].is_running = true;
    launch.enter(launch.arguments, launch.bytes);
    finished++;
    run_next();
}

__attribute__((noinline)) void create_fiber(u32 thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[thread], 0, STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    threadIdx.x = thread;
    if (!_setjmp(launcher)) setcontext(&context);
}

__attribute__((noinline)) void meet(Meeting& meeting, u32 expected) {
    if (meeting.count + 1 < expected) {
        meeting.waiting[meeting.count++] = threadIdx.x;
        if (!_setjmp(fibers[threadIdx.x].resume)) run_next();
        return;
    }
    while (meeting.count > 0) ready[ready_count++] = meeting.waiting[--meeting.count];
    meeting.turn ^= 1;
    meeting.flags[meeting.turn] = false;
}

__attribute__((noinline)) void run_block(bool is_backward) {
    launch.enter(nullptr, 0);
    finished = block.count = 0;
    block.flags[block.turn] = false;
    for (Meeting& warp : warps) warp.count = 0;
    for (ready_count = 0; ready_count < blockDim.x; ready_count++) {
        ready[ready_count] = is_backward ? ready_count : blockDim.x - 1 - ready_count;
        fibers[ready_count].is_running = false;
    }
    if (!_setjmp(launcher)) run_next();
}
}

void shim_fail(const char* reason) {
    launch.failure = reason;
    _longjmp(launcher, 1);
}

void shim_find(u64 address, u64 len) {
    const auto found = std::partition_point(launch.first, launch.end, [&](Allocation own) { return own.end <= address; });
    if (found == launch.end || address < found->start || address + len > found->end) shim_fail("an access outside the card's memory");
    recent_start = found->start, recent_end = found->end;
}

bool shim_meet_block(bool flag) {
    const u32 turn = block.turn;
    block.flags[turn] |= flag;
    meet(block, blockDim.x);
    return block.flags[turn];
}

const Offers& shim_meet_warp(const u32* offer, u32 words) {
    Meeting& warp = warps[threadIdx.x / 32];
    Offers& offers = warp.offers[warp.turn];
    std::copy_n(offer, words, offers[threadIdx.x % 32]);
    meet(warp, 32);
    return offers;
}

// Row r of `a` is in lanes 4r to 4r + 3, as is column r of `b`. Lane n sums row n / 4, columns 2 (n % 4) and the next.
template <class Sum, class Products>
static void multiply(Sum* sums, const Offers& offers, u32 a, u32 b, Products products) {
    const u32 lane = threadIdx.x % 32;
    for (u32 side = 0; side < 2; side++) {
        for (u32 word = 0; word < 4; word++) sums[side] += products(offers[lane / 4 * 4 + word][a], offers[4 * (2 * (lane % 4) + side) + word][b]);
    }
}

void shim_multiply_bytes(int* sums, const Offers& offers, u32 a, u32 b) {
    multiply(sums, offers, a, b, [](u32 x, u32 y) {
        const auto product = [&](u32 shift) { return (signed char)(x >> shift) * (signed char)(y >> shift); };
        return product(0) + product(8) + product(16) + product(24);
    });
}

void shim_multiply_halves(float* sums, const Offers& offers, u32 a, u32 b) {
    multiply(sums, offers, a, b, [](u32 x, u32 y) { return from_half(x) * from_half(y) + from_half(x >> 16) * from_half(y >> 16); });
}

// The compiler's checks call these.
extern "C" void __ubsan_handle_out_of_bounds() { shim_fail("an index outside its array"); }
extern "C" void __ubsan_handle_shift_out_of_bounds() { shim_fail("a shift by 32 bits or more"); }

// Returns why it failed, if it did. `allocations` are in order. Only one launch can run at a time.
extern "C" const char* shim_launch(void (*enter)(const void*, u64), const Place* grid, u32 threads, const void* arguments, u64 bytes,
                                   const Allocation* allocations, u64 count) {
    static u32 created, blocks;
    if (threads == 0 || threads > MOST_THREADS || grid->x * grid->y * grid->z == 0 || std::max(grid->y, grid->z) > 65535) return "a launch of the wrong shape";
    while (created < threads) create_fiber(created++);
    launch = {enter, arguments, bytes, allocations, allocations + count, nullptr};
    gridDim = *grid, blockDim = {threads, 1, 1};
    recent_start = recent_end = 0;
    for (u64 number = u64(grid->x) * grid->y * grid->z; number-- > 0 && !launch.failure;) {
        blockIdx = {u32(number % grid->x), u32(number / grid->x % grid->y), u32(number / grid->x / grid->y)};
        run_block(blocks++ % 2);
    }
    return launch.failure;
}
