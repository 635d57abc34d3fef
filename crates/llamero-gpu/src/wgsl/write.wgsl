// Writing the tensor `$`, a word at a time. Addresses are in bytes.

fn $_store_word(at: u32, word: u32) {
    $[at >> 2u] = word;
}

fn $_store(at: u32, value: f32) {
    $_store_word(at, bitcast<u32>(value));
}
