//! The small preprocessor that turns the files of a template into the source of one kernel, in either language.
//!
//! It has two directives. `#if NAME == N` or `#if NAME [|| NAME]...`, with `#else` and `#endif`, tests defines.
//! `#include FILE [as NAME]` pastes a file with each `$` replaced by `NAME`.

use std::collections::HashMap;

use crate::codebooks::grid_start;
use crate::dispatch::{Kernel, Slot};

/// The names and the texts of files.
pub(crate) type Files = &'static [(&'static str, &'static str)];

/// The [`Files`] with this extension beside the caller.
macro_rules! files {
    ($extension:literal: $($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!($name, $extension)))),+]
    };
}
pub(crate) use files;

pub(crate) struct Preprocessor {
    files: Files,
    defines: HashMap<String, u32>,
}

impl Preprocessor {
    /// Conditions see the defines of `kernel`, and for each of its tensors `t`: `t_` and its type, `t_QUANTIZED`,
    /// `t_GRIDDED` and `t_ALIGNMENT`.
    pub fn new(files: Files, kernel: &Kernel) -> Self {
        let mut defines: HashMap<_, _> = kernel.defines.iter().cloned().collect();
        for Slot { name, dtype, alignment, .. } in &kernel.slots {
            defines.insert(format!("{name}_{dtype}"), 1);
            defines.insert(format!("{name}_QUANTIZED"), dtype.is_quantized().into());
            defines.insert(format!("{name}_GRIDDED"), grid_start(*dtype).is_some().into());
            defines.insert(format!("{name}_ALIGNMENT"), *alignment);
        }
        Self { files, defines }
    }

    /// Appends the lines of `file` that its conditions select. An unknown file adds nothing, which the compiler reports.
    pub fn expand(&self, file: &str, name: &str, text: &mut String) {
        let mut conditions = Vec::new();
        for line in self.files.iter().filter(|entry| entry.0 == file).flat_map(|entry| entry.1.lines()) {
            let line = line.replace('$', name);
            let value = |name: &str| self.defines.get(name).copied().unwrap_or(0);
            let selected = !conditions.contains(&false);
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["#if", name, "==", number] => conditions.push(number.parse() == Ok(value(name))),
                ["#if", ref names @ ..] => {
                    conditions.push(names.iter().step_by(2).any(|name| value(name) != 0))
                }
                ["#else"] => conditions.last_mut().into_iter().for_each(|condition| *condition = !*condition),
                ["#endif"] => drop(conditions.pop()),
                ["#include", file] if selected => self.expand(file, name, text),
                ["#include", file, "as", name] if selected => self.expand(file, name, text),
                _ if selected => text.extend([&line, "\n"]),
                _ => {}
            }
        }
    }
}
