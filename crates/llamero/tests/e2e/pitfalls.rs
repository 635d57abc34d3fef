//! Files and machines that have tripped other engines, through the whole binary. `serve/` has those of HTTP.

use llamero::{Chunk, DType, GpuLayers, Logits, Model, ModelOptions, Session};
use llamero_gguf::{Gguf, TensorInfo};

use crate::command::finish;
use crate::tiny::{SCRIPT, Tiny, VOCABULARY, prompt};

#[test]
fn a_file_may_mix_types_even_between_gate_and_up() {
    const WIDTH: usize = 256;
    let tiny = Tiny::random()
        .with("llama.block_count", 1usize)
        .with("llama.embedding_length", WIDTH)
        .with("llama.feed_forward_length", WIDTH);
    let (metadata, mut random) =
        (Gguf::open(&tiny.path(), false).unwrap().metadata, fastrand::Rng::with_seed(1));
    let (mut mixed, mut plain) = (Vec::new(), Vec::new());
    for (name, dtype, rows) in [
        ("token_embd", DType::Q4K, VOCABULARY),
        ("output_norm", DType::F32, 1),
        ("output", DType::Q6K, VOCABULARY),
        ("blk.0.attn_norm", DType::F32, 1),
        ("blk.0.attn_q", DType::Q4K, WIDTH),
        ("blk.0.attn_k", DType::Q8_0, WIDTH / 2),
        ("blk.0.attn_v", DType::Q5_0, WIDTH / 2),
        ("blk.0.attn_output", DType::F16, WIDTH),
        ("blk.0.ffn_norm", DType::F32, 1),
        ("blk.0.ffn_gate", DType::IQ4XS, WIDTH),
        ("blk.0.ffn_up", DType::Q5_0, WIDTH),
        ("blk.0.ffn_down", DType::Q8_0, WIDTH),
    ] {
        let shape = if rows == 1 { vec![WIDTH] } else { vec![WIDTH, rows] };
        let info = |dtype| TensorInfo::new(format!("{name}.weight"), dtype, shape.clone());
        let mut values = Vec::from_iter(
            (0..WIDTH * rows).map(|_| if rows == 1 { 1.0 } else { (random.f32() - 0.5) * 0.2 }),
        );
        let bytes = info(dtype).encode(&values).unwrap().to_vec();
        dtype.decode(&bytes, &mut values).unwrap();
        mixed.push((info(dtype), bytes));
        plain.push((info(DType::F32), info(DType::F32).encode(&values).unwrap().to_vec()));
    }
    let [mixed, plain] = [("m-Q4_K_M.gguf", mixed), ("plain.gguf", plain)].map(|(name, tensors)| {
        let (path, mut logits) = (tiny.folder.path().join(name), Vec::new());
        llamero_gguf::write(&path, &metadata, &tensors).unwrap();
        let model = Model::open_with(path, &ModelOptions::new().gpu_layers(GpuLayers::Count(0))).unwrap();
        let mut session = Session::new(&model).unwrap();
        let sequence = session.add_sequence().unwrap();
        // Many tokens and one token have different kernels.
        for tokens in prompt("the-quick-brown-fox!").chunks(20) {
            let chunk = Chunk::new(sequence, tokens, Logits::All);
            session.evaluate(&[chunk], |_, row| logits.extend_from_slice(row)).unwrap();
        }
        logits
    });
    assert_eq!(mixed.len(), 21 * VOCABULARY);
    for (mixed, plain) in mixed.chunks(VOCABULARY).zip(plain.chunks(VOCABULARY)) {
        let error: f32 = mixed.iter().zip(plain).map(|(a, b)| (a - b).powi(2)).sum();
        // The weights are equal. Rounding activations to bytes costs under 1% in each of a few products.
        assert!((error / plain.iter().map(|b| b * b).sum::<f32>()).sqrt() < 0.03, "{error}");
    }
}

#[test]
fn unusual_but_valid_headers_run() {
    let tiny = Tiny::scripted()
        .with("general.alignment", 256u32)
        .with("llama.block_count", 2i32)
        .with("llama.embedding_length", 64u64)
        .with("llama.attention.head_count", vec![2i32, 2])
        .with("llama.attention.head_count_kv", vec![1u32, 1]);
    let mut bytes = std::fs::read(tiny.path()).unwrap();
    // The version.
    bytes[4] = 2;
    std::fs::write(tiny.path(), bytes).unwrap();
    assert_eq!(tiny.ok("run -p x").stdout, SCRIPT.replace('\x1b', "\u{fffd}") + "\n");
}

#[test]
fn a_prompt_file_may_have_spaces_and_accents_in_its_path() {
    let (tiny, name) = (Tiny::scripted(), "mon café à moi.txt");
    tiny.write(name, "\u{feff}ok\r\n");
    let done = finish(tiny.command("run").args(["-f", name]), b"").succeeded();
    assert_eq!((done.prompt_tokens(), done.stdout.as_str()), (3, "!\n"));
}

#[cfg(target_os = "linux")]
#[test]
fn threads_follow_the_affinity_mask() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let (first, tiny) = (allowed.trim().split([',', '-']).next().unwrap(), Tiny::scripted());
    let mut command = std::process::Command::new("taskset");
    command.args(["-c", first, crate::command::BINARY, "run", "-p", "k", "-ngl", "0", "-m"]).arg(tiny.path());
    let done = crate::command::Done::from(command.env_remove("LLAMA_ARG_THREADS").output().unwrap());
    assert_eq!(done.succeeded().number(r"threads (\d+)"), 1.0);
}
