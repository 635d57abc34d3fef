//! Working memory that grows to its largest use and is then never allocated again.

use bytemuck::Pod;
use llamero_tensor::{Error, Result};
use memmap2::MmapMut;

/// Page-aligned working memory. Its contents are whatever the last use left.
#[derive(Default)]
pub(crate) struct Scratch(Option<MmapMut>);

impl Scratch {
    /// Room for `len` values.
    pub fn get<T: Pod>(&mut self, len: usize) -> Result<&mut [T]> {
        let size = len.saturating_mul(size_of::<T>());
        let pages = match self.0.take().filter(|pages| pages.len() >= size) {
            Some(pages) => pages,
            // Pages cost nothing until they are used, so there is room to spare.
            None => allocate(size.checked_next_power_of_two().unwrap_or(size))?,
        };
        Ok(bytemuck::cast_slice_mut(&mut self.0.insert(pages)[..size]))
    }

    /// Room for several arrays of `f32`, each starting on a cache line.
    pub fn floats<const N: usize>(&mut self, lens: [usize; N]) -> Result<[&mut [f32]; N]> {
        let padded = |len: usize| len.next_multiple_of(16);
        let mut rest = self.get(lens.iter().fold(0, |sum: usize, &len| sum.saturating_add(padded(len))))?;
        Ok(lens.map(|len| {
            let (part, after) = std::mem::take(&mut rest).split_at_mut(padded(len));
            rest = after;
            &mut part[..len]
        }))
    }
}

/// Zeroed memory, in huge pages where the system has them: they fault in faster and miss the TLB less.
pub(crate) fn allocate(size: usize) -> Result<MmapMut> {
    let pages = MmapMut::map_anon(size).map_err(|_| Error::out_of_memory(size, "host"))?;
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    Ok(pages)
}
