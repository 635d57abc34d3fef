//! Command lines and llama.cpp's variables. They are parsed, and never executed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::LazyLock;

use crate::Verdict;

const VARIABLE: &str = "LLAMA_";

/// The flags, and the variables, that a command's help names, or that only llama.cpp has.
static NAMES: LazyLock<[Vec<String>; 2]> = LazyLock::new(|| {
    let help = |seed: &str| {
        let words = seed.split(' ').take_while(|word| !word.starts_with('-')).chain(["--help"]);
        llamero::cli::rehearse(words.map(OsString::from).collect(), &BTreeMap::new()).unwrap_err().to_string()
    };
    let mut text = String::from_iter(LINES.map(help));
    text += include_str!("../../../crates/llamero/src/cli/arguments/lacking.rs");
    text += include_str!("../../../crates/llamero/src/cli/arguments/variable_names.rs");
    let words = BTreeSet::from_iter(text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)));
    ["-", VARIABLE]
        .map(|start| words.iter().filter(|word| word.starts_with(start)).map(|&word| word.into()).collect())
});

/// An input is words between spaces. One that starts with `LLAMA_` is a variable, and the next is its value.
pub fn check(input: &[u8]) -> Verdict {
    let mut words = input.split(|&byte| byte == b' ').map(word);
    let (mut arguments, mut variables) = (Vec::new(), BTreeMap::new());
    while let Some(word) = words.next() {
        match word.to_str().filter(|name| name.starts_with(VARIABLE)) {
            Some(name) => drop(variables.insert(name.to_owned(), words.next().unwrap_or_default())),
            None => arguments.push(word),
        }
    }
    let warnings = llamero::cli::rehearse(arguments, &variables)?;
    assert!(!warnings.concat().contains(char::is_control), "{warnings:?}");
    Ok(())
}

/// `#` and two bytes stand for a flag of [`NAMES`], and `$` for a variable. No mutation would spell them out.
fn word(bytes: &[u8]) -> OsString {
    match *bytes {
        [mark @ (b'#' | b'$'), low, high] => {
            let names = &NAMES[usize::from(mark == b'$')];
            names[usize::from(u16::from_le_bytes([low, high])) % names.len()].as_str().into()
        }
        #[cfg(unix)]
        _ => std::os::unix::ffi::OsStringExt::from_vec(bytes.to_vec()),
        #[cfg(not(unix))]
        _ => String::from_utf8_lossy(bytes).into_owned().into(),
    }
}

const LINES: [&str; 17] = [
    "llamero run -m a -p é -n -1 -s 0 --temp 0.5 --top_k=3 -l 5-inf -no-cnv -r #aa -sys #Ab -ngld",
    "llama-cli -hf a/b:Q4_0 -ngl all -ts 1,2 -ot exps=CPU --vram-limit 3.5G -ctk q8_0 -co off -p #zz",
    "llama-completion.exe -m a --lora-scaled b:0.5 --rope-scaling yarn --rope-scale 4 --chat-template chatml",
    "llama-server --port 80 -np 4 -c 0 -cram -1 LLAMA_ARG_MODEL a LLAMA_ARG_MMAP 0 LLAMA_ARG_NONE $b1",
    "llamero serve --models-dir #0a --api-key a,b --timeout 9 LLAMA_ARG_THREADS 2 LLAMA_ARG_NO_MMAP 1",
    "llamero embed -m a -p #Q7 --pooling last --embd-normalize 2 --embd-output-format json",
    "llama-bench -m a -p 1,2 -n 0 -t 2,4 -ngl 0,8 -mmp 0 -o csv LLAMA_ARG_FLASH_ATTN on",
    "llamero bench offload -m #k. --layers 0,8,all --csv b",
    "llamero bench state --synthetic 1b:q4_0 --fragmented -d 9",
    "llamero devices --check CUDA0 $a7 1 $Zq off",
    "llamero fit -m a -c 8192 -dev none -ncmoe 2 --json",
    "llamero tokenize -m a -p #-- --ids",
    "llamero logits -m a --ids b -o #xy",
    "llamero perplexity -m a -f b --chunks -1",
    "llamero convert -o b --type q8_0 -- -a",
    "llamero quantize --imatrix #m4 a b iq4_xs",
    "llamero models remove a/b",
];

/// A line for most commands, with each kind of value.
pub fn seeds() -> Vec<Vec<u8>> {
    LINES.map(Vec::from).into()
}
