//! The memory planner: a pure function from sizes and lifetimes to offsets.

use std::ops::RangeInclusive;

/// Some bytes that are needed from one step to another, both included.
pub(super) struct Request {
    pub size: usize,
    pub steps: RangeInclusive<usize>,
}

/// Where the requests went.
#[derive(Default)]
pub(super) struct Packing {
    /// The size of each buffer.
    pub sizes: Vec<usize>,
    /// The buffer and offset of each request.
    pub places: Vec<(usize, usize)>,
}

/// Places requests so that two share bytes only if they share no step.
///
/// Largest first, each at the lowest offset that is free for its whole life. A request starts another buffer when
/// it fits in none within `max_size`.
pub(super) fn pack(requests: &[Request], alignment: usize, max_size: usize) -> Packing {
    let mut order: Vec<_> = (0..requests.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(requests[index].size));
    let mut packing = Packing { sizes: Vec::new(), places: vec![(0, 0); requests.len()] };
    // For each step, the requests placed so far that start at it, and those that started earlier and last until it.
    let step_count = requests.iter().map(|request| request.steps.end() + 1).max().unwrap_or(0);
    let mut starting: Vec<Vec<usize>> = vec![Vec::new(); step_count];
    let mut lasting = starting.clone();

    for index in order {
        let Request { size, steps } = &requests[index];
        let (first, last) = (*steps.start(), *steps.end());
        let mut rivals = lasting[first].clone();
        rivals.extend(starting[first..=last].iter().flatten());
        rivals.sort_unstable_by_key(|&rival| packing.places[rival]);

        let lowest_gap = |buffer: usize| {
            let mut offset = 0usize;
            for &rival in rivals.iter().filter(|&&rival| packing.places[rival].0 == buffer) {
                let start = packing.places[rival].1;
                if offset.checked_add(*size)? <= start {
                    break;
                }
                offset = offset.max((start + requests[rival].size).checked_next_multiple_of(alignment)?);
            }
            (offset.checked_add(*size)? <= max_size).then_some((buffer, offset))
        };
        let (buffer, offset) =
            (0..packing.sizes.len()).find_map(lowest_gap).unwrap_or((packing.sizes.len(), 0));
        if buffer == packing.sizes.len() {
            packing.sizes.push(0);
        }
        packing.sizes[buffer] = packing.sizes[buffer].max(offset + size);
        packing.places[index] = (buffer, offset);
        starting[first].push(index);
        lasting[first + 1..=last].iter_mut().for_each(|list| list.push(index));
    }
    packing
}
