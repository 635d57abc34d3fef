//! Choosing devices, `llamero fit`, and models that are spread over a GPU and the CPU.

use std::sync::Arc;

use llamero::tensor::mock::Mock;
use llamero::tensor::{self, Backend, BackendOptions};
use llamero::{
    Chunk, DType, ErrorKind, GpuLayers, Logits, Model, ModelOptions, Sequence, Session, SessionOptions, State,
};
use llamero_engine::placement::{Assignment, Backends, Borrowing, Gpu, Rates, Request, Site, WallClock};
use llamero_engine::{Engine, Options};
use llamero_models::checkpoint::{Checkpoint, OpenOptions};
use serde_json::Value;

use crate::command::{finish, gpu};
use crate::tiny::{Tiny, VOCABULARY, prompt};

const TEXT: &str = "Enough_tokens_to_reach_into_a_second_page.";

fn fit(tiny: &Tiny, flags: &str) -> Value {
    serde_json::from_str(&tiny.ok(&format!("fit --json {flags}")).stdout).unwrap()
}

fn on_gpu(layers: GpuLayers) -> ModelOptions {
    ModelOptions::new().devices([gpu()]).gpu_layers(layers)
}

fn start(tiny: &Tiny, options: &ModelOptions) -> (Session, Sequence) {
    let mut session = Session::new(&Model::open_with(tiny.path(), options).unwrap()).unwrap();
    let sequence = session.add_sequence().unwrap();
    (session, sequence)
}

fn logits(session: &mut Session, sequence: Sequence, tokens: &[u32]) -> Vec<f32> {
    let mut rows = Vec::new();
    session
        .evaluate(&[Chunk::new(sequence, tokens, Logits::All)], |_, row| rows.extend_from_slice(row))
        .unwrap();
    rows
}

/// A device may round a matmul's operands to `f16`. A wrong state or weight is off by about the logits' spread.
#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    let error = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
    let relative = (error / expected.iter().map(|value| value * value).sum::<f32>()).sqrt();
    assert!(found.len() == expected.len() && relative < 0.01, "{relative}");
}

fn backend(name: &str) -> Arc<dyn Backend> {
    tensor::open(name, &BackendOptions::new()).unwrap()
}

/// Only measured speeds turn borrowing on, so this asks the engine for it.
fn check_borrowing(lender: &Arc<dyn Backend>) {
    let (tiny, tokens) = (Tiny::random(), prompt(TEXT));
    let (mut cpu, sequence) = start(&tiny, &on_gpu(GpuLayers::Count(0)));
    let expected = logits(&mut cpu, sequence, &tokens).split_off((tokens.len() - 1) * VOCABULARY);
    for mmap in [true, false] {
        let checkpoint = Checkpoint::open(&tiny.path(), OpenOptions { mmap, quant: None }).unwrap();
        let assignment = Assignment::new(2, &[1]).with_borrowing(Some(Borrowing { min_tokens: 16 }));
        let backends = Backends::from([(Site::Gpu(0), lender.clone()), (Site::Host, backend("CPU"))]);
        let model = assignment.load(&checkpoint, &backends).unwrap();
        let mut engine = Engine::spread(model, backends, &assignment, Options::new(64)).unwrap();
        let (sequence, logits) = (engine.add_sequence().unwrap(), llamero_engine::Logits::Last);
        assert_close(
            engine.step(&[llamero_engine::Chunk { sequence, tokens: &tokens, logits }]).unwrap(),
            &expected,
        );
        // The head alone is two ops.
        assert!(engine.operations().next().unwrap().1 > 20);
    }
}

#[test]
fn a_device_borrows_the_weights_of_the_cpu() {
    check_borrowing(&(Mock::new() as Arc<dyn Backend>));
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_borrows_the_weights_of_the_cpu() {
    check_borrowing(&backend(&gpu()));
}

#[test]
#[ignore = "needs a GPU"]
fn the_probe_and_the_paging_check_run_on_a_gpu() {
    let (tiny, device) = (Tiny::random(), backend(&gpu()));
    let idle = device.statistics().allocated_bytes;
    let rates = Rates::measure(&device, DType::Q4_0, 1 << 18, &WallClock).unwrap();
    assert!(rates.read_bytes > 0.0 && rates.multiplications > 0.0, "{rates:?}");
    assert_eq!(device.statistics().allocated_bytes, idle);

    // With no rates for the CPU the device is filled, and with these for itself it cannot seem to page.
    let rates = Some(Rates { round_trip_seconds: 1e3, ..rates });
    for path in [tiny.path(), crate::families::families().join("qwen3moe")] {
        let checkpoint = Checkpoint::open(&path, OpenOptions::default()).unwrap();
        let gpu =
            Gpu { backend: device.clone(), budget: 1 << 30, limit: None, shares_host_memory: false, rates };
        let request =
            Request { gpus: vec![gpu], ..Request::new(&checkpoint, backend("CPU"), Options::new(64)) };
        let before = device.statistics().dispatches;
        let (proposal, _) = request.load(&|_| Ok(backend("CPU")), &WallClock).unwrap();
        assert!(
            proposal.assignment.gpu_layers() == 3 && device.statistics().dispatches > before,
            "{proposal:?}"
        );
    }
}

#[test]
fn fit_counts_the_bytes_on_the_cpu() {
    let tiny = Tiny::random();
    let plan = fit(&tiny, "-ngl 0 -c 100 -ctk q8_0");
    let numbers =
        ["n_gpu_layers", "n_layers", "n_ctx", "device_bytes"].map(|name| plan[name].as_u64().unwrap());
    assert_eq!(numbers, [0, 3, 100, 0]);
    // Matrices, norms and rotary frequencies; then two layers of four pages, with one head of 32 values.
    assert_eq!(plan["host"]["weight_bytes"], 4 * (2 * VOCABULARY * 64 + 2 * 6 * 64 * 64 + 5 * 64 + 16));
    assert_eq!(plan["host"]["state_bytes"], 2 * 128 * (34 + 64));
    assert!(tiny.ok("fit -dev none").stdout.starts_with("0/3 layers on GPU, context 256\n"));
}

#[test]
fn without_a_driver_only_a_named_device_is_an_error() {
    let tiny = Tiny::scripted();
    let run = |flags: &str, variables: &[(&str, &str)]| {
        let mut command = tiny.command(&format!("run -p k {flags}"));
        command.env_remove("LLAMA_ARG_DEVICE").envs(variables.iter().copied());
        // Older loaders know only the second name.
        finish(command.env("VK_DRIVER_FILES", "absent.json").env("VK_ICD_FILENAMES", "absent.json"), b"")
    };
    for (flags, warnings) in
        [("", 0), ("-ngl -1", 0), ("-ngl 0 -dev Vulkan0", 0), ("-ngl 99", 1), ("-ngl all", 1)]
    {
        let done = run(flags, &[]).succeeded();
        assert!(
            done.warnings().len() == warnings && done.stderr.contains("offloaded 0/3 layers to GPU"),
            "{done:?}"
        );
    }
    assert_eq!(run("", &[("LLAMA_ARG_N_GPU_LAYERS", "2")]).succeeded().warnings().len(), 1);
    run("-dev Vulkan0", &[]).failed(1, "Vulkan0 cannot be used");
    run("", &[("LLAMA_ARG_DEVICE", "Vulkan0")]).failed(1, "Vulkan0 cannot be used");
    run("-dev none", &[("LLAMA_ARG_DEVICE", "Vulkan0")]).succeeded();
}

#[test]
fn mistaken_placement_flags_are_named() {
    let tiny = Tiny::scripted();
    for (flags, status, cause) in [
        ("-ot ffn", 2, "PATTERN=DEVICE"),
        ("-ot (=CPU", 1, "is not valid"),
        ("-ot ffn=Vulkan7", 1, "Vulkan7"),
        ("-ts a,b", 2, "--tensor-split"),
        ("-ts 1,-1", 1, "not negative"),
        ("--vram-limit lots", 2, "3434M"),
    ] {
        finish(&mut tiny.command(&format!("fit {flags}")), b"").failed(status, cause);
    }
    assert_eq!(tiny.ok("run -p k -ot absent=CPU").warnings(), ["the override 'absent' matches no tensor"]);
}

#[test]
#[ignore = "needs a GPU"]
fn planned_bytes_are_within_two_percent_of_those_allocated() {
    // The context makes the state, and the batch the scratch memory, larger than the back end's own.
    let (tiny, session) = (Tiny::random(), SessionOptions::new().context(1 << 16).batch_size(4096));
    for layers in [GpuLayers::Count(1), GpuLayers::Count(2), GpuLayers::All] {
        let (mut session, sequence) = start(&tiny, &on_gpu(layers).plan_for(session.clone()));
        let reserved = session.device_stats()[0].allocated_bytes;
        logits(&mut session, sequence, &prompt(TEXT));
        let (planned, allocated) =
            (session.model().placement().device_bytes(), session.device_stats()[0].allocated_bytes);
        assert!(
            allocated == reserved && planned.abs_diff(allocated) * 50 <= allocated,
            "{planned}, {allocated}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_limit_is_filled_and_never_passed() {
    let tiny = Tiny::random();
    let bytes = |layers| {
        fit(&tiny, &format!("-dev {} -c 65536 -ngl {layers}", gpu()))["device_bytes"].as_u64().unwrap()
    };
    let limit = bytes(2).midpoint(bytes(3));
    let flags = format!("-dev {} -c 65536 --vram-limit {limit}", gpu());
    // A real card is not worth using for so small a model, unless it is told to.
    let chosen = fit(&tiny, &flags);
    assert!(chosen["reasons"].to_string().contains("2 of 3 layers fit"), "{chosen}");
    assert!(chosen["device_bytes"].as_u64().unwrap() <= limit && chosen["n_ctx"] == 65536, "{chosen}");
    assert!(tiny.ok(&format!("run -p x -n 1 -ngl 2 {flags}")).stderr.contains("offloaded 2/3 layers to GPU"));
    finish(&mut tiny.command(&format!("run -p x -n 1 -ngl 3 {flags}")), b"").failed(1, "its limit is");

    let options =
        on_gpu(GpuLayers::Count(2)).vram_limit(limit).plan_for(SessionOptions::new().context(65_536));
    let (session, _) = start(&tiny, &options);
    assert_eq!(Session::new(session.model()).unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
#[ignore = "needs a GPU"]
fn with_all_layers_offloaded_no_op_runs_on_the_cpu() {
    let (tiny, tokens) = (Tiny::random(), prompt(TEXT));
    let (mut cpu, sequence) = start(&tiny, &on_gpu(GpuLayers::Count(0)));
    let expected = logits(&mut cpu, sequence, &tokens);
    // In batches this small, the logits of all tokens need more than is reserved.
    let all = on_gpu(GpuLayers::All).plan_for(SessionOptions::new().batch_size(32));
    for (options, uses_cpu) in [
        (all.clone(), false),
        (all.clone().offload_state(false), true),
        (all.override_tensors(r"blk\.1\.ffn_(up|down)", "cpu"), true),
    ] {
        let (mut session, sequence) = start(&tiny, &options);
        let mut found = logits(&mut session, sequence, &tokens[..40]);
        found.extend(tokens[40..].iter().flat_map(|&token| logits(&mut session, sequence, &[token])));
        assert_close(&found, &expected);
        let statistics = session.device_stats();
        assert_eq!((statistics[0].dispatches > 0, statistics[1].operations > 0), (true, uses_cpu));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_state_file_continues_under_another_placement() {
    let (tiny, tokens) = (Tiny::random(), prompt(TEXT));
    let (path, (earlier, later)) = (tiny.folder.path().join("state"), tokens.split_at(37));
    let (mut cpu, sequence) = start(&tiny, &on_gpu(GpuLayers::Count(0)));
    let expected = logits(&mut cpu, sequence, &tokens).split_off(earlier.len() * VOCABULARY);
    for (from, to) in [(3, 0), (0, 2), (2, 3)] {
        let (mut saver, sequence) = start(&tiny, &on_gpu(GpuLayers::Count(from)));
        logits(&mut saver, sequence, earlier);
        saver.save_file(&[sequence], &path).unwrap();
        let (mut restorer, sequence) = start(&tiny, &on_gpu(GpuLayers::Count(to)));
        restorer.restore(sequence, &State::open(&path).unwrap()).unwrap();
        assert_close(&logits(&mut restorer, sequence, later), &expected);
    }
}

#[test]
#[ignore = "needs a Vulkan device"]
fn names_must_be_those_of_gpus() {
    let tiny = Tiny::random();
    for (flags, cause) in [
        ("-dev Vulkan99", "found Vulkan0"),
        ("-dev Vulkan0,vulkan0", "named twice"),
        ("-dev Vulkan0 -ts 1,1", "only 1"),
    ] {
        finish(&mut tiny.command(&format!("fit {flags}")), b"").failed(1, cause);
    }
}
