//! The parts that differ between operating systems, and the crate's only `unsafe` code.

use std::fs::File;
use std::io;

use llamero_quant::ByteSource;
use memmap2::Mmap;

/// A whole file, mapped read-only.
pub(crate) struct Mapping(Mmap);

impl Mapping {
    #[expect(unsafe_code)]
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the bytes change only if another program edits the file in place while it is loaded,
        // which no portable call can prevent. Our own writers replace files by renaming, which leaves a
        // mapping intact, and `--no-mmap` is there for files that others may edit.
        unsafe { Mmap::map(file) }.map(Self)
    }
}

impl ByteSource for Mapping {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn is_mapped(&self) -> bool {
        true
    }

    #[cfg(unix)]
    #[expect(unsafe_code)]
    fn release(&self, range: std::ops::Range<usize>) {
        if range.is_empty() || range.end > self.0.len() {
            return;
        }
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: the range lies in a shared, read-only mapping of a file. A dropped page is read back
        // from the file with the same content, so no borrow of these bytes or their neighbours can tell.
        // A failure only leaves the pages resident.
        let _ = unsafe { self.0.unchecked_advise_range(advice, range.start, range.len()) };
    }

    #[cfg(windows)]
    #[expect(unsafe_code)]
    fn release(&self, range: std::ops::Range<usize>) {
        let Some(bytes) = self.0.get(range).filter(|bytes| !bytes.is_empty()) else { return };
        // SAFETY: the range is mapped, and the call changes no byte of it. For pages that are not locked it reports
        // a failure, and takes them out of the working set.
        unsafe { windows_sys::Win32::System::Memory::VirtualUnlock(bytes.as_ptr().cast(), bytes.len()) };
    }
}

/// Reads at `offset` in one call, so that threads can share the file.
pub(crate) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, buffer, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, buffer, offset);
}
