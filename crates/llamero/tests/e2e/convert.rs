//! `llamero inspect`, `convert`, `quantize` and `perplexity`.

use std::path::{Path, PathBuf};

use llamero::DType;
use serde_json::{Value as Json, json};

use crate::command::{Done, finish, llamero};
use crate::tiny::{SCRIPTED_LOGIT, Tiny, VOCABULARY};

fn fixture(of_crate: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../llamero-{of_crate}/tests/fixtures/{name}"))
}

/// Runs `line` in the model's folder, with `MODEL` standing for `model`.
fn with_operand(tiny: &Tiny, model: &Path, line: &str) -> Done {
    let words = line.split(' ').map(|word| if word == "MODEL" { model } else { Path::new(word) });
    finish(llamero("").args(words).current_dir(tiny.folder.path()), b"")
}

fn inspect(tiny: &Tiny, path: impl AsRef<Path>) -> Json {
    serde_json::from_str(&with_operand(tiny, path.as_ref(), "inspect MODEL --json").succeeded().stdout)
        .unwrap()
}

#[test]
fn inspect_shows_metadata_tensors_and_sizes() {
    let tiny = Tiny::scripted().with("odd", "a\n\x1b\u{9b}é").with("numbers", vec![u64::MAX, 7]);
    let report = inspect(&tiny, tiny.path());
    assert_eq!(report["metadata"]["odd"], json!({"type": "string", "value": "a\n\x1b\u{9b}é"}));
    assert_eq!(report["metadata"]["numbers"], json!({"type": "[u64]", "value": [u64::MAX, 7]}));
    let table = tiny.ok("inspect").stdout;
    assert!(table.contains(r#""a\n\u{1b}\u{9b}é""#) && table.contains("...] (259 items)"), "{table}");

    // PyPI's `gguf` wrote these three tensors, a shard for each.
    let report = inspect(&tiny, fixture("gguf", "split-00002-of-00003.gguf"));
    assert_eq!(report["tensors"][1], json!({"name": "cube", "type": "f16", "shape": [4, 3, 2], "bytes": 48}));
    assert_eq!(report["types"]["q8_0"], json!({"tensors": 1, "parameters": 64, "bytes": 68}));
    assert_eq!(report["total"], json!({"tensors": 3, "parameters": 93, "bytes": 136}));
}

#[test]
fn a_converted_folder_gives_the_folders_logits() {
    let (tiny, folder) = (Tiny::vocabulary(), fixture("models", "checkpoint/hub"));
    tiny.write("ids", "1 5 9 30 2");
    let logits = |model: &Path, flags: &str| {
        with_operand(&tiny, model, &format!("logits -m MODEL --ids ids -o out.npy{flags}")).succeeded();
        tiny.read("out.npy")
    };
    for (to_convert, to_load, file_type) in [("", "", 32), (" --type Q4_K_M", " --quant q4_k", 15)] {
        let done =
            with_operand(&tiny, &folder, &format!("convert MODEL -o out.gguf{to_convert}")).succeeded();
        assert_eq!(done.stdout, "");
        assert!(logits("out.gguf".as_ref(), "") == logits(&folder, to_load), "{to_convert}");
        let metadata = &inspect(&tiny, "out.gguf")["metadata"];
        assert_eq!(metadata["general.file_type"], json!({"type": "u32", "value": file_type}));
        assert_eq!(metadata["general.name"]["value"], "hub");
    }
}

#[test]
fn quantize_guards_its_input_and_other_files() {
    let tiny = Tiny::random();
    let run = |line| with_operand(&tiny, &tiny.path(), line);
    let original = std::fs::read(tiny.path()).unwrap();
    tiny.write("notes.txt", "mine");
    run("quantize MODEL q8.gguf Q8_0").succeeded();
    for (line, status, cause) in [
        ("quantize MODEL MODEL q4_0", 1, "would replace its own input"),
        ("quantize q8.gguf ./q8.gguf q4_0 --allow-requantize", 1, "would replace its own input"),
        ("quantize MODEL notes.txt q4_0", 1, "not a GGUF file"),
        ("quantize MODEL . q4_0", 1, "not a regular file"),
        ("quantize MODEL absent/out.gguf q4_0", 1, "absent"),
        ("quantize q8.gguf out.gguf q4_0", 1, "already q8_0"),
        ("quantize MODEL out.gguf q4_0 --imatrix notes.txt", 1, "not an importance matrix"),
        ("quantize MODEL out.gguf iq2_xs", 2, "the types are f32, f16"),
        ("convert -o out.gguf", 2, "MODEL"),
        ("convert MODEL -hf a/b -o out.gguf", 2, "--hf-repo"),
    ] {
        run(line).failed(status, cause);
    }
    assert_eq!(tiny.folder.path().read_dir().unwrap().count(), 3);
    assert!(std::fs::read(tiny.path()).unwrap() == original && tiny.read("notes.txt") == b"mine");

    run("quantize q8.gguf out.gguf q4_0 --allow-requantize").succeeded();
    assert_eq!(inspect(&tiny, "out.gguf")["tensors"][0]["type"], DType::Q4_0.name());

    let shard = |number| format!("split-0000{number}-of-00003.gguf");
    (1..=3).for_each(|n| tiny.write(&shard(n), std::fs::read(fixture("gguf", &shard(n))).unwrap()));
    let line = format!("convert {} -o {}", shard(1), shard(3));
    with_operand(&tiny, &tiny.path(), &line).failed(1, "would replace its own input");
}

#[cfg(unix)]
#[test]
fn a_signal_leaves_the_old_output_and_no_other_file() {
    use std::io::{BufRead, BufReader};

    // A header, and a hole in place of 16 GiB of zeros: minutes of work that take no room.
    let tiny = Tiny::vocabulary();
    let (path, name, extent) = (tiny.folder.path().join("large.gguf"), "blk.0.ffn_up.weight", 1_u64 << 16);
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let counts = [b"GGUF\x03\0\0\0", &1_u64.to_le_bytes()[..], &1_u64.to_le_bytes()].concat();
    let pair = [text("general.architecture"), vec![8, 0, 0, 0], text("llama")].concat();
    let tensor = [text(name), vec![2, 0, 0, 0], extent.to_le_bytes().repeat(2), vec![0; 12]].concat();
    tiny.write("large.gguf", [counts, pair, tensor].concat());
    std::fs::File::options().write(true).open(path).unwrap().set_len(4 * extent * extent + 4096).unwrap();
    tiny.write("out.gguf", "GGUF of old");

    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let mut child =
            llamero("quantize large.gguf out.gguf q4_0").current_dir(&tiny.folder).spawn().unwrap();
        let first_line = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        assert!(first_line.starts_with("writing out.gguf (2.25 GiB"), "{first_line}");
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -{signal} {}", child.id())])
            .status()
            .unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(status));
        assert_eq!(tiny.read("out.gguf"), b"GGUF of old");
        assert_eq!(tiny.folder.path().read_dir().unwrap().count(), 3);
    }
}

#[test]
fn perplexity_scores_the_second_half_of_each_chunk() {
    let tiny = Tiny::scripted();
    // With BOS, two chunks of 8 and a rest. The last 3 tokens of each count, and the script foresees all but `X`.
    tiny.write("text", "zzzxCafzzzzxCaXzz\n");
    let hit = (1.0 + (VOCABULARY - 1) as f64 * f64::from(-SCRIPTED_LOGIT).exp()).ln();
    let miss = hit + f64::from(SCRIPTED_LOGIT);
    let expected = ((5.0 * hit + miss) / 6.0).exp();

    let output = tiny.ok("perplexity -f text -c 8 -ub 2").stdout;
    let (chunks, last) = output.split_once("\nFinal estimate: PPL = ").unwrap();
    let (perplexity, uncertainty) = last.trim_end().split_once(" +/- ").unwrap();
    assert_eq!(chunks, format!("[1]1.0000,[2]{perplexity},"));
    // The standard error of the mean of five zeros and one other value is a sixth of that value.
    for (found, expected) in [(perplexity, expected), (uncertainty, expected * (miss - hit) / 6.0)] {
        assert!((found.parse::<f64>().unwrap() / expected - 1.0).abs() < 1e-4, "{found} against {expected}");
    }

    let one = tiny.ok("perplexity -f text -c 8 --chunks 1").stdout;
    assert_eq!(one, "[1]1.0000,\nFinal estimate: PPL = 1.0000 +/- 0.00000\n");
    finish(&mut tiny.command("perplexity -f text -c 32"), b"").failed(1, "18 tokens, but one chunk takes 32");
    finish(&mut tiny.command("perplexity -f text -c 2"), b"").failed(1, "at least 3");
}

#[test]
fn perplexity_starts_every_chunk_with_bos() {
    let tiny = Tiny::random();
    let score = |text: &str| {
        tiny.write("text", text);
        tiny.ok("perplexity -f text -c 4").stdout
    };
    assert_eq!(score("abcXdef"), score("abcYdef"));
    assert_ne!(score("abcXdef"), score("abcXYef"));
}
