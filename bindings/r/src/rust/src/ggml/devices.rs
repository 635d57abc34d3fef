//! Devices, and ggml's registries, which group them by the API that reaches them.

use llamero::system::{DeviceClass, DeviceFacts, survey};
use llamero::tensor::Graph;

use super::backends::{self, BufferType};
use crate::bridge::{Arg, Args, Handle, Object, PerProcess, Value};
use crate::{Result, unknown};

pub const VULKAN: &str = "Vulkan";

/// ggml's device types.
const CPU: usize = 0;
const GPU: usize = 1;
const INTEGRATED_GPU: usize = 2;

pub struct Device(DeviceFacts);

impl Object for Device {
    const KIND: &'static str = "device";
}

struct Registry(String);

impl Object for Registry {
    const KIND: &'static str = "registry";
}

thread_local! {
    static DEVICES: PerProcess<Option<Vec<Handle<Device>>>> = PerProcess::default();
}

/// `Vulkan` for `Vulkan0`.
pub fn api(device: &str) -> &str {
    device.trim_end_matches(|character: char| character.is_ascii_digit())
}

/// The devices that are `wanted`, GPUs first. The first call loads the drivers.
fn find(wanted: impl Fn(&DeviceFacts) -> bool) -> Vec<Handle<Device>> {
    let list = || survey().devices.into_iter().map(|facts| Handle::new(Device(facts))).collect();
    let mut all = DEVICES.with(|all| all.with(|all| all.get_or_insert_with(list).clone()));
    all.retain(|device| device.get().is_ok_and(|device| wanted(&device.0)));
    all
}

pub fn named(name: &str) -> Option<Handle<Device>> {
    find(|facts| facts.name.eq_ignore_ascii_case(name)).first().cloned()
}

fn of_api(name: &str) -> Vec<Handle<Device>> {
    find(|facts| api(&facts.name) == name)
}

fn of_type(code: &Arg) -> Result<Option<Handle<Device>>> {
    let code = code.size()?;
    Ok(find(|facts| type_code(facts) == code).first().cloned())
}

fn apis() -> Result<Vec<String>> {
    let name = |device: &Handle<Device>| Ok(api(&device.get()?.0.name).to_owned());
    let mut names = find(|_| true).iter().map(name).collect::<Result<Vec<_>>>()?;
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    Ok(names)
}

fn type_code(facts: &DeviceFacts) -> usize {
    match facts.class {
        DeviceClass::Cpu => CPU,
        DeviceClass::Integrated => INTEGRATED_GPU,
        _ => GPU,
    }
}

/// The bytes that are free now, and in all. For the CPU both are what is available.
fn memory(name: &str) -> Result<[u64; 2]> {
    let facts = survey().devices.into_iter().find(|facts| facts.name == name).ok_or("the device is gone")?;
    let own = facts.heaps.iter().filter(|heap| heap.device_local).map(|heap| heap.size_bytes).sum::<u64>();
    let free = facts.free_bytes.unwrap_or(own);
    Ok([free, own.max(free)])
}

fn open(device: Option<Handle<Device>>) -> Result<Value> {
    Ok(device.map(|device| backends::open(&device.get()?.0.name)).transpose()?.into())
}

pub fn call(name: &str, args: &Args) -> Result<Value> {
    // No back end takes parameters.
    args.given("params").map(|params| params.text()).transpose()?;
    let registry = |name: Option<&String>| name.map(|name| Handle::new(Registry(name.clone()))).into();
    let chosen_api = || Ok::<_, crate::Error>(args.handle::<Registry>("reg")?.get()?.0.clone());
    Ok(match name.trim_start_matches("ggml_").trim_start_matches("backend_") {
        "load_all" => {
            find(|_| true);
            Value::Null
        }
        "dev_count" => find(|_| true).len().into(),
        "dev_get" => find(|_| true).get(args.size("index")?).cloned().into(),
        "dev_by_name" => named(&args.get("name").text()?).into(),
        "dev_by_type" => of_type(&args.get("type"))?.into(),
        "init_by_name" => open(named(&args.get("name").text()?))?,
        "init_by_type" => open(of_type(&args.get("type"))?)?,
        "init_best" => {
            let classes = [DeviceClass::Discrete, DeviceClass::Integrated, DeviceClass::Cpu];
            open(classes.into_iter().flat_map(|class| find(|facts| facts.class == class)).next())?
        }

        "reg_count" => apis()?.len().into(),
        "reg_get" => registry(apis()?.get(args.size("index")?)),
        "reg_by_name" => {
            let name = args.get("name").text()?;
            registry(apis()?.iter().find(|api| api.eq_ignore_ascii_case(&name)))
        }
        "reg_name" => chosen_api()?.into(),
        "reg_dev_count" => of_api(&chosen_api()?).len().into(),
        "reg_dev_get" => of_api(&chosen_api()?).get(args.size("index")?).cloned().into(),

        "vulkan_device_count" => Value::count(of_api(VULKAN).len()),
        vulkan if vulkan.starts_with("vulkan_") => {
            let (all, index) = (of_api(VULKAN), args.get("device").number()?);
            let device = all.get(index as usize).filter(|_| index >= 0.0);
            let count = all.len();
            let device =
                device.ok_or_else(|| format!("Invalid device index {index}: Vulkan has {count} devices"))?;
            of_device(vulkan, &device.get()?.0, args)?
        }
        other => of_device(other, &args.handle::<Device>("device")?.get()?.0, args)?,
    })
}

fn of_device(name: &str, facts: &DeviceFacts, args: &Args) -> Result<Value> {
    Ok(match name {
        "dev_name" => facts.name.as_str().into(),
        "dev_description" | "vulkan_device_description" => facts.description.as_str().into(),
        "dev_type" => Value::count(type_code(facts)),
        "dev_init" | "vulkan_init" => backends::open(&facts.name)?.into(),
        "device_memory" | "vulkan_device_memory" => {
            let [free, total] = memory(&facts.name)?;
            Value::record([("free", free.into()), ("total", total.into())])
        }
        "dev_supports_op" => {
            let (graph, backend) = (Graph::new([&args.tensor("op")?])?, backends::shared(&facts.name)?);
            graph.nodes().last().is_none_or(|node| backend.supports(node)).into()
        }
        "dev_supports_buft" => {
            (args.handle::<BufferType>("buft")?.get()?.0.device().name == facts.name).into()
        }
        "dev_buffer_type" => Handle::new(BufferType(backends::shared(&facts.name)?)).into(),
        // No device lends out its pinned memory, and ggmlR answers so for such devices.
        "dev_host_buffer_type" => Value::Null,
        _ => return unknown(name),
    })
}
