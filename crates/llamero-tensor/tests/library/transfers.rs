//! Transfers for one tensor.

use llamero_tensor::backend::host_buffer_type;
use llamero_tensor::{DType, ErrorKind, Strided};

use crate::support::{buffer_types, bytes, filled, kind, values, vectors};

#[test]
fn values_come_back_exactly() {
    let mut rng = fastrand::Rng::with_seed(1);
    for memory in buffer_types() {
        for shape in [&[5][..], &[10_000], &[4, 5], &[2, 3, 4], &[2, 3, 4, 5]] {
            let data: Vec<_> = (0..shape.iter().product()).map(|_: usize| rng.f32() - 0.5).collect();
            let mut context = llamero_tensor::Context::no_alloc();
            let tensor = context.tensor(DType::F32, shape).unwrap();
            context.allocate(&memory).unwrap();
            tensor.set(&data).unwrap();
            assert_eq!((tensor.dims(), values(&tensor)), (shape, data));
        }
    }
}

#[test]
fn typed_access_checks_the_type_and_the_count() {
    let [tensor] = vectors(&host_buffer_type(), DType::I32, [2]);
    tensor.set(&[1, -2]).unwrap();
    assert_eq!(kind(tensor.set(&[1.0f32, 2.0])), ErrorKind::Invalid);
    assert_eq!(kind(tensor.set(&[1])), ErrorKind::Invalid);
    assert_eq!(kind(tensor.get(&mut [0; 3])), ErrorKind::Invalid);
    assert_eq!(bytes(&tensor), [1i32.to_le_bytes(), (-2i32).to_le_bytes()].concat());
}

#[test]
fn f32_values_are_converted_to_the_tensors_type() {
    let [tensor] = vectors(&host_buffer_type(), DType::F16, [2]);
    tensor.set_from_f32(&[1.0, -2.0]).unwrap();
    assert_eq!((bytes(&tensor), tensor.to_f32().unwrap()), (vec![0x00, 0x3c, 0x00, 0xc0], vec![1.0, -2.0]));
}

#[test]
fn byte_ranges_touch_only_their_bytes() {
    for memory in buffer_types() {
        let [tensor] = vectors(&memory, DType::I8, [8]);
        tensor.set_bytes(1, &[1, 2, 3]).unwrap();
        tensor.memset(9, 3, 4).unwrap();
        assert_eq!(kind(tensor.memset(5, 5, 4)), ErrorKind::OutOfRange);
        let mut middle = [0; 3];
        tensor.get_bytes(2, &mut middle).unwrap();
        assert_eq!((bytes(&tensor), middle), (vec![0, 1, 2, 9, 9, 9, 9, 0], [2, 9, 9]));
    }
}

#[test]
fn strided_rows_skip_the_gaps_on_both_sides() {
    let rows = Strided { offset: 1, len: 2, rows: 3, tensor_stride: 4, data_stride: 3 };
    for memory in buffer_types() {
        let [tensor] = vectors(&memory, DType::I8, [11]);
        tensor.set_strided(rows, &[1, 2, 3, 4, 5, 6, 7, 8]).unwrap();
        let mut data = [9; 8];
        tensor.get_strided(rows, &mut data).unwrap();
        assert_eq!(data, [1, 2, 9, 4, 5, 9, 7, 8]);

        for (bad, expected) in [
            (Strided { offset: 2, ..rows }, ErrorKind::OutOfRange),
            (Strided { rows: usize::MAX, ..rows }, ErrorKind::OutOfRange),
            (Strided { tensor_stride: usize::MAX, ..rows }, ErrorKind::OutOfRange),
            (Strided { data_stride: usize::MAX, ..rows }, ErrorKind::OutOfRange),
            (Strided { tensor_stride: 1, ..rows }, ErrorKind::Overlap),
        ] {
            assert_eq!(kind(tensor.set_strided(bad, &data)), expected, "{bad:?}");
        }
        assert_eq!(bytes(&tensor), [0, 1, 2, 0, 0, 4, 5, 0, 0, 7, 8]);
    }
}

#[test]
fn a_tensor_copies_between_any_two_memories() {
    let memories = buffer_types();
    for (from, to) in memories.iter().flat_map(|from| memories.iter().map(move |to| (from, to))) {
        let target = filled(to, &[0.0; 3]);
        target.copy_from(&filled(from, &[1.0, 2.0, 3.0])).unwrap();
        assert_eq!(values(&target), [1.0, 2.0, 3.0], "{from:?} to {to:?}");
    }
}

#[test]
fn host_transfers_large_enough_for_threads_move_every_byte() {
    let mut data = vec![0; (9 << 20) + 13];
    fastrand::Rng::with_seed(2).fill(&mut data);
    let [[source], [target]] = [(); 2].map(|()| vectors(&host_buffer_type(), DType::I8, [data.len()]));
    source.set_bytes(0, &data).unwrap();
    target.copy_from(&source).unwrap();
    assert!(bytes(&target) == data);
}
