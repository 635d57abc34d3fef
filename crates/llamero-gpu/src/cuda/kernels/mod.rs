//! Generates a kernel's CUDA C++ from its [template](crate::template), and packs its arguments to match.
//!
//! The source includes no header. A compiler puts [`PTX`], or its own version of that, in front of it.

use std::collections::BTreeSet;
use std::fmt::Write;

use llamero_quant::codebooks::IQ4;
use llamero_tensor::{DType, Result};

use super::driver::Address;
use crate::codebooks::grid_start;
use crate::dispatch::{Dispatch, Kernel, Slot, Template, View};
use crate::template::{Files, Preprocessor, files};

pub(super) const PTX: &str = include_str!("ptx.cu");

pub(crate) const FILES: Files = files![".cu":
    "activation",
    "attention",
    "attention_merge",
    "blend",
    "common",
    "convolve",
    "delta",
    "elementwise",
    "epilogue",
    "fields",
    "get_rows",
    "grids",
    "levels",
    "matmul",
    "matmul_tensor",
    "matvec",
    "norm",
    "operand",
    "output_rows",
    "product",
    "rank",
    "reduce",
    "rope_table",
    "round",
    "rounding",
    "route",
    "runs",
    "stage",
    "store",
    "store_job",
    "tensor",
];

/// The kernel that moves a table of pieces.
pub(super) const COPY: &str = concat!(include_str!("common.cu"), include_str!("copy.cu"));

pub(super) fn source(kernel: &Kernel) -> String {
    let (preprocessor, mut text) = (Preprocessor::new(FILES, kernel), String::new());
    let [a, b, c, d]: [u32; 4] = bytemuck::cast(IQ4);
    text += &format!("#define IQ4_LEVELS Quad{{{a}u, {b}u, {c}u, {d}u}}\n");
    let formats = BTreeSet::from_iter(kernel.slots.iter().filter_map(|slot| format_file(slot.dtype)));
    for file in ["common", "tensor"].into_iter().chain(formats) {
        preprocessor.expand(file, "", &mut text);
    }
    // Writing to a string cannot fail.
    let _ = declare(kernel, &mut text);
    preprocessor.expand(kernel.template.file(), "", &mut text);
    text
}

/// The threads in a block.
pub(super) fn threads(kernel: &Kernel) -> u32 {
    let define = |name: &str| kernel.defines.iter().find(|define| define.0 == name).map(|define| define.1);
    define("THREADS").unwrap_or(match kernel.template {
        Template::MatMul | Template::Attention | Template::AttentionMerge | Template::Route => 128,
        Template::Delta => define("COLUMNS").unwrap_or(1) * define("PARTS").unwrap_or(1),
        _ => 64,
    })
}

/// The `Arguments` of `dispatch`, as [`declare`] lays them out.
pub(super) fn arguments(
    dispatch: &Dispatch,
    address: impl Fn(&View) -> Result<Address>,
    fault: Address,
) -> Result<Vec<u64>> {
    let (slots, mut words) = (dispatch.kernel.slots.iter().zip(&dispatch.views), Vec::new());
    let grids =
        slots.clone().find(|(slot, _)| slot.name == "grids").map(|(_, view)| address(view)).transpose()?;
    let both = |low: usize, high: usize| u64::from(low as u32) | u64::from(high as u32) << 32;
    for (slot, view) in slots {
        let grid = grids.zip(grid_start(slot.dtype)).map_or(0, |(table, start)| table + start as u64);
        let stride = |dim: usize| if dim < slot.rank { view.layout.strides[dim] } else { 0 };
        words.extend([address(view)?, grid, both(stride(1), stride(2)), both(stride(3), 0)]);
    }
    words.push(fault);
    let scalars =
        Vec::from_iter(scalars(&dispatch.kernel).map(|(index, _)| dispatch.arguments[index] as usize));
    words.extend(scalars.chunks(2).map(|two| both(two[0], two.get(1).copied().unwrap_or(0))));
    Ok(words)
}

fn declare(kernel: &Kernel, text: &mut String) -> std::fmt::Result {
    writeln!(text, "constexpr u32 THREADS = {};", threads(kernel))?;
    for (name, value) in kernel.defines.iter().filter(|define| define.0 != "THREADS") {
        writeln!(text, "constexpr u32 {name} = {value};")?;
    }
    writeln!(text, "struct Arguments {{")?;
    for Slot { name, dtype, alignment, written, .. } in &kernel.slots {
        // Only wide loads gain from alignment, and a variant less is a compilation less.
        let is_narrow = *written || (*dtype == DType::I32 && name != "x");
        writeln!(text, "    Tensor<format::{dtype}, {}> {name};", if is_narrow { 4 } else { *alignment })?;
    }
    writeln!(text, "    Fault fault;")?;
    scalars(kernel).try_for_each(|(_, name)| writeln!(text, "    u32 {name};"))?;
    // Without the 1, the assembler spills registers to fit more blocks.
    let entry = r#"extern "C" __global__ void __launch_bounds__(THREADS, 1) run(const __grid_constant__ Arguments name)"#;
    writeln!(text, "}};\n#define KERNEL(name) {entry}")
}

/// The parameters, with their numbers, but for those that a `Tensor` already holds.
fn scalars(kernel: &Kernel) -> impl Iterator<Item = (usize, &String)> {
    let is_held =
        |name: &str| ["_start", "_stride1", "_stride2", "_stride3"].iter().any(|end| name.ends_with(end));
    kernel.parameters.iter().enumerate().filter(move |(_, name)| !is_held(name))
}

fn format_file(dtype: DType) -> Option<&'static str> {
    match dtype {
        DType::IQ4NL | DType::IQ4XS | DType::MXFP4 | DType::NVFP4 => Some("levels"),
        _ if grid_start(dtype).is_some() => Some("grids"),
        _ => dtype.is_quantized().then_some("fields"),
    }
}
