//! Which memory to use, and how much of it there is. These are pure functions of what the driver reports.

use ash::vk::MemoryPropertyFlags as Flags;

use crate::device::Heap;

impl Heap {
    /// `reported` is the driver's budget and this process's use, if it tells.
    pub(super) fn new(size: u64, device_local: bool, reported: Option<(u64, u64)>) -> Self {
        // Some drivers report a budget above the size. With no report, the desktop may hold a good part of the heap.
        let budget = reported.map_or(size / 4 * 3, |(budget, used)| budget.min(size).saturating_sub(used));
        Self { size, budget, device_local }
    }
}

/// A memory type: its properties and its heap.
pub(super) type MemoryType = (Flags, usize);

/// The types for tensors, best first: one for each heap of the device's own memory.
///
/// Memory that the host can map is used only if there is no other, as on integrated GPUs. On a card without
/// Resizable BAR it is a window of 256 MiB that drivers list as a heap of its own.
pub(super) fn tensor_types(types: &[MemoryType], heaps: &[Heap]) -> Vec<usize> {
    let local = |unmappable: bool| -> Vec<usize> {
        let wanted = |flags: Flags| {
            flags.contains(Flags::DEVICE_LOCAL)
                && (flags == Flags::DEVICE_LOCAL) == unmappable
                && is_plain(flags)
        };
        (0..types.len()).filter(|&index| wanted(types[index].0)).collect()
    };
    let mut chosen = Some(local(true)).filter(|chosen| !chosen.is_empty()).unwrap_or_else(|| local(false));
    chosen.sort_by_key(|&index| (std::cmp::Reverse(heaps[types[index].1].budget), types[index].1));
    chosen
}

/// The bytes that tensors can take, counting each heap once.
pub(super) fn tensor_budget(types: &[MemoryType], heaps: &[Heap]) -> u64 {
    let mut used: Vec<_> = tensor_types(types, heaps).into_iter().map(|index| types[index].1).collect();
    used.dedup();
    used.into_iter().map(|heap| heaps[heap].budget).sum()
}

/// The types for staging, best first: cached, since the host reads it too, and outside the device's own memory.
pub(super) fn staging_types(types: &[MemoryType]) -> Vec<usize> {
    let mappable =
        |flags: Flags| flags.contains(Flags::HOST_VISIBLE | Flags::HOST_COHERENT) && is_plain(flags);
    let mut chosen: Vec<_> = (0..types.len()).filter(|&index| mappable(types[index].0)).collect();
    chosen.sort_by_key(|&index| {
        (!types[index].0.contains(Flags::HOST_CACHED), types[index].0.contains(Flags::DEVICE_LOCAL))
    });
    chosen
}

/// Protected, lazily allocated and vendors' special types need features that we do not enable.
fn is_plain(flags: Flags) -> bool {
    (Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED).contains(flags)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn heap(mebibytes: u64, device_local: bool) -> Heap {
        Heap::new(mebibytes * MIB, device_local, Some((mebibytes * MIB, 0)))
    }

    #[test]
    fn a_budget_is_clamped_reduced_by_use_or_estimated() {
        assert_eq!(Heap::new(4096, true, Some((9000, 96))).budget, 4000);
        assert_eq!(Heap::new(4096, true, Some((100, 200))).budget, 0);
        assert_eq!(Heap::new(4096, true, None).budget, 3072);
    }

    #[test]
    fn a_card_without_resizable_bar_keeps_tensors_and_staging_out_of_its_window() {
        let mappable = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        let heaps = [heap(3824, true), heap(16_000, false), heap(256, true)];
        let types = [
            (Flags::DEVICE_LOCAL | mappable, 2),
            (Flags::DEVICE_LOCAL, 0),
            (mappable, 1),
            (mappable | Flags::HOST_CACHED, 1),
            (Flags::DEVICE_LOCAL | Flags::DEVICE_COHERENT_AMD, 0),
            (Flags::DEVICE_LOCAL, 0),
        ];
        assert_eq!(tensor_types(&types, &heaps), [1, 5]);
        assert_eq!(tensor_budget(&types, &heaps), 3824 * MIB);
        assert_eq!(staging_types(&types), [3, 2, 0]);
    }

    #[test]
    fn memory_spread_over_heaps_is_added_up_and_shared_memory_counts_once() {
        let types = [(Flags::DEVICE_LOCAL, 0), (Flags::DEVICE_LOCAL, 1), (Flags::DEVICE_LOCAL, 0)];
        assert_eq!(tensor_types(&types, &[heap(1, true), heap(2, true)]), [1, 0, 2]);
        assert_eq!(tensor_budget(&types, &[heap(2, true), heap(2, true)]), 4 * MIB);

        let unified = Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        assert_eq!(
            tensor_budget(&[(unified, 0), (unified | Flags::HOST_CACHED, 0)], &[heap(8, true)]),
            8 * MIB
        );
    }
}
