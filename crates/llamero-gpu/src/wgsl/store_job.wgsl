// One job of `store`: from `$` to `$_target`. A thread writes `$_UNIT` values, which make whole words.

fn $_turn(row: u32, token: u32, column: u32, partner: u32, pair: u32) -> f32 {
#if TABLE
    let angles = table_row(vec3u(token, 0u, 0u)) + 4u * pair;
    let sine = table_value(angles + 4u * arguments.pairs) * select(1.0, -1.0, column < partner);
    return $_value(row + 4u * column) * table_value(angles) + $_value(row + 4u * partner) * sine;
#else
    return 0.0;
#endif
}

// A value of the head at `row`, after any rotation.
fn $_rotated(row: u32, token: u32, column: u32) -> f32 {
#if $_ADJACENT
    if column < 2u * arguments.pairs {
        return $_turn(row, token, column, column ^ 1u, column / 2u);
    }
#endif
#if $_HALVES
    if column < 2u * arguments.pairs {
        return $_turn(row, token, column, (column + arguments.pairs) % (2u * arguments.pairs), column % arguments.pairs);
    }
#endif
    return $_value(row + 4u * column);
}

#if $_target_QUANTIZED
// Two blocks, 16 bits to an element.
var<private> $_shorts: array<u32, $_target_BLOCK_BYTES>;

fn $_quantize(row: u32, token: u32, first: u32, at: u32) {
    var block: array<f32, 32>;
    var extreme = 0.0;
    for (var index = 0u; index < 32u; index++) {
        block[index] = $_rotated(row, token, first + index);
        extreme = select(extreme, block[index], abs(block[index]) > abs(extreme));
    }
#if $_target_q8_0
    let scale = abs(extreme) / 127.0;
#else
    let scale = extreme / -8.0;
#endif
    let inverse = select(1.0 / scale, 0.0, scale == 0.0);
    $_shorts[at] = half_bits(scale);
    for (var pair = 0u; pair < $_target_BLOCK_BYTES / 2u - 1u; pair++) {
        let values = vec2f(block[2u * pair], block[2u * pair + 1u]) * inverse;
#if $_target_q8_0
        let codes = vec2u(vec2i(trunc(values + sign(values) * 0.49999997))) & vec2u(0xffu);
#else
        let later = vec2f(block[16u + 2u * pair], block[17u + 2u * pair]) * inverse;
        let codes = min(vec2u(values + 8.5), vec2u(15u)) | (min(vec2u(later + 8.5), vec2u(15u)) << vec2u(4u));
#endif
        $_shorts[at + 1u + pair] = codes.x | (codes.y << 8u);
    }
}
#endif

fn $_run(token: u32, indexed_row: u32, unit_index: u32) {
    let head = unit_index / arguments.$_units;
    let unit = unit_index % arguments.$_units;
    let stored_row = select(token, indexed_row, $_INDEXED != 0u);
    if head >= arguments.$_heads || stored_row == SKIP {
        return;
    }
    let row = $_row(vec3u(head, token, 0u));
    let column = unit * $_UNIT;
    let at = $_target_row(vec3u(head, stored_row, 0u));
#if $_target_f32
    $_target_store(at + 4u * unit, $_rotated(row, token, column));
#endif
#if $_target_f16
    $_target_store_word(at + 4u * unit, half_bits($_rotated(row, token, column)) | (half_bits($_rotated(row, token, column + 1u)) << 16u));
#endif
#if $_target_bf16
    $_target_store_word(at + 4u * unit, brain_bits($_rotated(row, token, column)) | (brain_bits($_rotated(row, token, column + 1u)) << 16u));
#endif
#if $_target_QUANTIZED
    let words = $_target_BLOCK_BYTES / 2u;
    for (var block = 0u; block < 2u; block++) {
        $_quantize(row, token, column + 32u * block, words * block);
    }
    for (var word = 0u; word < words; word++) {
        $_target_store_word(at + 4u * (unit * words + word), $_shorts[2u * word] | ($_shorts[2u * word + 1u] << 16u));
    }
#endif
}
