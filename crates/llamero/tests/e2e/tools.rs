//! `llamero tokenize` and `llamero logits`.

use crate::tiny::{BOS, EOS, SCRIPTED_LOGIT, Tiny, VOCABULARY, ids, prompt};

#[test]
fn tokenize_takes_a_file_exactly_and_needs_no_weights() {
    let tiny = Tiny::vocabulary();
    tiny.write("text", "\u{feff}a\\n</s>\r\n");
    let plain = [ids(r"a\n"), vec![EOS], ids("\r\n")].concat();
    for (flags, expected) in [
        ("", [vec![BOS], plain.clone()].concat()),
        ("--no-bos", plain),
        ("--no-parse-special", prompt("a\\n</s>\r\n")),
    ] {
        let listed = tiny.ok(&format!("tokenize -f text --ids {flags}")).stdout;
        assert_eq!(serde_json::from_str::<Vec<u32>>(&listed).unwrap(), expected, "{flags}");
    }
    let table = tiny.ok(r"tokenize -p \x1bé").stdout;
    assert_eq!(table, "     1 -> '<s>'\n    30 -> '\\u{1b}'\n   198 -> '\\xc3'\n   172 -> '\\xa9'\n");
}

#[test]
fn logits_are_a_numpy_array_with_a_row_for_each_token() {
    let tiny = Tiny::scripted();
    tiny.write("ids", format!("{BOS}\t{}\r\n {}", ids("C")[0], ids("!")[0]));
    tiny.write("out.npy", "replaced");
    assert_eq!(tiny.ok("logits --ids ids -o out.npy -ub 2").stdout, "");

    // What `numpy.save` writes for an f32 array of this shape.
    let header = format!("{:117}\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (3, 259), }");
    let file = tiny.read("out.npy");
    assert_eq!(file[..128], [b"\x93NUMPY\x01\x00v\x00", header.as_bytes()].concat());
    assert_eq!(file.len(), 128 + 3 * VOCABULARY * 4);
    let next = [ids("Ca"), vec![EOS]].concat();
    for (at, bytes) in file[128..].as_chunks().0.iter().enumerate() {
        let expected = if next[at / VOCABULARY] as usize == at % VOCABULARY { SCRIPTED_LOGIT } else { 0.0 };
        assert!((f32::from_le_bytes(*bytes) - expected).abs() < 1e-4, "logit {at}");
    }
}

#[test]
fn engine_flags_change_no_bit_of_the_logits() {
    let tiny = Tiny::random().with("llama.context_length", 600usize);
    tiny.write("ids", String::from_iter((0..600).map(|at| format!("{} ", at * at % VOCABULARY))));
    let logits = |flags: &str| {
        tiny.ok(&format!("logits --ids ids -o out.npy {flags}"));
        tiny.read("out.npy")
    };
    let first = logits("-t 1 -ub 1");
    for flags in ["-t 16 -ub 7", "-t 2 -ub 512", "-b 100 -c 1000 --no-mmap"] {
        assert!(logits(flags) == first, "{flags}");
    }
    assert!(logits("--quant q8_0") != first);
}
