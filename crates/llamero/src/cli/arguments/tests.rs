use clap::error::ErrorKind;

use super::foreign::Foreign;
use super::lacking::LACKING;
use super::variable_names::{Kind, VARIABLES};
use super::*;

/// The matches of the command that `line` names, or the error's text, and the warnings.
fn parsed(line: &str, variables: &[(&str, &str)]) -> (Result<clap::ArgMatches, String>, Vec<String>) {
    let environment = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let (words, mut warnings) = (format!("llamero {line}"), Vec::new());
    let found = matches(words.split_whitespace().map(OsString::from).collect(), &environment, &mut warnings);
    let inner = found.map(|mut found| found.remove_subcommand().unwrap().1);
    (inner.map_err(|error| error.to_string()), warnings)
}

/// The values of the flag `id`, joined by spaces, after a parse without warnings.
#[track_caller]
fn value(line: &str, variables: &[(&str, &str)], id: &str) -> String {
    let (found, warnings) = parsed(line, variables);
    assert_eq!(warnings, [""; 0]);
    let found = found.unwrap();
    Vec::from_iter(found.get_raw(id).into_iter().flatten()).join(" ".as_ref()).into_string().unwrap()
}

fn commands(command: &clap::Command) -> Vec<&clap::Command> {
    [command].into_iter().chain(command.get_subcommands().flat_map(commands)).collect()
}

#[test]
fn every_command_has_examples_that_parse() {
    for command in commands(&definition()) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = Vec::from_iter(help.lines().filter(|line| line.starts_with("  llamero ")));
        assert!(examples.iter().any(|line| line.contains(command.get_name())), "{}", command.get_name());
        for example in examples {
            let words = shlex::split(example.split(['>', '|']).next().unwrap()).unwrap();
            let mut warnings = Vec::new();
            let found =
                matches(words.into_iter().map(Into::into).collect(), &Environment::new(), &mut warnings);
            match found.and_then(|found| Command::from_arg_matches(&found)) {
                Ok(_) => assert_eq!(warnings, [""; 0]),
                Err(error) => assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{example}: {error}"),
            }
        }
    }
}

#[test]
fn a_flag_that_could_change_the_result_is_refused_by_name() {
    for (line, flag, advice) in [
        ("serve -sm none", "-sm", "-dev"),
        ("serve --main_gpu=1", "--main_gpu", "unless it is 0"),
        ("serve -j {}", "-j", "json_schema"),
        ("serve --samplers top_k;dry", "--samplers", "one order"),
        ("serve --context-shift", "--context-shift", "raise -c"),
        ("run -i", "-i", "chat"),
        ("run -sp", "-sp", "control tokens"),
        ("run --mirostat 2", "--mirostat", "--min-p"),
        ("run --keep", "--keep", "takes a value"),
        ("run --jinja=0", "--jinja", "takes no value"),
        ("bench -pg 1,2", "-pg", "-d"),
        ("quantize --pure a b q4_0", "--pure", "TYPE"),
    ] {
        let error = parsed(line, &[]).0.unwrap_err();
        assert!(error.contains(&format!("llama.cpp's {flag} ")) && error.contains(advice), "{error}");
    }
    assert!(parsed("link a --jinja", &[]).0.unwrap_err().contains("unexpected argument"));
}

#[test]
fn a_flag_that_cannot_is_left_out_with_its_value_and_one_warning() {
    for (line, ignored) in [
        ("serve --jinja -fa -1 -fa -sm layer -mg 0 --mirostat 0 -fa on --reasoning 0", &[][..]),
        ("serve --prio -1 -fa off --prio 2 --no-slots -md x", &["--prio", "-fa", "--no-slots", "-md"]),
        ("run --color --log-file -m", &["--color", "--log-file"]),
        ("embed --temp 0 -ngld 9", &["--temp", "-ngld"]),
        ("bench -fa 1 -dio 0 --no-host 1", &["--no-host"]),
    ] {
        let (found, warnings) = parsed(&format!("{line} -m given"), &[]);
        assert_eq!(Vec::from_iter(found.unwrap().get_raw("model").unwrap()), ["given"], "{line}");
        assert_eq!(Vec::from_iter(warnings.iter().map(|line| line.split(' ').nth(1).unwrap())), ignored);
    }
    assert_eq!(value("run -m x -p --mirostat", &[], "prompt"), "--mirostat");
    assert_eq!(value("run -m x -ngld -1", &[], "n_gpu_layers_draft"), "-1");
}

#[test]
fn a_variable_stands_for_its_flag_unless_the_command_line_has_that_or_a_rival() {
    let set = [("LLAMA_ARG_MODEL", "-m.gguf"), ("LLAMA_ARG_CTX_SIZE", "77"), ("LLAMA_API_KEY", "a,b")];
    for (line, id, expected) in [
        ("run", "model", "-m.gguf"),
        ("run", "ctx_size", "77"),
        ("run -c 5", "ctx_size", "5"),
        ("run -hf a/b", "model", ""),
        ("serve", "api_key", "a b"),
        ("serve --api-key c", "api_key", "c"),
        ("serve --models-dir d", "model", ""),
        ("inspect other", "model", ""),
        ("bench --synthetic 1b:f16", "model", ""),
    ] {
        assert_eq!(value(line, &set, id), expected, "{line}");
    }
    let refused = [("LLAMA_ARG_SPLIT_MODE", "row"), ("LLAMA_ARG_JINJA", "0"), ("LLAMA_ARG_MMAP", "yes")];
    assert_eq!(value("run -m x -sm layer --jinja --no-mmap", &refused, "no_mmap"), "true");
    assert_eq!(value("run -m x", &[("LLAMA_ARG_HF_FILE", "f")], "hf_file"), "");
    assert_eq!(value("run -m x", &[("LLAMA_ARG_CTX_SIZE", ""), ("LLAMA_ARG_PORT", "x")], "ctx_size"), "0");
}

#[test]
fn switches_are_read_as_llama_cpp_reads_them() {
    for (words, is_on) in [(["1", "true", "on", "enabled"], true), (["0", "false", "off", "disabled"], false)]
    {
        for word in words {
            let set = ["MMAP", "KV_OFFLOAD", "WEBUI", "CPU_MOE"].map(|name| format!("LLAMA_ARG_{name}"));
            let set = set.each_ref().map(|name| (name.as_str(), word));
            let found = parsed("serve -m x", &set).0.unwrap();
            let flags = ["no_mmap", "no_kv_offload", "no_ui", "cpu_moe"].map(|id| found.get_flag(id));
            assert_eq!(flags, [!is_on, !is_on, !is_on, is_on]);
            let found = parsed("bench -m x", &set).0.unwrap();
            assert_eq!(["mmap", "no_kv_offload"].map(|id| found.get_flag(id)), [is_on, !is_on]);
        }
    }
    let negated = [("LLAMA_ARG_NO_MMAP", "0"), ("LLAMA_ARG_MMAP", "1")];
    assert_eq!(value("run -m x", &negated, "no_mmap"), "true");
    assert!(!parsed("run -m x --mmap", &negated).0.unwrap().get_flag("no_mmap"));
    assert!(parsed("run -m x", &[("LLAMA_ARG_MMAP", "yes")]).0.unwrap_err().contains("LLAMA_ARG_MMAP"));
}

#[test]
fn a_variable_that_is_not_honoured_is_named() {
    for (variable, value, is_refused) in [
        ("LLAMA_ARG_SSL_KEY_FILE", "key", true),
        ("LLAMA_ARG_JINJA", "0", true),
        ("LLAMA_ARG_CTX_SIZE", "many", true),
        ("LLAMA_ARG_HF_REPO", "a/b", true),
        ("LLAMA_ARG_THREADS_HTTP", "2", false),
        ("LLAMA_ARG_NO_CONT_BATCHING", "1", false),
        ("LLAMA_ARG_ENDPOINT_METRICS", "0", false),
        ("LLAMA_ARG_MLOCK", "yes", false),
        ("LLAMA_ARG_CTXSIZE", "1", false),
    ] {
        let set = [("LLAMA_ARG_MODEL", "x"), (variable, value)];
        let (found, warnings) = parsed("serve", &set);
        assert_eq!((found.is_err(), warnings.len()), (is_refused, usize::from(!is_refused)), "{variable}");
        assert!(found.err().unwrap_or(warnings.concat()).contains(variable), "{variable}");
        assert!(parsed("serve --help", &set).0.unwrap_err().contains("Examples:"));
    }
}

#[test]
fn the_tables_agree_with_the_commands() {
    let mut root = definition();
    root.build();
    for name in LACKING.iter().flat_map(|group| group.commands) {
        let words = format!("llamero {name}");
        assert_eq!(chosen(&root, &Vec::from_iter(words.split(' ').map(OsString::from))).1, *name);
    }
    for &(variable, flag, kind) in VARIABLES {
        let takes_value = |name: &str| {
            let own = spelling::find(root.find_subcommand(name).unwrap(), flag);
            own.map(|arg| arg.get_action().takes_values())
                .or(Foreign::find(name, flag).map(Foreign::takes_value))
        };
        assert_eq!(takes_value("serve").or(takes_value("run")), Some(kind == Kind::Value), "{variable}");
    }
}

#[test]
fn no_mix_of_flags_panics() {
    let mut words = Vec::from_iter(Foreign::all("run").flat_map(Foreign::spellings));
    words
        .extend(["--", "-", "=", "-m", "-ngld", "-p=", "é", "-é", "0", "help", "state", "--help"].repeat(20));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let command = ["", "run", "bench", "inspect", "help"][random.usize(..5)];
        let flags = Vec::from_iter((0..random.usize(..5)).map(|_| words[random.usize(..words.len())]));
        let (found, _) = parsed(&format!("{command} {}", flags.join(" ")), &[("LLAMA_ARG_MODEL", "x")]);
        assert!(found.err().is_none_or(|error| error.contains("error: ") || error.contains("Usage: ")));
    }
}
