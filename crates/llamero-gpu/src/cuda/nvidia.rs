//! NVIDIA's driver, through cudarc.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use llamero_tensor::{Error, ErrorKind, Result};

use super::discover::Facts;
use super::driver::{Address, Driver, Function, Graph, Launch, Piece};
use crate::device::DeviceClass;

/// Every function that is called below is in a driver for CUDA 12.0. cudarc would panic at one that is missing.
const OLDEST_DRIVER: i32 = 12_000;

/// Turns the driver's refusal to do `what` into an error.
fn check(code: CUresult, what: &str) -> Result<()> {
    // As a number, since a newer driver has codes that cudarc's enum lacks.
    let code = code as u32;
    if code == CUresult::CUDA_SUCCESS as u32 {
        return Ok(());
    }
    let kind = if code == CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32 {
        ErrorKind::OutOfMemory
    } else {
        ErrorKind::Device
    };
    Err(Error::new(kind, format_args!("CUDA could not {what}: {}", name_of(code))))
}

fn name_of(code: u32) -> String {
    let mut name = std::ptr::null();
    // SAFETY: the library is loaded, this is the function's type, and a name that it gives lives for ever.
    unsafe {
        let function = sys::culib()
            .get::<unsafe extern "C" fn(u32, *mut *const std::ffi::c_char) -> u32>("cuGetErrorName");
        match function.is_ok_and(|function| function(code, &mut name) == 0) && !name.is_null() {
            true => CStr::from_ptr(name).to_string_lossy().into_owned(),
            false => format!("error {code}"),
        }
    }
}

/// Loads the driver. This gives the version of CUDA that it supports and each card's compute capability, or says why not.
pub(super) fn start() -> Result<((i32, i32), Vec<i32>), String> {
    let (mut version, mut count) = (0, 0);
    // SAFETY: this runs the system's driver, which is as trusted as the C library. Each pointer is to a local.
    unsafe {
        let has = |name: &str| sys::culib().get::<unsafe extern "C" fn()>(name).is_ok();
        if !sys::is_culib_present() || !has("cuDriverGetVersion") || !has("cuInit") {
            return Err("no driver is installed".to_owned());
        }
        let list = |version: &mut i32, count: &mut i32| {
            check(sys::cuInit(0), "start")?;
            check(sys::cuDriverGetVersion(version), "tell its version")?;
            check(sys::cuDeviceGetCount(count), "count its cards")
        };
        list(&mut version, &mut count).map_err(|error| error.to_string())?;
    }
    if version < OLDEST_DRIVER {
        return Err("the driver is older than CUDA 12.0".to_owned());
    }
    let arch = |ordinal| {
        let major = attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        10 * major + attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
    };
    Ok(((version / 1000, version % 1000 / 10), (0..count).map(arch).collect()))
}

fn device(ordinal: i32) -> sys::CUdevice {
    let mut device = -1;
    // SAFETY: the driver has started. If this fails, later calls refuse the handle.
    unsafe { sys::cuDeviceGet(&mut device, ordinal) };
    device
}

/// Zero if the driver does not tell.
fn attribute(ordinal: i32, attribute: Attribute) -> i32 {
    let mut value = 0;
    // SAFETY: the driver has started.
    unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, device(ordinal)) };
    value
}

/// A card's primary context, which other libraries in the process share.
pub(super) struct Context {
    handle: usize,
    ordinal: i32,
}

impl Context {
    pub fn new(ordinal: i32) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the driver has started.
        check(unsafe { sys::cuDevicePrimaryCtxRetain(&mut handle, device(ordinal)) }, "open a card")?;
        Ok(Self { handle: handle as usize, ordinal })
    }

    pub fn facts(&self) -> Result<Facts> {
        let (mut name, mut uuid, mut free, mut total) = ([0u8; 256], sys::CUuuid { bytes: [0; 16] }, 0, 0);
        // SAFETY: each pointer is to a local of the size that is asked for.
        unsafe {
            self.call("name a card", || {
                sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device(self.ordinal))
            })?;
            self.call("identify a card", || sys::cuDeviceGetUuid_v2(&mut uuid, device(self.ordinal)))?;
            self.call("measure a card's memory", || sys::cuMemGetInfo_v2(&mut free, &mut total))?;
        }
        let is_integrated = attribute(self.ordinal, Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
        Ok(Facts {
            description: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            class: if is_integrated { DeviceClass::Integrated } else { DeviceClass::Discrete },
            uuid: bytemuck::cast(uuid.bytes),
            total: total as u64,
            free: free as u64,
        })
    }

    /// Makes one call in this context, and leaves the thread in the one that it was in.
    fn call(&self, what: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        // SAFETY: the context is retained.
        check(unsafe { sys::cuCtxPushCurrent_v2(self.handle as _) }, what)?;
        let outcome = check(call(), what);
        // SAFETY: this pops what was pushed above.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        outcome
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(device(self.ordinal)) };
    }
}

pub(super) struct Nvidia {
    stream: usize,
    /// Whether memory comes from the card's pool. Plain allocations are rounded up to 2 MiB, which for the hundreds of
    /// matrices in a model would undo the plan.
    is_pooled: bool,
    modules: Mutex<Vec<usize>>,
    pinned: Mutex<Vec<usize>>,
    context: Arc<Context>,
}

impl Nvidia {
    pub fn open(context: Arc<Context>) -> Result<Self> {
        let (mut stream, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the pointer is to a local.
        context.call("create a stream", || unsafe { sys::cuStreamCreate(&mut stream, flags) })?;
        let is_pooled =
            attribute(context.ordinal, Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
        Ok(Self {
            stream: stream as usize,
            is_pooled,
            modules: Mutex::default(),
            pinned: Mutex::default(),
            context,
        })
    }

    fn stream(&self) -> sys::CUstream {
        self.stream as _
    }

    /// `parameter` must point to the arguments of `launch`.
    fn node(launch: &Launch, parameter: &mut *mut c_void) -> sys::CUDA_KERNEL_NODE_PARAMS {
        sys::CUDA_KERNEL_NODE_PARAMS {
            func: launch.function.0 as _,
            gridDimX: launch.grid[0],
            gridDimY: launch.grid[1],
            gridDimZ: launch.grid[2],
            blockDimX: launch.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: parameter,
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        }
    }

    /// # Safety
    /// As for [`Driver::build_graph`].
    unsafe fn instantiate(&self, graph: sys::CUgraph, stages: &[Vec<Launch>]) -> Result<Graph> {
        let (mut before, mut executable) = (Vec::new(), null_mut());
        for stage in stages {
            let add = |launch: &Launch| {
                let (mut node, mut parameter) = (null_mut(), launch.arguments.as_ptr().cast_mut().cast());
                let (request, earlier) = (
                    Self::node(launch, &mut parameter),
                    before.first().map_or(std::ptr::null(), |_| before.as_ptr()),
                );
                // SAFETY: the earlier nodes are of this graph, and the driver copies the arguments.
                let add = || unsafe {
                    sys::cuGraphAddKernelNode_v2(&mut node, graph, earlier, before.len(), &request)
                };
                self.context.call("add a kernel to a graph", add).map(|()| node)
            };
            before = stage.iter().map(add).collect::<Result<_>>()?;
        }
        // SAFETY: the graph is whole.
        self.context.call("prepare a graph", || unsafe {
            sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0)
        })?;
        Ok(Graph(executable as usize))
    }
}

fn keep(list: &Mutex<Vec<usize>>, handle: usize) {
    list.lock().unwrap_or_else(PoisonError::into_inner).push(handle);
}

impl Driver for Nvidia {
    fn ordinal(&self) -> i32 {
        self.context.ordinal
    }

    fn reach(&self, ordinal: i32) -> bool {
        let (mut is_possible, mut pool, own) = (0, null_mut(), self.context.ordinal);
        let is_pooled = attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
        let location =
            sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: own };
        let access = sys::CUmemAccessDesc {
            location,
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        let call = |call: &mut dyn FnMut() -> CUresult| self.context.call("reach another card", call).is_ok();
        // SAFETY: each pointer is to a local, and the pool is the other card's.
        unsafe {
            is_pooled
                && call(&mut || sys::cuDeviceCanAccessPeer(&mut is_possible, device(own), device(ordinal)))
                && is_possible != 0
                && call(&mut || sys::cuDeviceGetMemPool(&mut pool, device(ordinal)))
                && call(&mut || sys::cuMemPoolSetAccess(pool, &access, 1))
        }
    }

    fn allocate(&self, size: usize) -> Result<Address> {
        let mut address = 0;
        // SAFETY: the pointer is to a local, and the stream is ours.
        self.context.call("allocate memory", || unsafe {
            match self.is_pooled {
                true => sys::cuMemAllocAsync(&mut address, size, self.stream()),
                false => sys::cuMemAlloc_v2(&mut address, size),
            }
        })?;
        Ok(address)
    }

    unsafe fn free(&self, address: Address) {
        // SAFETY: the caller's promise. Memory from outside the pool is freed only once the stream is idle.
        let _ = self.context.call("free memory", || unsafe {
            if self.is_pooled {
                return sys::cuMemFreeAsync(address, self.stream());
            }
            sys::cuStreamSynchronize(self.stream());
            sys::cuMemFree_v2(address)
        });
    }

    fn pin(&self, size: usize) -> Result<NonNull<u8>> {
        let (mut start, flags) = (null_mut(), sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP);
        // SAFETY: the pointer is to a local.
        self.context.call("pin memory", || unsafe { sys::cuMemHostAlloc(&mut start, size, flags) })?;
        keep(&self.pinned, start as usize);
        NonNull::new(start.cast()).ok_or_else(|| Error::out_of_memory(size, "pinned"))
    }

    unsafe fn zero(&self, address: Address, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.context.call("clear memory", || unsafe { sys::cuMemsetD8Async(address, 0, len, self.stream()) })
    }

    unsafe fn copy(&self, piece: &Piece) -> Result<()> {
        let rows = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            srcHost: std::ptr::null(),
            srcDevice: piece.source,
            srcArray: null_mut(),
            srcPitch: piece.source_stride as usize,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            dstHost: null_mut(),
            dstDevice: piece.target,
            dstArray: null_mut(),
            dstPitch: piece.target_stride as usize,
            WidthInBytes: piece.len as usize,
            Height: piece.rows as usize,
        };
        // SAFETY: the caller's promise.
        self.context.call("copy", || unsafe {
            match piece.rows {
                1 => sys::cuMemcpyAsync(piece.target, piece.source, piece.len as usize, self.stream()),
                _ => sys::cuMemcpy2DAsync_v2(&rows, self.stream()),
            }
        })
    }

    unsafe fn load(&self, image: &[u8]) -> Result<Function> {
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: the image is a whole cubin, or PTX that ends in a zero.
        let load = || unsafe { sys::cuModuleLoadData(&mut module, image.as_ptr().cast()) };
        self.context.call("load a kernel", load)?;
        keep(&self.modules, module as usize);
        // SAFETY: the module is loaded.
        self.context.call("find a kernel", || unsafe {
            sys::cuModuleGetFunction(&mut function, module, c"run".as_ptr())
        })?;
        Ok(Function(function as usize))
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let (mut parameter, [x, y, z]) = (launch.arguments.as_ptr().cast_mut().cast(), launch.grid);
        // SAFETY: the caller's promise. The driver copies the arguments.
        self.context.call("launch a kernel", || unsafe {
            sys::cuLaunchKernel(
                launch.function.0 as _,
                x,
                y,
                z,
                launch.threads,
                1,
                1,
                0,
                self.stream(),
                &mut parameter,
                null_mut(),
            )
        })
    }

    unsafe fn build_graph(&self, stages: &[Vec<Launch>]) -> Result<Graph> {
        let mut graph = null_mut();
        // SAFETY: the caller's promise. What is instantiated does not need its graph.
        unsafe {
            self.context.call("create a graph", || sys::cuGraphCreate(&mut graph, 0))?;
            let executable = self.instantiate(graph, stages);
            sys::cuGraphDestroy(graph);
            executable
        }
    }

    unsafe fn replay(&self, graph: Graph) -> Result<()> {
        // SAFETY: the caller's promise.
        self.context.call("run a graph", || unsafe { sys::cuGraphLaunch(graph.0 as _, self.stream()) })
    }

    unsafe fn destroy_graph(&self, graph: Graph) {
        // SAFETY: the caller's promise. The driver keeps a graph that is in flight until it ends.
        let _ = self.context.call("destroy a graph", || unsafe { sys::cuGraphExecDestroy(graph.0 as _) });
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        self.context.call("finish its work", || unsafe { sys::cuStreamSynchronize(self.stream()) })
    }
}

impl Drop for Nvidia {
    fn drop(&mut self) {
        let take = |list: &Mutex<Vec<usize>>| {
            std::mem::take(&mut *list.lock().unwrap_or_else(PoisonError::into_inner))
        };
        // SAFETY: all of it is ours, and idle after the wait. A lost card refuses each call.
        let _ = self.context.call("close", || unsafe {
            sys::cuStreamSynchronize(self.stream());
            take(&self.modules).into_iter().for_each(|module| _ = sys::cuModuleUnload(module as _));
            take(&self.pinned).into_iter().for_each(|start| _ = sys::cuMemFreeHost(start as _));
            sys::cuStreamDestroy_v2(self.stream())
        });
    }
}
