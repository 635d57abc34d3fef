//! Compiling each kernel once for a kind of card, with the help of files, and loading it once for a back end.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use llamero_tensor::Result;
use xxhash_rust::xxh3::xxh3_128;

use super::driver::{Compiler, Driver, Function};
use super::kernels;
use crate::cache_file;
use crate::dispatch::{Dispatch, Kernel};

pub(super) struct Functions {
    by_kernel: HashMap<Kernel, Function>,
    /// Many kernels have the same source.
    by_source: HashMap<u128, Function>,
    images: Images,
    driver: Arc<dyn Driver>,
}

struct Images {
    compiler: Arc<dyn Compiler>,
    folder: Option<PathBuf>,
    has_warned: AtomicBool,
}

impl Functions {
    pub fn new(driver: Arc<dyn Driver>, compiler: Arc<dyn Compiler>, cache_dir: Option<&Path>) -> Self {
        let folder = cache_dir
            .map(|cache| cache.join(format!("cuda-{:032x}", xxh3_128(compiler.identity().as_bytes()))));
        let images = Images { compiler, folder, has_warned: AtomicBool::new(false) };
        Self { by_kernel: HashMap::new(), by_source: HashMap::new(), images, driver }
    }

    pub fn of_source(&mut self, source: &str) -> Result<Function> {
        self.load(&self.images.get(source)?)
    }

    /// The function of each dispatch. Those that are new are compiled side by side.
    pub fn of_dispatches(&mut self, dispatches: &[Dispatch]) -> Result<Vec<Function>> {
        let (mut new_kernels, mut new_sources) = (HashMap::new(), HashMap::new());
        for kernel in dispatches.iter().map(|dispatch| &dispatch.kernel) {
            if !self.by_kernel.contains_key(kernel) && !new_kernels.contains_key(kernel) {
                let source = kernels::source(kernel);
                let hash = xxh3_128(source.as_bytes());
                new_kernels.insert(kernel, hash);
                new_sources.extend((!self.by_source.contains_key(&hash)).then_some((hash, source)));
            }
        }
        let sources = Vec::from_iter(new_sources);
        for (hash, image) in side_by_side(&sources, |(hash, source)| (*hash, self.images.get(source))) {
            let function = self.load(&image?)?;
            self.by_source.insert(hash, function);
        }
        self.by_kernel
            .extend(new_kernels.into_iter().map(|(kernel, hash)| (kernel.clone(), self.by_source[&hash])));
        Ok(dispatches.iter().map(|dispatch| self.by_kernel[&dispatch.kernel]).collect())
    }

    fn load(&self, image: &[u8]) -> Result<Function> {
        // SAFETY: it comes from this card's compiler, perhaps through a file with a checksum.
        unsafe { self.driver.load(image) }
    }
}

impl Images {
    fn get(&self, source: &str) -> Result<Vec<u8>> {
        let file =
            self.folder.as_ref().map(|folder| folder.join(format!("{:032x}", xxh3_128(source.as_bytes()))));
        if let Some(image) = file.as_deref().and_then(cache_file::read) {
            return Ok(image);
        }
        let image = self.compiler.compile(source)?;
        if let Some(file) = file
            && let Err(error) = cache_file::write(&file, &image)
            && !self.has_warned.swap(true, Relaxed)
        {
            tracing::warn!("compiled GPU kernels cannot be kept in {}: {error}", file.display());
        }
        Ok(image)
    }
}

/// `work` of each of `items`, in any order, on as many cores as there are.
pub(super) fn side_by_side<Item: Sync, Output: Send>(
    items: &[Item],
    work: impl Fn(&Item) -> Output + Sync,
) -> Vec<Output> {
    let next = AtomicUsize::new(0);
    let share = || Vec::from_iter(std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed)).map(&work)));
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let threads = if items.len() > 1 { items.len().min(cores()) } else { 1 };
    std::thread::scope(|scope| {
        // Compilers recurse deeply. If no thread can be had, this one does it all.
        let spawn = |_| std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, share).ok();
        let helpers = Vec::from_iter((1..threads).filter_map(spawn));
        let joined = helpers
            .into_iter()
            .flat_map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        share().into_iter().chain(joined).collect()
    })
}
