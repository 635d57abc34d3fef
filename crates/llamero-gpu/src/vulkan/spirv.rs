//! From a kernel to SPIR-V.

use std::collections::HashSet;

use llamero_tensor::{Error, ErrorKind, Result};
use naga::back::spv;
use naga::valid::{Capabilities, ShaderStages, SubgroupOperationSet, ValidationFlags, Validator};

use crate::dispatch::Kernel;
use crate::wgsl;

/// What naga may use where a kernel calls for it. Left to itself it would also pack bytes with 8-bit integers.
const CAPABILITIES: [spv::Capability; 10] = {
    use spv::Capability::*;
    [
        Shader,
        GroupNonUniform,
        GroupNonUniformArithmetic,
        DotProduct,
        DotProductInput4x8BitPacked,
        Float16,
        StorageBuffer16BitAccess,
        UniformAndStorageBuffer16BitAccess,
        CooperativeMatrixKHR,
        VulkanMemoryModel,
    ]
};

pub(crate) fn compile(kernel: &Kernel) -> Result<Vec<u32>> {
    let source = wgsl::source(kernel);
    let broken = |cause: String| {
        Error::new(
            ErrorKind::Device,
            format_args!(
                "the {:?} kernel does not compile, which is a bug in llamero: {cause}",
                kernel.template
            ),
        )
    };
    let mut module =
        naga::front::wgsl::parse_str(&source).map_err(|error| broken(error.emit_to_string(&source)))?;
    let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
    validator.subgroup_stages(ShaderStages::COMPUTE).subgroup_operations(SubgroupOperationSet::all());
    validator.validate(&module).map_err(|error| broken(error.emit_to_string(&source)))?;
    // Unused helpers would make the module ask for features, and drivers compile them for nothing.
    naga::compact::compact(&mut module, naga::compact::KeepUnused::No);
    let analysis = validator.validate(&module).map_err(|error| broken(error.emit_to_string(&source)))?;

    // Kernels check their own indices, initialize their shared memory, end their loops and never divide by zero.
    let options = spv::Options {
        lang_version: (1, 5),
        flags: spv::WriterFlags::empty(),
        capabilities: Some(CAPABILITIES.into_iter().collect()),
        bounds_check_policies: naga::proc::BoundsCheckPolicies::default(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        use_storage_input_output_16: false,
        ..spv::Options::default()
    };
    let words =
        spv::write_vec(&module, &analysis, &options, None).map_err(|error| broken(error.to_string()))?;
    Ok(repair(&words))
}

const HEADER_WORDS: usize = 5;
const OP_CAPABILITY: u32 = 17;
const OP_TYPE_ARRAY: u32 = 28;
const OP_TYPE_RUNTIME_ARRAY: u32 = 29;
const OP_TYPE_STRUCT: u32 = 30;
const OP_DECORATE: u32 = 71;
const OP_MEMBER_DECORATE: u32 = 72;
const BLOCK: u32 = 2;
const ARRAY_STRIDE: u32 = 6;
/// `StorageBuffer16BitAccess` and `UniformAndStorageBuffer16BitAccess`.
const SIXTEEN_BIT_STORAGE: [u32; 2] = [4433, 4434];

/// Removes what naga declares and should not. It gives every array and struct an explicit layout, which is invalid
/// outside buffers and which real drivers may crash on, and it asks for 16-bit buffers wherever `f16` appears.
fn repair(words: &[u32]) -> Vec<u32> {
    let (header, mut rest) = words.split_at(HEADER_WORDS.min(words.len()));
    let mut instructions = Vec::new();
    while let Some((instruction, after)) =
        rest.first().and_then(|first| rest.split_at_checked((first >> 16).max(1) as usize))
    {
        instructions.push((instruction[0] & 0xffff, instruction));
        rest = after;
    }

    let mut in_buffers = HashSet::new();
    for &(opcode, instruction) in &instructions {
        if let (OP_DECORATE, [id, BLOCK]) = (opcode, &instruction[1..]) {
            in_buffers.insert(*id);
        }
    }
    // A type comes after the types that it holds.
    for &(opcode, instruction) in instructions.iter().rev() {
        if let (OP_TYPE_ARRAY | OP_TYPE_RUNTIME_ARRAY | OP_TYPE_STRUCT, [id, members @ ..]) =
            (opcode, &instruction[1..])
            && in_buffers.contains(id)
        {
            in_buffers.extend(members);
        }
    }
    let is_wanted = |&(opcode, instruction): &(u32, &[u32])| match (opcode, &instruction[1..]) {
        (OP_DECORATE, [id, ARRAY_STRIDE, _]) | (OP_MEMBER_DECORATE, [id, ..]) => in_buffers.contains(id),
        (OP_CAPABILITY, [capability]) => !SIXTEEN_BIT_STORAGE.contains(capability),
        _ => true,
    };
    header
        .iter()
        .chain(instructions.into_iter().filter(is_wanted).flat_map(|(_, instruction)| instruction))
        .copied()
        .collect()
}
