//! `llamero devices`, and running with no GPU.

use std::process::Command;

use serde_json::Value;

use crate::command::{finish, llamero};
#[cfg(target_os = "linux")]
use crate::tiny::Tiny;

fn json(command: &mut Command) -> Value {
    serde_json::from_str(&finish(command, b"").succeeded().stdout).unwrap()
}

/// Checks that with these variables Vulkan is unavailable for `reason`, and that a model still runs.
#[cfg(target_os = "linux")]
fn runs_on_the_cpu(tiny: &Tiny, variables: &[(&str, &std::path::Path)], reason: &str) {
    let with = |mut command: Command| {
        command.envs(variables.iter().copied()).env_remove("LLAMA_ARG_DEVICE");
        command
    };
    let survey = json(&mut with(llamero("devices --json")));
    assert_eq!((&survey["devices"][0]["name"], &survey["devices"][1]), (&"CPU".into(), &Value::Null));
    let said = survey["unavailable"][1].as_str().unwrap();
    assert!(said.contains("Vulkan") && said.contains(reason), "{said}");
    assert!(finish(&mut with(llamero("devices")), b"").succeeded().stdout.contains(said));

    assert_eq!(finish(&mut with(tiny.command("run -p x -n 3")), b"").succeeded().stdout, "Caf\n");
    finish(&mut with(tiny.command("run -p x -dev Vulkan0")), b"").failed(1, "Vulkan");
}

#[test]
#[cfg(target_os = "linux")]
fn with_no_driver_the_cpu_is_used() {
    let tiny = Tiny::scripted();
    let absent = tiny.folder.path().join("absent.json");
    runs_on_the_cpu(&tiny, &[("VK_DRIVER_FILES", &absent), ("VK_ICD_FILENAMES", &absent)], "is installed");
}

#[test]
#[cfg(target_os = "linux")]
fn with_no_loader_the_cpu_is_used() {
    let tiny = Tiny::scripted();
    // The dynamic linker gives up at the first file of this name.
    tiny.write("libvulkan.so.1", "");
    runs_on_the_cpu(&tiny, &[("LD_LIBRARY_PATH", tiny.folder.path())], "no loader");
}

#[test]
fn the_cpu_is_always_listed_last() {
    let survey = json(llamero("devices --json").env("LLAMERO_ISA", "portable"));
    let cpu = survey["devices"].as_array().unwrap().last().unwrap();
    assert!(cpu["type"] == "cpu" && cpu["features"]["portable"] == true && cpu["check"].is_null(), "{cpu}");
}

#[test]
#[ignore = "needs a Vulkan device"]
fn every_device_passes_its_check() {
    let survey = json(&mut llamero("devices --check --json"));
    let gpu = &survey["devices"][0];
    assert!(gpu["name"] == "Vulkan0" && gpu["driver"].is_string(), "{gpu}");
    // The least that Vulkan allows.
    assert!(gpu["limits"]["max_binding"].as_u64().unwrap() >= 1 << 27, "{gpu}");
    assert!(gpu["heaps"].as_array().unwrap().iter().any(|heap| heap["device_local"] == true), "{gpu}");
    for device in survey["devices"].as_array().unwrap() {
        let check = &device["check"];
        assert!(check["passed"].as_u64().unwrap() > 100 && check["failures"][0].is_null(), "{device}");
        assert!(
            check["speed"].as_object().unwrap().values().all(|rate| rate.as_f64().unwrap() > 0.0),
            "{device}"
        );
    }
}
