//! `llamero bench`.

use serde_json::Value;

use crate::tiny::{Tiny, VOCABULARY};

#[test]
fn lists_multiply_and_the_rate_is_the_total_over_sequences() {
    // Each context is exactly as long as one repetition needs, so this also fails without the rewinds.
    let done = Tiny::random().ok("bench -p 0,5 -n 3 -d 0,33 -np 1,2 -t 1 -t 2 -ngl 0 -r 3 -o json");
    let rows: Vec<Value> = serde_json::from_str(&done.stdout).unwrap();
    let mut seen = std::collections::BTreeSet::new();
    for row in &rows {
        let keys = ["n_prompt", "n_gen", "n_depth", "n_parallel", "n_threads"];
        let settings @ [prompt, generated, depth, sequences, threads] =
            keys.map(|key| row[key].as_u64().unwrap());
        assert!(matches!((prompt, generated, depth), (5, 0, 0 | 33) | (0, 3, 0 | 33)), "{row}");
        assert!(matches!((sequences, threads), (1 | 2, 1 | 2)) && seen.insert(settings), "{row}");

        let tokens = ((prompt + generated) * sequences) as f64;
        let times = row["samples_ns"].as_array().unwrap();
        let mean = times.iter().map(|ns| tokens * 1e9 / ns.as_f64().unwrap()).sum::<f64>() / 3.0;
        assert!((row["avg_ts"].as_f64().unwrap() / mean - 1.0).abs() < 1e-9, "{row}");
    }
    assert_eq!((rows.len(), done.stderr.as_str()), (16, ""));
}

#[test]
fn tables_have_a_header_and_a_line_for_each_test() {
    let tiny = Tiny::random();
    let markdown = tiny.ok("bench -p 4 -n 2 -d 8 -np 2 -r 1 -ngl 1");
    let tests = markdown.stdout.lines().map(|line| line.split('|').nth(7).unwrap().trim_matches([' ', '-']));
    assert_eq!(Vec::from_iter(tests), ["test", ":", "pp4 x2 @ d8", "tg2 x2 @ d8"]);
    assert_eq!(markdown.warnings().len(), 1);

    let csv = tiny.ok("bench -p 4 -n 2 -r 1 -o csv").stdout;
    // Counted from the right, because a processor's name may have a comma.
    let lines = Vec::from_iter(csv.lines().map(|line| Vec::from_iter(line.rsplit(','))));
    let column = lines[0].iter().position(|&name| name == "n_gen").unwrap();
    assert_eq!(Vec::from_iter(lines.iter().map(|line| line[column])), ["n_gen", "0", "2"]);
}

#[test]
fn quantizing_while_loading_gives_the_size_of_the_format() {
    let tiny = Tiny::random();
    let size = |flags: &str| {
        let row = tiny.ok(&format!("bench -p 0 -n 1 -r 1 -o jsonl {flags}")).stdout;
        serde_json::from_str::<Value>(&row).unwrap()["model_size"].as_u64().unwrap()
    };
    let (matrices, norms) = (2 * 259 * 64 + 2 * 6 * 64 * 64, 5 * 64);
    assert_eq!(size("-mmp 0"), 4 * (matrices + norms));
    assert_eq!(size("--quant q8_0"), matrices / 32 * 34 + 4 * norms);
}

#[test]
fn a_profile_counts_the_work_of_each_op() {
    let output = Tiny::random().ok("bench -p 0 -n 3 -d 5 -r 2 -t 2 --profile -o jsonl").stdout;
    let row: Value = serde_json::from_str(&output).unwrap();
    let ops = row["ops"].as_array().unwrap();
    let work = |name: &str| {
        let op = ops.iter().find(|op| op["name"].as_str().unwrap().starts_with(name)).unwrap();
        ["calls", "bytes", "operations"].map(|field| op[field].as_u64().unwrap() as usize)
    };
    // Two runs of two layers, whose tokens see 6, 7 and 8 cells of one head of 32 `f16` keys and values.
    assert_eq!(work("PagedAttention"), [12, 4 * 21 * 128, 4 * 21 * 2 * 2 * 64]);
    let head = VOCABULARY * 64;
    assert_eq!(work(&format!("MatMul f32 {VOCABULARY}x64")), [6, 6 * 4 * head, 6 * 2 * head]);
    assert!(row["share_of_limit"].as_f64().unwrap() > 0.0, "{row}");
}
