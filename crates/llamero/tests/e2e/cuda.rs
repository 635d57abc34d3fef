//! CUDA without a card: drivers that are missing or have nothing to offer, and whole models on the shim.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::command::{Done, finish, llamero};
use crate::tiny::Tiny;

/// A driver that answers the questions of start-up, and has no other function.
fn write_driver(folder: &Path, status: u32, version: u32, major: u32) {
    let source = format!(
        "int cuInit(unsigned flags) {{ return {status}; }}
        int cuDriverGetVersion(int* version) {{ *version = {version}; return 0; }}
        int cuDeviceGetCount(int* count) {{ *count = 1; return 0; }}
        int cuDeviceGet(int* device, int ordinal) {{ *device = ordinal; return 0; }}
        int cuDeviceGetAttribute(int* value, int name, int device) {{ *value = name == 75 ? {major} : 0; return 0; }}"
    );
    std::fs::write(folder.join("driver.c"), source).unwrap();
    let mut compiler = Command::new("cc");
    assert!(
        compiler
            .args(["-shared", "-fPIC", "driver.c", "-o", "libcuda.so"])
            .current_dir(folder)
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn a_driver_that_cannot_be_used_is_explained_and_the_model_still_runs() {
    for (status, version, major, reason, is_warned_of) in [
        (100, 12_040, 9, "could not start: error 100", false),
        (0, 11_080, 9, "older than CUDA 12.0", false),
        (0, 12_040, 6, "compute capability 7.5", false),
        (0, 12_040, 9, "pip install nvidia-cuda-nvrtc-cu12", true),
    ] {
        let tiny = Tiny::scripted();
        let folder = tiny.folder.path();
        write_driver(folder, status, version, major);
        let run = |mut command: Command| {
            command
                .env("LD_LIBRARY_PATH", folder)
                .env("LLAMERO_NVRTC", folder)
                .env("VK_DRIVER_FILES", folder.join("absent"));
            finish(command.env_remove("LLAMA_ARG_DEVICE").env_remove("LLAMERO_CUDA_SHIM"), b"")
        };
        assert!(run(llamero("devices")).succeeded().stdout.contains(reason), "{reason}");
        let done = run(tiny.command("run -p x -n 3")).succeeded();
        assert_eq!(done.stdout, "Caf\n");
        assert_eq!(done.warnings().iter().any(|warning| warning.contains(reason)), is_warned_of, "{done:?}");
        run(tiny.command("run -p x -dev CUDA0")).failed(1, reason);
        run(llamero("devices --check CUDA0")).failed(1, reason);
    }
}

fn on_shim(mut command: Command, mode: &str) -> Done {
    finish(command.env("LLAMERO_CUDA_SHIM", mode), b"").succeeded()
}

const GREEDY: &str =
    "run -no-cnv -p Enough_tokens_to_reach_into_a_second_page. -n 12 --temp 0 --ignore-eos -c 256";

#[test]
#[ignore = "needs g++"]
fn shim_kernels_that_are_wrong_are_replaced_with_a_warning_and_remembered() {
    let tiny = Tiny::random();
    let cache = tiny.folder.path().join("cache");
    let run = |mode, disabled| {
        let mut command = tiny.command(&format!("{GREEDY} --quant q8_0 -dev CUDA0 -ngl all"));
        command.env("LLAMERO_CACHE", &cache).env("LLAMERO_CUDA_DISABLE", disabled);
        on_shim(command, mode)
    };
    let (plain, first) = (run("1", "integer_dot,tensor_cores"), run("faulty", ""));
    assert!(plain.warnings().is_empty() && first.stdout == plain.stdout, "{plain:?} {first:?}");
    for tokens in ["1 tokens", "37 tokens"] {
        let is_about = |warning: &&str| {
            warning.contains("q8_0 matmul")
                && warning.contains(tokens)
                && warning.contains("failed its check")
        };
        assert!(first.warnings().iter().any(is_about), "{first:?}");
    }

    let verdicts =
        first.warnings()[0].split_once("delete ").unwrap().1.trim_end_matches(" to check again").to_owned();
    let written = || std::fs::metadata(&verdicts).unwrap().modified().unwrap();
    let (before, second) = (written(), run("faulty", ""));
    assert!(second.stdout == plain.stdout && second.warnings() == first.warnings() && written() == before);
}

#[test]
#[ignore = "needs g++"]
fn shim_cards_share_a_model_whether_or_not_they_reach_each_other() {
    let tiny = Tiny::random();
    let expected = tiny.ok(GREEDY).stdout;
    for cards in ["CUDA0,CUDA1", "CUDA0,CUDA2"] {
        let done = on_shim(tiny.command(&format!("{GREEDY} -dev {cards} -ts 1,1 -ngl all")), "1");
        assert!(cards.split(',').all(|card| done.stderr.contains(&format!("{card}: "))), "{done:?}");
        assert!(done.stdout == expected && done.warnings().is_empty(), "{done:?}");
    }
}

#[test]
#[ignore = "needs g++"]
fn shim_state_is_saved_and_restored_from_a_fragmented_cache() {
    let tiny = Tiny::random();
    let done = on_shim(tiny.command("bench state -dev CUDA0 -ngl all -d 200 -r 1 --fragmented -o json"), "1");
    let row: Value = serde_json::from_str(&done.stdout).unwrap();
    assert!(row["fragmented"] == true && row["bytes"].as_u64().unwrap() > 0, "{row}");
}

#[test]
#[ignore = "needs g++, and minutes"]
fn devices_check_reports_the_wrong_kernels_of_a_faulty_shim() {
    let done = finish(llamero("devices --check CUDA0").env("LLAMERO_CUDA_SHIM", "faulty"), b"");
    assert!(done.status == Some(1) && done.stdout.contains("FAILED"), "{done:?}");
}

#[test]
#[ignore = "needs a Vulkan device"]
fn one_card_cannot_be_named_through_two_apis() {
    let tiny = Tiny::random();
    finish(&mut tiny.command("fit -dev Metal0,Vulkan0"), b"").failed(1, "are the same card");
}
