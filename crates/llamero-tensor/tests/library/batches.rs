//! The batched transfer contract, line by line.

use llamero_tensor::backend::host_buffer_type;
use llamero_tensor::mock::{Call, Counts, Mock, MockOptions, Tally};
use llamero_tensor::{
    Backend, Buffer, DType, ErrorKind, RangeCopy, Tensor, Transfer, copy_n, copy_ranges, get_n, set_n,
};

use crate::support::{buffer_types, bytes, entry, filled, kind, mock, values, vectors};

/// Writes a batch, and reads it back both as a batch and entry by entry.
fn round_trip(batch: &[Transfer<'_>]) {
    let data: Vec<u8> = (1..=255).collect();
    set_n(batch, &data).unwrap();
    let (mut together, mut expected) = ([0; 255], [0; 255]);
    get_n(batch, &mut together).unwrap();
    for &Transfer { tensor, offset, data_offset, len } in batch {
        let sent = &data[data_offset..][..len];
        assert_eq!(&bytes(tensor)[offset..][..len], sent);
        expected[data_offset..][..len].copy_from_slice(sent);
    }
    assert_eq!(together, expected);
}

fn calls_and_regions(tally: Tally) -> (usize, usize) {
    (tally.calls, tally.regions)
}

#[test]
fn batches_round_trip_on_every_memory() {
    for memory in buffer_types() {
        let [a, b, c, d, long] = vectors(&memory, DType::F32, [3, 2, 4, 3, 6]);
        // Unequal sizes, with an empty entry that repeats a tensor.
        round_trip(&[entry(&a, 0, 0, 12), entry(&b, 0, 12, 8), entry(&c, 0, 20, 16), entry(&a, 0, 64, 0)]);
        // Even steps in one tensor.
        round_trip(&[entry(&long, 0, 0, 8), entry(&long, 8, 8, 8), entry(&long, 16, 16, 8)]);
        // Equal sizes and offsets, which look like a 2-D copy but are of two tensors.
        round_trip(&[entry(&a, 0, 100, 12), entry(&d, 0, 112, 12)]);
        // Steps that run backwards in the data.
        round_trip(&[entry(&long, 0, 50, 4), entry(&long, 8, 40, 4), entry(&long, 16, 30, 4)]);
    }
}

#[test]
fn batches_mix_device_memory_with_wrapped_host_memory() {
    for memory in buffer_types() {
        let wrapped = Buffer::from_vec(vec![0u8; 1024]);
        let [b, from_a, from_b, from_c] = [(0, 2), (64, 3), (128, 2), (192, 4)]
            .map(|(offset, len)| Tensor::in_buffer(&wrapped, offset, DType::F32, &[len]).unwrap());
        let [a, c] = vectors(&memory, DType::F32, [3, 4]);
        round_trip(&[entry(&a, 0, 0, 12), entry(&b, 0, 12, 8), entry(&c, 0, 20, 16)]);

        for (source, value) in [&from_a, &from_b, &from_c].into_iter().zip(1..) {
            source.memset(value, 0, source.byte_len()).unwrap();
        }
        copy_n(&[(&from_a, &a), (&from_b, &b), (&from_c, &c)]).unwrap();
        assert_eq!([&a, &b, &c].map(bytes), [vec![1; 12], vec![2; 8], vec![3; 16]]);
    }
}

#[test]
fn empty_batches_and_entries_succeed_without_a_call() {
    let mock = Mock::new();
    let [a] = vectors(&mock.buffer_type(), DType::I8, [4]);
    mock.take_counts();
    for batch in [&[][..], &[entry(&a, 0, 0, 0), entry(&a, 4, 0, 0)]] {
        set_n(batch, &[]).unwrap();
        get_n(batch, &mut []).unwrap();
    }
    copy_n(&[]).unwrap();
    copy_ranges(&[RangeCopy { source: &a, source_offset: 4, target: &a, target_offset: 0, len: 0 }]).unwrap();
    a.memset(1, 2, 0).unwrap();
    assert_eq!(mock.take_counts(), Counts::default());
}

#[test]
fn views_resolve_to_their_parents_buffer() {
    let mock = Mock::new();
    let mut context = llamero_tensor::Context::no_alloc();
    context.tensor(DType::I8, &[1]).unwrap();
    let parent = context.tensor(DType::I8, &[4, 3]).unwrap();
    let view = parent.slice(0, 1..3).unwrap().slice(1, 1..3).unwrap();
    let buffers = context.allocate(&mock.buffer_type()).unwrap();
    assert_eq!(view.location().map(|at| (at.buffer, at.offset)), Some((buffers[0].clone(), 32 + 5)));

    set_n(&[entry(&view, 1, 0, 3), entry(&parent, 0, 3, 1)], &[1, 2, 3, 4]).unwrap();
    assert_eq!(mock.take_counts().uploads.calls, 1);
    assert_eq!(bytes(&parent), [4, 0, 0, 0, 0, 0, 1, 0, 0, 2, 3, 0]);
}

#[test]
fn a_batch_makes_one_call_for_each_buffer_type() {
    let (first, second) = (Mock::with_options(MockOptions::default().max_size(16)), mock("B"));
    let [a, c, from_a, from_c] = vectors(&first.buffer_type(), DType::I8, [12, 16, 12, 16]);
    let [b, from_b] = vectors(&second.buffer_type(), DType::I8, [8, 8]);
    let [h] = vectors(&host_buffer_type(), DType::I8, [8]);
    assert_ne!(a.location().unwrap().buffer, c.location().unwrap().buffer);

    let batch = [entry(&a, 0, 0, 12), entry(&b, 0, 12, 8), entry(&h, 0, 20, 8), entry(&c, 0, 28, 16)];
    let (data, mut read): (Vec<u8>, _) = ((1..=44).collect(), vec![0; 44]);
    set_n(&batch, &data).unwrap();
    get_n(&batch, &mut read).unwrap();
    copy_n(&[(&from_a, &a), (&from_b, &b), (&from_c, &c)]).unwrap();
    assert_eq!(read, data);
    for (mock, regions) in [(first, 2), (second, 1)] {
        let Counts { uploads, downloads, copies, .. } = mock.take_counts();
        assert_eq!([uploads, downloads, copies].map(calls_and_regions), [(1, regions); 3]);
    }
}

#[test]
fn adjacent_regions_merge_and_evenly_spaced_ones_become_one_2d_copy() {
    let mock = Mock::new();
    let [a, b] = vectors(&mock.buffer_type(), DType::I8, [128, 128]);
    // Each entry is an offset in the tensor, one in the data, and a length.
    let cases: [(&str, &[[usize; 3]], usize); 7] = [
        ("adjacent, out of order", &[[8, 8, 3], [0, 0, 8], [11, 11, 20]], 1),
        ("strided in the tensor", &[[0, 0, 4], [10, 4, 4], [20, 8, 4]], 1),
        ("strided in the data", &[[0, 0, 4], [4, 10, 4], [8, 20, 4]], 1),
        ("rows made of adjacent parts", &[[0, 0, 1], [1, 1, 3], [10, 4, 2], [12, 6, 2]], 1),
        ("uneven in the tensor", &[[0, 0, 4], [10, 4, 4], [21, 8, 4]], 2),
        ("uneven in the data", &[[0, 0, 4], [10, 4, 4], [20, 9, 4]], 2),
        ("unequal lengths", &[[0, 0, 4], [10, 10, 5]], 2),
    ];
    for (name, entries, regions) in cases {
        let batch: Vec<_> = entries.iter().map(|&[at, data_at, len]| entry(&a, at, data_at, len)).collect();
        let copy = |&[target_offset, source_offset, len]: &[usize; 3]| RangeCopy {
            source: &b,
            source_offset,
            target: &a,
            target_offset,
            len,
        };
        mock.take_counts();
        set_n(&batch, &[0; 64]).unwrap();
        get_n(&batch, &mut [0; 64]).unwrap();
        copy_ranges(&entries.iter().map(copy).collect::<Vec<_>>()).unwrap();
        let Counts { uploads, downloads, copies, .. } = mock.take_counts();
        assert_eq!([uploads, downloads, copies].map(calls_and_regions), [(1, regions); 3], "{name}");
        round_trip(&batch);
    }
}

#[test]
fn a_device_copy_happens_whole_or_goes_through_the_host_in_one_batch() {
    for (declines, from_host) in [(false, true), (true, true), (false, false), (true, false)] {
        let mock = Mock::new();
        let memory = if from_host { host_buffer_type() } else { mock.buffer_type() };
        let sources = [&[1.0; 3][..], &[2.0; 2], &[3.0; 4]].map(|values| filled(&memory, values));
        let targets = [3, 2, 4].map(|len| filled(&mock.buffer_type(), &vec![-1.0; len]));
        mock.decline_copies(declines);
        mock.take_counts();

        copy_n(&sources.iter().zip(&targets).collect::<Vec<_>>()).unwrap();
        let Counts { copies, declined, downloads, uploads, .. } = mock.take_counts();
        let expected = if declines { [0, 1, usize::from(!from_host), 1] } else { [1, 0, 0, 0] };
        assert_eq!([copies, declined, downloads, uploads].map(|tally| tally.calls), expected);
        assert_eq!(targets.each_ref().map(values), [vec![1.0; 3], vec![2.0; 2], vec![3.0; 4]]);
    }
}

#[test]
fn state_that_is_cut_differently_on_each_side_copies_in_one_call() {
    let mock = Mock::new();
    let sources = [&[1.0, 2.0, 3.0][..], &[4.0, 5.0]].map(|values| filled(&mock.buffer_type(), values));
    let targets = vectors(&mock.buffer_type(), DType::F32, [1, 4]);
    let parts = [(0, 0..1, 0, 0..1), (0, 1..3, 1, 0..2), (1, 0..2, 1, 2..4)]
        .map(|(s, from, t, to)| (sources[s].slice(0, from).unwrap(), targets[t].slice(0, to).unwrap()));
    mock.take_counts();
    copy_n(&parts.each_ref().map(|(source, target)| (source, target))).unwrap();
    assert_eq!(mock.take_counts().transfers(), 1);
    assert_eq!(targets.each_ref().map(values), [vec![1.0], vec![2.0, 3.0, 4.0, 5.0]]);
}

#[test]
fn the_number_of_calls_does_not_grow_with_the_number_of_regions() {
    let calls = |regions: usize| {
        let (a, b) = (mock("A"), mock("B"));
        let ([source], [target]) = (
            vectors(&a.buffer_type(), DType::I8, [1 << 16]),
            vectors(&b.buffer_type(), DType::I8, [1 << 16]),
        );
        let copy = |index: usize| {
            let at = index * 16 + index * index % 7;
            RangeCopy {
                source: &source,
                source_offset: at,
                target: &target,
                target_offset: at,
                len: 1 + index % 3,
            }
        };
        copy_ranges(&(0..regions).map(copy).collect::<Vec<_>>()).unwrap();
        [a.take_counts().downloads, b.take_counts().uploads].map(calls_and_regions)
    };
    assert_eq!((calls(3), calls(4096)), ([(1, 3); 2], [(1, 4096); 2]));
}

#[test]
fn a_copy_reads_every_source_before_it_writes() {
    for memory in buffer_types() {
        let (a, b) = (filled(&memory, &[1.0, 2.0, 3.0]), filled(&memory, &[4.0, 5.0, 6.0]));
        copy_n(&[(&a, &b), (&b, &a)]).unwrap();
        a.slice(0, 1..3).unwrap().copy_from(&a.slice(0, 0..2).unwrap()).unwrap();
        assert_eq!((values(&a), values(&b)), (vec![4.0, 4.0, 5.0], vec![1.0, 2.0, 3.0]));
    }
}

#[test]
fn a_bad_entry_is_found_before_any_byte_moves() {
    let mock = Mock::new();
    let [good, other] = vectors(&mock.buffer_type(), DType::I8, [8, 8]);
    let [host] = vectors(&host_buffer_type(), DType::I8, [8]);
    let (unallocated, tail) = (Tensor::new(DType::I8, &[8]).unwrap(), good.slice(0, 7..8).unwrap());
    mock.take_counts();
    let cases = [
        (entry(&other, 1, 16, 8), ErrorKind::OutOfRange),
        (entry(&other, 9, 16, 0), ErrorKind::OutOfRange),
        (entry(&other, 0, 17, 8), ErrorKind::OutOfRange),
        (entry(&other, usize::MAX, 16, 2), ErrorKind::OutOfRange),
        (entry(&other, 0, usize::MAX, 2), ErrorKind::OutOfRange),
        (entry(&other, 2, 16, usize::MAX), ErrorKind::OutOfRange),
        (entry(&unallocated, 0, 16, 8), ErrorKind::Unallocated),
        (entry(&tail, 0, 7, 1), ErrorKind::Overlap),
    ];
    for (bad, expected) in cases {
        let (batch, mut data) = ([entry(&good, 0, 0, 8), entry(&host, 0, 8, 8), bad], [1; 24]);
        assert_eq!(kind(set_n(&batch, &data)), expected, "{bad:?}");
        assert_eq!(kind(get_n(&batch, &mut data)), expected, "{bad:?}");
        assert_eq!((data, bytes(&host)), ([1; 24], vec![0; 8]));
    }
    assert_eq!(mock.take_counts(), Counts::default());
}

#[test]
fn a_bad_pair_is_found_before_any_byte_moves() {
    let mock = Mock::new();
    let [source, target, spare, short] = vectors(&mock.buffer_type(), DType::F32, [4, 4, 4, 3]);
    let [integers] = vectors(&mock.buffer_type(), DType::I32, [4]);
    let constant =
        Tensor::in_buffer(&Buffer::from_shared(vec![0; 16].into()).unwrap(), 0, DType::F32, &[4]).unwrap();
    let (square, unallocated) = (spare.reshape(&[2, 2]).unwrap(), Tensor::new(DType::F32, &[4]).unwrap());
    mock.take_counts();
    for (bad, expected) in [
        ((&source, &short), ErrorKind::Invalid),
        ((&source, &square), ErrorKind::Invalid),
        ((&source, &integers), ErrorKind::Invalid),
        ((&source, &unallocated), ErrorKind::Unallocated),
        ((&unallocated, &spare), ErrorKind::Unallocated),
        ((&spare, &target), ErrorKind::Overlap),
        ((&source, &constant), ErrorKind::ReadOnly),
    ] {
        assert_eq!(kind(copy_n(&[(&source, &target), bad])), expected, "{bad:?}");
    }
    assert_eq!(mock.take_counts(), Counts::default());
}

#[test]
fn a_vast_view_of_one_row_is_refused_as_a_destination_without_being_listed() {
    let [row] = vectors(&host_buffer_type(), DType::I8, [2]);
    let vast = row.view(&[2, 1 << 40], &[0], 0).unwrap();
    assert_eq!(kind(vast.memset(1, 0, vast.byte_len())), ErrorKind::Overlap);
    assert_eq!(kind(vast.copy_from(&vast)), ErrorKind::Overlap);
}

#[test]
fn a_device_failure_is_an_error_and_the_batch_can_be_tried_again() {
    for (call, declines) in [(Call::Copy, false), (Call::Download, true), (Call::Upload, true)] {
        let mock = Mock::new();
        let (source, target) = (filled(&mock.buffer_type(), &[1.0]), filled(&mock.buffer_type(), &[2.0]));
        mock.decline_copies(declines);
        mock.fail(call, 0);
        assert_eq!(kind(target.copy_from(&source)), ErrorKind::Device);
        assert_eq!(values(&target), [2.0]);
        target.copy_from(&source).unwrap();
        assert_eq!(values(&target), [1.0]);
    }
}
