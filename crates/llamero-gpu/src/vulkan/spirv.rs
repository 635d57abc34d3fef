//! From a kernel to SPIR-V.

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
    Ok(super::repair::repair(&words))
}
