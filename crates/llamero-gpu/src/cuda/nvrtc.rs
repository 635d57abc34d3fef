//! Finding and calling NVRTC. cudarc's binding cannot be told where the library is, and PyPI's is on no search path.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use libloading::Library;
use llamero_tensor::{Error, ErrorKind, Result};

use super::driver::Compiler;
use super::kernels::PTX;

/// The oldest major version that compiles our kernels.
const OLDEST: i32 = 12;

type Program = *mut c_void;
type Strings = *const *const c_char;
type Size = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type Contents = unsafe extern "C" fn(Program, *mut u8) -> c_int;

pub(super) struct Nvrtc {
    pub version: (i32, i32),
    /// The compute capabilities that it knows, such as 75.
    archs: Vec<i32>,
    create:
        unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    log: (Size, Contents),
    cubin: (Size, Contents),
    ptx: (Size, Contents),
}

impl Nvrtc {
    /// The newest whose code a driver for CUDA `newest` can load.
    pub fn find(newest: i32) -> Result<Self> {
        let folders = match std::env::var_os("LLAMERO_NVRTC") {
            Some(folder) => vec![PathBuf::from(folder)],
            None => usual_folders(),
        };
        let name = |major: i32| {
            if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") }
        };
        let mut paths = (OLDEST..=newest)
            .rev()
            .flat_map(|major| folders.iter().map(move |folder| folder.join(name(major))));
        paths.find_map(|path| Self::open(&path)).ok_or_else(|| {
            let message = "CUDA is unavailable: NVRTC 12, or a later one that the driver supports, was not found. \
                Run `pip install nvidia-cuda-nvrtc-cu12` or install the CUDA toolkit, or name its folder in \
                LLAMERO_NVRTC. Until then, Vulkan is used where it can be";
            Error::new(ErrorKind::Device, message)
        })
    }

    fn open(path: &Path) -> Option<Self> {
        // SAFETY: this runs NVIDIA's library, from where the user installed it. The types are those of `nvrtc.h`, and
        // the libraries are never unloaded.
        unsafe {
            let library = Library::new(path).ok()?;
            // NVRTC opens its built-ins by name, which finds them only if they are loaded or on the search path.
            let is_builtins = |file: &PathBuf| {
                file.file_name().and_then(|name| name.to_str()).is_some_and(|name| {
                    name.contains("nvrtc-builtins") && !name.contains(".alt") && !name.ends_with(".a")
                })
            };
            for file in children(path.parent()?).filter(is_builtins) {
                std::mem::forget(Library::new(file));
            }
            macro_rules! function {
                ($name:literal) => {
                    *library.get($name).ok()?
                };
            }
            let version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int = function!("nvrtcVersion");
            let count_archs: unsafe extern "C" fn(*mut c_int) -> c_int =
                function!("nvrtcGetNumSupportedArchs");
            let list_archs: unsafe extern "C" fn(*mut c_int) -> c_int = function!("nvrtcGetSupportedArchs");
            let (mut major, mut minor, mut count) = (0, 0, 0);
            (version(&mut major, &mut minor) == 0 && count_archs(&mut count) == 0).then_some(())?;
            let mut archs = vec![0; usize::try_from(count).ok()?];
            (list_archs(archs.as_mut_ptr()) == 0).then_some(())?;
            let nvrtc = Self {
                version: (major, minor),
                archs,
                create: function!("nvrtcCreateProgram"),
                compile: function!("nvrtcCompileProgram"),
                destroy: function!("nvrtcDestroyProgram"),
                log: (function!("nvrtcGetProgramLogSize"), function!("nvrtcGetProgramLog")),
                cubin: (function!("nvrtcGetCUBINSize"), function!("nvrtcGetCUBIN")),
                ptx: (function!("nvrtcGetPTXSize"), function!("nvrtcGetPTX")),
            };
            std::mem::forget(library);
            Some(nvrtc)
        }
    }

    /// The compiler for cards of this compute capability.
    pub fn targeting(self: &Arc<Self>, arch: i32) -> Target {
        // For a card that is newer than NVRTC, the driver finishes the job from PTX.
        let known = self.archs.iter().copied().filter(|&known| known <= arch).max().unwrap_or(arch);
        Target { nvrtc: self.clone(), arch: known, is_native: known == arch }
    }
}

pub(super) struct Target {
    nvrtc: Arc<Nvrtc>,
    arch: i32,
    is_native: bool,
}

impl Target {
    fn options(&self) -> [String; 3] {
        let arch = format!("-arch={}_{}", if self.is_native { "sm" } else { "compute" }, self.arch);
        [arch, "-std=c++17".to_owned(), "-w".to_owned()]
    }

    /// The image, and what the compiler said.
    pub fn compile_with(&self, source: &str, more_options: &[&str]) -> Result<(Vec<u8>, String)> {
        let broken = |cause: &str| {
            Error::new(ErrorKind::Device, format_args!("NVRTC could not compile a kernel: {cause}"))
        };
        let terminated = |text: &str| CString::new(text).map_err(|_| broken("it holds a zero byte"));
        let (nvrtc, source, options) = (&self.nvrtc, terminated(&[PTX, source].concat())?, self.options());
        let options = options.iter().map(String::as_str).chain(more_options.iter().copied());
        let options = options.map(terminated).collect::<Result<Vec<_>>>()?;
        let pointers = Vec::from_iter(options.iter().map(|option| option.as_ptr()));
        let mut program = null_mut();
        // SAFETY: the strings are terminated and outlive the calls, each result gets the room that NVRTC asked for,
        // and the program is destroyed once.
        unsafe {
            if (nvrtc.create)(&mut program, source.as_ptr(), c"llamero.cu".as_ptr(), 0, null(), null()) != 0 {
                return Err(broken("it could not start"));
            }
            let status = (nvrtc.compile)(program, pointers.len() as c_int, pointers.as_ptr());
            let fetch = |(size, contents): (Size, Contents)| {
                let mut len = 0;
                (size(program, &mut len) == 0 && len > 0).then_some(())?;
                let mut bytes = vec![0; len];
                (contents(program, bytes.as_mut_ptr()) == 0).then_some(bytes)
            };
            let log = String::from_utf8_lossy(&fetch(nvrtc.log).unwrap_or_default())
                .trim_end_matches('\0')
                .to_owned();
            let image =
                (status == 0).then(|| fetch(if self.is_native { nvrtc.cubin } else { nvrtc.ptx })).flatten();
            (nvrtc.destroy)(&mut program);
            match image {
                Some(image) => Ok((image, log)),
                None => Err(broken(&format!("error {status}. {log:.2000}"))),
            }
        }
    }
}

impl Compiler for Target {
    fn identity(&self) -> String {
        format!("NVRTC {:?} {:?}\n{PTX}", self.nvrtc.version, self.options())
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.compile_with(source, &[]).map(|(image, _)| image)
    }
}

/// The system's search path, then toolkits, conda's environment, and the packages of each Python that is in reach.
fn usual_folders() -> Vec<PathBuf> {
    let variable = |name: &str| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let toolkits = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let toolkits = toolkits.chain(
        ["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from).into_iter().filter(|path| path.is_absolute()),
    );
    let libraries = if cfg!(windows) { &["bin", "bin/x64", "Library/bin"][..] } else { &["lib64", "lib"] };
    let toolkits = toolkits.flat_map(|root| libraries.iter().map(move |folder| root.join(folder)));

    // An interpreter lies in its prefix on Windows, and elsewhere one folder down.
    let programs = std::env::args_os().next().map(PathBuf::from).into_iter().chain(std::env::current_exe());
    let on_path = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    let folders = programs
        .filter_map(|program| program.parent().map(Path::to_owned))
        .chain(on_path)
        .filter(|path| path.is_absolute());
    let prefixes = folders.flat_map(|folder| Vec::from_iter(folder.ancestors().take(2).map(Path::to_owned)));
    let prefixes = variable("VIRTUAL_ENV")
        .into_iter()
        .chain(prefixes)
        .chain(variable("HOME").map(|home| home.join(".local")));
    let mut seen = std::collections::HashSet::new();
    let packages = prefixes.filter(|prefix| seen.insert(prefix.clone())).flat_map(|prefix| {
        let is_python = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python3"))
        };
        let pythons = children(&prefix.join("lib")).filter(is_python).chain([prefix.join("Lib")]);
        pythons.flat_map(|python| {
            ["site-packages", "dist-packages"].map(|packages| python.join(packages).join("nvidia"))
        })
    });
    let wheels = packages
        .flat_map(|nvidia| children(&nvidia))
        .flat_map(|wheel| ["lib", "bin", "bin/x86_64"].map(|folder| wheel.join(folder)));
    [PathBuf::new()].into_iter().chain(toolkits).chain(wheels).collect()
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
