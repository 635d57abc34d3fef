//! Generates a kernel's WGSL from its [template](crate::template).
//!
//! The bindings and the `arguments` struct are generated. Each tensor `t` gets `t_row(index)`, the byte at which a row
//! starts, and the functions in `read.wgsl` or `write.wgsl`.

mod module;

use std::fmt::Write;

use llamero_quant::codebooks::IQ4;
use llamero_tensor::DType;

use crate::codebooks::grid_start;
use crate::dispatch::{Kernel, Slot};
use crate::template::{Files, Preprocessor, files};
pub(crate) use module::{broken, parse};

pub(crate) const FILES: Files = files![".wgsl":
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

pub(crate) fn source(kernel: &Kernel) -> String {
    let (preprocessor, mut text) = (Preprocessor::new(FILES, kernel), String::new());
    // The template comes first, since `enable` lines must. WGSL declarations can be in any order.
    preprocessor.expand(kernel.template.file(), "", &mut text);
    preprocessor.expand("common", "", &mut text);
    for slot in &kernel.slots {
        preprocessor.expand(if slot.written { "write" } else { "read" }, &slot.name, &mut text);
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
        declare_codebook(name, *dtype, text)?;
        let steps: String =
            (1..*rank).map(|dim| format!(" + index[{}] * arguments.{name}_stride{dim}", dim - 1)).collect();
        writeln!(text, "fn {name}_row(index: vec3u) -> u32 {{ return arguments.{name}_start{steps}; }}")?;
    }
    writeln!(text, "@group(0) @binding({}) var<storage, read_write> fault: array<u32>;", kernel.slots.len())
}

/// The constants through which the tensor `name` finds its codebook.
fn declare_codebook(name: &str, dtype: DType, text: &mut String) -> std::fmt::Result {
    if let Some(start) = grid_start(dtype) {
        writeln!(text, "const {name}_GRID = {start}u;")?;
    }
    if matches!(dtype, DType::IQ4NL | DType::IQ4XS) {
        let [a, b, c, d]: [u32; 4] = bytemuck::cast(IQ4);
        writeln!(text, "const {name}_LEVELS = vec4u({a}u, {b}u, {c}u, {d}u);")?;
    }
    Ok(())
}
