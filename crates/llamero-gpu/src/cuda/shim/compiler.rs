//! Compiling kernels for the processor, with `g++`, and running them.

use std::ffi::{CStr, c_char};
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LOCAL, RTLD_NOW};
use llamero_tensor::Result;

use super::failed;
use crate::cuda::driver::{Compiler, Function, Launch};

const HEADER: &str = include_str!("runtime.h");

type Run =
    unsafe extern "C" fn(usize, &[u32; 3], u32, *const u64, u64, *const [u64; 2], u64) -> *const c_char;

/// The runtime has one set of fibers.
static RUNTIME: LazyLock<Result<Mutex<Run>>> = LazyLock::new(|| {
    let image = compile(&[HEADER, include_str!("runtime.cpp")].concat(), &["-O2", "-U_FORTIFY_SOURCE"])?;
    // SAFETY: the image is the runtime, whose function has this type.
    Ok(Mutex::new(unsafe { std::mem::transmute::<usize, Run>(open(&image, RTLD_GLOBAL, "shim_launch")?) }))
});

pub(super) struct HostCompiler {
    pub arch: i32,
    /// Whether `dp4a` and the tensor cores are to give wrong sums.
    pub is_faulty: bool,
}

impl Compiler for HostCompiler {
    /// All that comes before a kernel.
    fn identity(&self) -> String {
        let Self { arch, is_faulty } = self;
        format!(
            "{HEADER}constexpr u32 ARCH = {arch};\nconstexpr bool FAULTY = {is_faulty};\n{}",
            include_str!("ptx.h")
        )
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let flags = ["-O1", "-nostdlib", "-fvisibility-inlines-hidden", "-fsanitize=bounds,shift-exponent"];
        compile(&[&self.identity(), source, "SHIM_ENTRY"].concat(), &flags)
    }
}

fn compile(source: &str, flags: &[&str]) -> Result<Vec<u8>> {
    let run = || {
        let image = tempfile::NamedTempFile::new()?;
        let mut command = Command::new("g++");
        command.args([
            "-std=c++17",
            "-w",
            "-shared",
            "-fPIC",
            "-fno-strict-aliasing",
            "-fno-exceptions",
            "-fno-math-errno",
        ]);
        command.args(cfg!(target_arch = "x86_64").then_some("-march=x86-64-v3")).args(flags);
        command.args(["-x", "c++", "-", "-o"]).arg(image.path());
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().map_or(Ok(()), |mut input| input.write_all(source.as_bytes()))?;
        let output = child.wait_with_output()?;
        match output.status.success() {
            true => std::fs::read(image.path()),
            false => Err(std::io::Error::other(format!("{:.3000}", String::from_utf8_lossy(&output.stderr)))),
        }
    };
    run().map_err(|error| failed(format_args!("g++: {error}")))
}

/// The address of a function in `image`, which stays loaded.
unsafe fn open(image: &[u8], flags: i32, name: &str) -> Result<usize> {
    let mut file = tempfile::NamedTempFile::new().map_err(failed)?;
    file.write_all(image).map_err(failed)?;
    // SAFETY: the caller vouches for the image.
    unsafe {
        let library = Library::open(Some(file.path()), RTLD_NOW | flags)
            .map_err(|error| failed(format_args!("{error:?}")))?;
        let address = *library.get::<usize>(name).map_err(failed)?;
        std::mem::forget(library);
        Ok(address)
    }
}

/// # Safety
/// `image` must come from a [`HostCompiler`].
pub(super) unsafe fn load(image: &[u8]) -> Result<Function> {
    RUNTIME.as_ref().map_err(Clone::clone)?;
    // SAFETY: the caller's promise.
    unsafe { open(image, RTLD_LOCAL, "enter") }.map(Function)
}

/// # Safety
/// `allocations` must be the starts and ends, in order, of memory that the kernel may read and write.
pub(super) unsafe fn run(launch: &Launch, allocations: &[[u64; 2]]) -> Result<()> {
    let run = RUNTIME.as_ref().map_err(Clone::clone)?.lock().unwrap_or_else(PoisonError::into_inner);
    let (arguments, bytes) = (launch.arguments.as_ptr(), size_of_val(&launch.arguments[..]) as u64);
    // SAFETY: the runtime checks each access against the allocations, and a reason is a literal.
    unsafe {
        let reason = run(
            launch.function.0,
            &launch.grid,
            launch.threads,
            arguments,
            bytes,
            allocations.as_ptr(),
            allocations.len() as u64,
        );
        if reason.is_null() { Ok(()) } else { Err(failed(CStr::from_ptr(reason).to_string_lossy())) }
    }
}
