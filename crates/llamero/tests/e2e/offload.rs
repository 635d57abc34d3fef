//! `llamero bench offload`, and the rest of `bench` that is there for GPUs.

use serde_json::Value;

use crate::command::{finish, llamero};
use crate::tiny::Tiny;

fn rows(tiny: &Tiny) -> Vec<Vec<String>> {
    let csv = String::from_utf8(tiny.read("out.csv")).unwrap();
    let (header, rows) = csv.split_once('\n').unwrap();
    assert_eq!(header, "RunType,Layers,LoadTime_ms,EvalTime_ms,TokensPerSec,PeakMem_MB");
    rows.lines().map(|row| row.split(',').map(String::from).collect()).collect()
}

#[test]
fn a_setting_that_fails_is_reported_and_the_others_go_on() {
    let tiny = Tiny::random();
    let done = tiny.ok("bench offload -dev none --layers 1,0 -r 2 -n 100 -c 300 --csv out.csv --svg out.svg");
    let rows = rows(&tiny);
    assert_eq!(
        (rows.len(), rows[0].join(","), rows[1][..2].join(",")),
        (2, "Failed,1,,,,".into(), "CPU,0".into())
    );
    let [load, eval, rate, peak] = [2, 3, 4, 5].map(|column| rows[1][column].parse::<f64>().unwrap());
    // The times are rounded to two places.
    assert!((1e5 / rate - eval).abs() < 0.01 + eval * 1e-3, "{rows:?}");
    assert!(load > 0.0 && (1.0..1000.0).contains(&peak), "{rows:?}");

    let rounds = Vec::from_iter(done.stderr.lines().filter(|line| line.starts_with("round")));
    assert_eq!(rounds, ["round 1 of 2: -ngl 1", "round 1 of 2: -ngl 0", "round 2 of 2: -ngl 0"]);
    // This warning shows that -c reached the runs. Each gives it, and it is passed on once.
    assert_eq!(
        done.warnings().iter().filter(|warning| warning.contains("300 tokens")).count(),
        1,
        "{done:?}"
    );
    assert!(done.stdout.contains("failed: ") && done.stdout.ends_with("█ fastest\n"), "{done:?}");
    let svg = String::from_utf8(tiny.read("out.svg")).unwrap();
    assert!(
        svg.contains(">tiny modèle.gguf<") && svg.contains(&format!(">{}, fastest<", rows[1][4])),
        "{svg}"
    );
}

#[test]
fn it_fails_when_nothing_was_measured() {
    let tiny = Tiny::random();
    let done = finish(&mut tiny.command("bench offload --layers 0 -n 1000"), b"");
    assert!(done.status == Some(1) && done.stdout.contains("overflow the context of 256"), "{done:?}");

    let done = finish(&mut tiny.command("bench offload --csv absent/out.csv"), b"");
    done.failed(1, "out.csv");
    assert!(!done.stderr.contains("round"), "{done:?}");
    finish(&mut llamero("bench offload -m absent.gguf"), b"").failed(1, "absent.gguf");
}

#[test]
fn a_synthetic_model_needs_a_known_name() {
    finish(&mut llamero("bench --synthetic 9b:q4_0"), b"").failed(1, "as in 7b:q4_0");
}

#[test]
#[ignore = "needs 1 GiB of memory"]
fn a_synthetic_model_runs() {
    let done =
        finish(&mut llamero("bench --synthetic 1b:q4_0 -ngl 0 -p 0 -n 1 -r 1 -o jsonl"), b"").succeeded();
    let row: Value = serde_json::from_str(&done.stdout).unwrap();
    let (head, layers, norms) = (128_256 * 2048, 16 * 2048 * (2 * 2048 + 2 * 512 + 3 * 8192), 33 * 2048);
    assert_eq!(row["model_size"], head / 256 * 210 + layers / 32 * 18 + norms * 4);
}

#[test]
#[ignore = "needs a Vulkan device"]
fn the_winner_is_saved_for_auto() {
    let tiny = Tiny::random();
    let run = |line: &str| {
        let mut command = tiny.command(&format!("{line} -dev Vulkan0"));
        finish(command.env("LLAMERO_CACHE", tiny.folder.path()), b"").succeeded()
    };
    run("bench offload --layers 0,1,all -r 1 -n 2 --csv out.csv");
    let settings = Vec::from_iter(rows(&tiny).iter().map(|row| row[..2].join(",")));
    assert_eq!(settings, ["CPU,0", "Vulkan,1", "Vulkan,3"]);

    for layers in [1, 2] {
        run(&format!("bench offload --layers {layers} -r 1 -n 2 --save"));
        let done = run("run -p x -n 1");
        assert!(
            done.number(r"offloaded (\d+)/") == f64::from(layers) && done.stderr.contains("was saved"),
            "{done:?}"
        );
    }
    assert!(run("run -p x -n 1 --vram-limit 1G").stderr.contains("offloaded 3/3"));
    assert!(run("bench offload -r 1 -n 2 --save").stderr.contains("-ngl auto\n"));
}

#[test]
#[ignore = "needs a Vulkan device"]
fn the_work_of_a_gpu_is_reported_for_each_token() {
    let tiny = Tiny::random();
    let work = |flags: &str| {
        let row = tiny.ok(&format!("bench -dev Vulkan0 -p 0 -o jsonl {flags}")).stdout;
        let row: Value = serde_json::from_str(&row).unwrap();
        ["dispatches", "barriers", "waits"].map(|name| row[format!("{name}_per_token")].as_f64().unwrap())
    };
    let all @ [dispatches, barriers, waits] = work("-ngl all -n 2 -r 1");
    assert!(dispatches >= 8.0 && barriers > 0.0 && waits == 1.0, "{all:?}");
    assert_eq!(work("-ngl all -n 5 -r 3"), all);
    assert_eq!(work("-ngl 0 -n 2 -r 1"), [0.0; 3]);

    let tables = tiny.ok("bench -dev Vulkan0 -ngl 0,all -p 0 -n 2 -r 1").stdout;
    let (_, second) = tables.split_once("\n\n").unwrap();
    assert!(second.lines().count() == 3 && second.contains(&format!(" {dispatches:.3} |")), "{tables}");
}
