// The gated delta rule: `COLUMNS` values of one head, through one stretch of tokens. `OUTPUTS` computes its results,
// and `KEEP` stores its memory.
//
// Each value has its own line of the memory, which `PARTS` threads hold in registers, 16 keys each. The memory is thus
// read and written once however long the stretch is, with neighbouring threads at neighbouring addresses.
//
// A token needs one sum over the parts, not two, since `S' q = S q + correction (k · q)`.

#include runs

// `S k`, `S q` and `k · q` of each part. Tokens use the two halves in turn, which saves a second barrier.
__shared__ Floats partial_sums[2][PARTS][COLUMNS];

struct Token {
    Sixteen query, key;
    float value, decay, rate;
};

KERNEL(a) {
    // Along z lie the tokens or the slots, whichever are fewer. Either way, each stretch is taken once.
    const bool is_by_token = a.tokens <= a.slots;
    const u32 slot = is_by_token ? target_of(a, blockIdx.z) : blockIdx.z;
    const Stretch stretch = find_stretch(a, slot);
    if (stretch.first == stretch.end || (is_by_token && stretch.first != blockIdx.z)) return;

    const u32 head = blockIdx.y, line = threadIdx.x % COLUMNS, part = threadIdx.x / COLUMNS;
    const bool is_inside = blockIdx.x * COLUMNS + line < a.width;
    const u32 column = min(blockIdx.x * COLUMNS + line, a.width - 1);
    const auto load = [&](u32 token) {
        constexpr bool IS_RAGGED = KEY_WIDTH % 16 != 0;
        return Token{
            a.queries.row(head % a.key_heads, token).sixteen<IS_RAGGED>(part, KEY_WIDTH),
            a.keys.row(head % a.key_heads, token).sixteen<IS_RAGGED>(part, KEY_WIDTH),
            a.values.row(head, token).value(column),
            a.decays.row(token).value(head),
            a.rates.row(token).value(head),
        };
    };

    Floats memory[4] = {};
    UNROLLED for (u32 key = 0; key < 16; key++) {
        if (stretch.source != NO_SOURCE && 16 * part + key < KEY_WIDTH) memory[key / 4][key % 4] = a.state.row(16 * part + key, head, stretch.source).value(column);
    }
    Token next = load(stretch.first);
    #pragma unroll 1
    for (u32 token = stretch.first; token < stretch.end; token++) {
        // Loading a token ahead hides the wait for it.
        const Token now = next;
        next = load(min(token + 1, stretch.end - 1));

        const float kept = expf(now.decay);
        Floats own = {}, sums = {};
        UNROLLED for (u32 at = 0; at < 4; at++) {
            const Floats query = now.query.quarters[at], key = now.key.quarters[at];
            memory[at] = memory[at] * kept;
            own = {add_dot(own[0], memory[at], key), add_dot(own[1], memory[at], query), add_dot(own[2], key, query)};
        }
        partial_sums[token % 2][part][line] = own;
        __syncthreads();
        UNROLLED for (u32 other = 0; other < PARTS; other++) sums = add_scaled(sums, partial_sums[token % 2][other][line], 1.0f);
        const float correction = now.rate * (now.value - sums[0]);
        UNROLLED for (u32 at = 0; at < 4; at++) memory[at] = add_scaled(memory[at], now.key.quarters[at], correction);
#if OUTPUTS
        if (part == 0 && is_inside) a.output.row(head, token).store(column, fmaf(correction, sums[2], sums[1]));
#endif
    }
    UNROLLED for (u32 key = 0; key < 16; key++) {
        if (KEEP && is_inside && 16 * part + key < KEY_WIDTH) a.state.row(16 * part + key, head, slot).store(column, memory[key / 4][key % 4]);
    }
}
