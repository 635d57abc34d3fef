// Writing the tensor `$`, a word at a time. Addresses are in bytes.

fn $_store_word(at: u32, word: u32) {
    $[at >> 2u] = word;
}

// What is there now, for a kernel that updates state in place.
fn $_value(at: u32) -> f32 {
    return bitcast<f32>($[at >> 2u]);
}

fn $_store(at: u32, value: f32) {
    $_store_word(at, bitcast<u32>(value));
}
