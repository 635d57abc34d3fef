//! Generates a kernel's WGSL from its template.
//!
//! Templates have three directives: `#if NAME == N` or `#if NAME [|| NAME]...`, with `#else` and `#endif`, tests defines,
//! and `#include FILE [as NAME]` pastes a file with each `$` replaced by `NAME`. The bindings and the `arguments` struct
//! are generated. Each tensor `t` gets `t_row(index)`, the byte at which a row starts, and the functions in `read.wgsl`
//! or `write.wgsl`.

mod codebooks;

use std::collections::HashMap;
use std::fmt::Write;

use llamero_tensor::DType;

use crate::dispatch::{Kernel, Slot, Template};
pub(crate) use codebooks::{grid_start, grid_table};

macro_rules! files {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!($name, ".wgsl")))),+]
    };
}

const FILES: &[(&str, &str)] = files![
    "activation",
    "attention",
    "attention_merge",
    "blend",
    "blocks",
    "common",
    "convolve",
    "delta",
    "dot",
    "elementwise",
    "epilogue",
    "fields",
    "get_rows",
    "grids",
    "levels",
    "matmul",
    "matmul_cooperative",
    "matvec",
    "norm",
    "operand",
    "output_rows",
    "product",
    "product_dense",
    "product_routed",
    "rank",
    "read",
    "reduce",
    "rope_table",
    "route",
    "runs",
    "stage",
    "store",
    "store_job",
    "write",
];

/// Whether `read.wgsl` knows `dtype` as a type of real numbers.
pub(crate) fn can_read(dtype: DType) -> bool {
    use DType::*;
    let has_fields =
        matches!(dtype, Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | Q2K | Q3K | Q4K | Q5K | Q6K | TQ1_0 | TQ2_0);
    has_fields
        || grid_start(dtype).is_some()
        || matches!(dtype, F32 | F16 | BF16 | IQ4NL | IQ4XS | MXFP4 | NVFP4)
}

pub(crate) fn source(kernel: &Kernel) -> String {
    let file = match kernel.template {
        Template::MatVec => "matvec",
        Template::MatMul => "matmul",
        Template::MatMulCooperative => "matmul_cooperative",
        Template::Attention => "attention",
        Template::AttentionMerge => "attention_merge",
        Template::Store => "store",
        Template::RopeTable => "rope_table",
        Template::GetRows => "get_rows",
        Template::Norm => "norm",
        Template::Rank => "rank",
        Template::Route => "route",
        Template::Blend => "blend",
        Template::Convolve => "convolve",
        Template::Delta => "delta",
        Template::Elementwise => "elementwise",
    };
    let mut defines: HashMap<_, _> = kernel.defines.iter().cloned().collect();
    for Slot { name, dtype, alignment, .. } in &kernel.slots {
        defines.insert(format!("{name}_{dtype}"), 1);
        defines.insert(format!("{name}_QUANTIZED"), dtype.is_quantized().into());
        defines.insert(format!("{name}_GRIDDED"), grid_start(*dtype).is_some().into());
        defines.insert(format!("{name}_ALIGNMENT"), *alignment);
    }

    // The template comes first, since `enable` lines must. WGSL declarations can be in any order.
    let mut text = String::new();
    expand(file, "", &defines, &mut text);
    expand("common", "", &defines, &mut text);
    for slot in &kernel.slots {
        expand(if slot.written { "write" } else { "read" }, &slot.name, &defines, &mut text);
    }
    // Writing to a string cannot fail.
    let _ = declare(kernel, &mut text);
    text
}

fn declare(kernel: &Kernel, text: &mut String) -> std::fmt::Result {
    for (name, value) in &kernel.defines {
        writeln!(text, "const {name} = {value}u;")?;
    }
    let fields: String = kernel.parameters.iter().map(|name| format!("{name}: u32, ")).collect();
    writeln!(text, "struct Arguments {{ {fields}}}\nvar<immediate> arguments: Arguments;")?;
    for (binding, Slot { name, dtype, written, rank, alignment }) in kernel.slots.iter().enumerate() {
        let access = if *written { "read_write" } else { "read" };
        let element = if *alignment == 16 && !written { "vec4u" } else { "u32" };
        writeln!(text, "@group(0) @binding({binding}) var<storage, {access}> {name}: array<{element}>;")?;
        writeln!(text, "const {name}_BLOCK_BYTES = {}u;", dtype.block_bytes())?;
        writeln!(text, "const {name}_BLOCK_GROUPS = {}u;", dtype.block_len().div_ceil(32))?;
        codebooks::declare(name, *dtype, text)?;
        let steps: String =
            (1..*rank).map(|dim| format!(" + index[{}] * arguments.{name}_stride{dim}", dim - 1)).collect();
        writeln!(text, "fn {name}_row(index: vec3u) -> u32 {{ return arguments.{name}_start{steps}; }}")?;
    }
    writeln!(text, "@group(0) @binding({}) var<storage, read_write> fault: array<u32>;", kernel.slots.len())
}

/// Appends the lines of `file` that its conditions select. An unknown file adds nothing, which the compiler reports.
fn expand(file: &str, name: &str, defines: &HashMap<String, u32>, text: &mut String) {
    let mut conditions = Vec::new();
    for line in FILES.iter().filter(|entry| entry.0 == file).flat_map(|entry| entry.1.lines()) {
        let line = line.replace('$', name);
        let value = |name: &str| defines.get(name).copied().unwrap_or(0);
        let selected = !conditions.contains(&false);
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["#if", name, "==", number] => conditions.push(number.parse() == Ok(value(name))),
            ["#if", ref names @ ..] => conditions.push(names.iter().step_by(2).any(|name| value(name) != 0)),
            ["#else"] => conditions.last_mut().into_iter().for_each(|condition| *condition = !*condition),
            ["#endif"] => drop(conditions.pop()),
            ["#include", file] if selected => expand(file, name, defines, text),
            ["#include", file, "as", name] if selected => expand(file, name, defines, text),
            _ if selected => text.extend([&line, "\n"]),
            _ => {}
        }
    }
}
