// One job of `store`: from `$` to `$_target`. A thread writes `$_UNIT` values.

DEVICE void $_run(const Arguments& a, u32 indexed_row, u32 number) {
    const u32 token = blockIdx.x, head = number / a.$_units, unit = number % a.$_units;
    const u32 stored_row = $_INDEXED ? indexed_row : token;
    if (head >= a.$_heads || stored_row == SKIP) return;
    const auto source = a.$.row(head, token);
    const auto target = a.$_target.row(head, stored_row);

    const auto rotated = [&](u32 column) {
#if $_ADJACENT || $_HALVES
        if (column < 2 * a.pairs) {
            const u32 partner = $_ADJACENT ? column ^ 1 : column < a.pairs ? column + a.pairs : column - a.pairs;
            const u32 pair = $_ADJACENT ? column / 2 : min(column, partner);
            const float cosine = a.table.row(token).value(pair), sine = a.table.row(token).value(a.pairs + pair);
            return fmaf(source.value(column), cosine, source.value(partner) * (column < partner ? -sine : sine));
        }
#endif
        return source.value(column);
    };
#if $_target_f32
    target.store(unit, rotated(unit));
#endif
#if $_target_f16
    target.store(unit, to_half(rotated(2 * unit)) | to_half(rotated(2 * unit + 1)) << 16);
#endif
#if $_target_bf16
    target.store(unit, to_brain(rotated(2 * unit)) | to_brain(rotated(2 * unit + 1)) << 16);
#endif
#if $_target_q8_0
    for (u32 block = 2 * unit; block < 2 * unit + 2; block++) quantize<true>(target, block, rotated);
#endif
#if $_target_q4_0
    for (u32 block = 2 * unit; block < 2 * unit + 2; block++) quantize<false>(target, block, rotated);
#endif
}
