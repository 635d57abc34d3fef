//! From WGSL to naga's form of it, which each API translates further.

use std::fmt::{Debug, Display};

use llamero_tensor::{Error, ErrorKind, Result};
use naga::Module;
use naga::valid::{Capabilities, ModuleInfo, ShaderStages, SubgroupOperationSet, ValidationFlags, Validator};

/// The valid module in `source`, without what it does not use. Errors mention the kernel's `name`.
pub(crate) fn parse(name: impl Debug, source: &str) -> Result<(Module, ModuleInfo)> {
    let mut module =
        naga::front::wgsl::parse_str(source).map_err(|error| broken(&name, error.emit_to_string(source)))?;
    let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
    validator.subgroup_stages(ShaderStages::COMPUTE).subgroup_operations(SubgroupOperationSet::all());
    let mut validate = |module: &Module| {
        validator.validate(module).map_err(|error| broken(&name, error.emit_to_string(source)))
    };
    validate(&module)?;
    // Unused helpers would make the module ask for features, and drivers compile them for nothing.
    naga::compact::compact(&mut module, naga::compact::KeepUnused::No);
    validate(&module).map(|analysis| (module, analysis))
}

pub(crate) fn broken(name: impl Debug, cause: impl Display) -> Error {
    let message = format!("the {name:?} kernel does not compile, which is a bug in llamero: {cause}");
    Error::new(ErrorKind::Device, message)
}
