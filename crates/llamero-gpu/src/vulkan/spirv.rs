//! From a kernel to SPIR-V.

use llamero_tensor::Result;
use naga::back::spv;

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
    let (module, analysis) = wgsl::parse(kernel.template, &wgsl::source(kernel))?;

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
    let words = spv::write_vec(&module, &analysis, &options, None)
        .map_err(|error| wgsl::broken(kernel.template, error))?;
    Ok(super::repair::repair(&words))
}
